// Package speed holds the benchmarks that set brokerpool beside a plain client.
//
// Each iteration is one round, in which every contender runs in turn, so that
// all see the same machine. A benchmark reports each one's median rate, and the
// median of the rounds' ratios between them. Those on real brokers find them as
// package realbroker describes.
//
//	go test -run '^$' -bench . -benchtime 7x ./internal/speed
package speed
