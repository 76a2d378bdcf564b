//go:build !race

package testkit

// Race says that the race detector is on, whose own allocations spoil a count of them.
const Race = false
