package stomppool_test

import (
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// BenchmarkDialSendDisconnect times one 10-byte message on a connection of its
// own. ns/op is the drop-in's, and x-direct is how many times as fast that is
// as stomp.Dial, with which it takes turns. roundtrip-ns/op is the floor: one
// confirmed Send on a connection that stays open.
func BenchmarkDialSendDisconnect(b *testing.B) { eachBroker(b, 1, 100, 10, "queue", "topic") }

// BenchmarkLongLived is the same with 2000 messages on each connection, where
// there is little to gain from pooling and the added receipts have their cost.
func BenchmarkLongLived(b *testing.B) { eachBroker(b, 2000, 1, 1, "topic") }

func eachBroker(b *testing.B, sends, pooledPerTurn, directPerTurn int, kinds ...string) {
	run := func(b *testing.B, addr, kind string) {
		f := newFactory(b, stomppool.Config{})
		to, body := "/"+kind+"/"+realbroker.Name(b), []byte("0123456789")
		var opts []frameOpt
		if kind == "queue" {
			opts = append(opts, anycast)
			defer empty(b, addr, to)
		}
		held, err := stomp.Dial("tcp", addr, guest...)
		testkit.OK(b, err)
		defer func() { testkit.OK(b, held.Disconnect()) }()
		loop := func(dial dialFunc, n int) time.Duration {
			start := time.Now()
			for range n {
				conn, err := dial("tcp", addr, guest...)
				testkit.OK(b, err)
				for range sends {
					testkit.OK(b, conn.Send(to, "text/plain", body, opts...))
				}
				testkit.OK(b, conn.Disconnect())
			}
			return time.Since(start)
		}
		loop(f.Dial, 1)
		b.ReportAllocs()
		var pooled, direct, roundTrips time.Duration
		pooledN, directN := 0, 0
		for b.Loop() {
			if pooledN%pooledPerTurn == 0 {
				b.StopTimer()
				direct += loop(stomp.Dial, directPerTurn)
				directN += directPerTurn
				start := time.Now()
				for range pooledPerTurn {
					testkit.OK(b, held.Send(to, "text/plain", body, append(opts, stomp.SendOpt.Receipt)...))
				}
				roundTrips += time.Since(start)
				b.StartTimer()
			}
			pooled += loop(f.Dial, 1)
			pooledN++
		}
		perDirect := float64(direct) / float64(directN)
		b.ReportMetric(perDirect, "direct-ns/op")
		b.ReportMetric(float64(roundTrips)/float64(directN/directPerTurn*pooledPerTurn), "roundtrip-ns/op")
		b.ReportMetric(perDirect/(float64(pooled)/float64(pooledN)), "x-direct")
	}
	for _, kind := range kinds {
		b.Run(kind+"/embedded", func(b *testing.B) { run(b, testkit.StartBroker(b, testbroker.Config{}).Addr(), kind) })
		for _, broker := range []realbroker.Kind{realbroker.ActiveMQ, realbroker.RabbitMQ, realbroker.RabbitMQ4, realbroker.Artemis} {
			b.Run(kind+"/"+string(broker), func(b *testing.B) { run(b, realbroker.Get(b, broker).STOMPAddr(), kind) })
		}
	}
}

// empty consumes a queue's backlog.
func empty(b *testing.B, addr, queue string) {
	conn := dial(b, stomp.Dial, addr)
	testkit.OK(b, conn.Send(queue, "", nil, anycast, stomp.SendOpt.Receipt))
	sub, err := conn.Subscribe(queue, stomp.AckAuto, stomp.SubscribeOpt.Header("subscription-type", "ANYCAST"))
	testkit.OK(b, err)
	for len(testkit.Next(b, sub.C).Body) > 0 {
	}
	testkit.OK(b, conn.Disconnect())
}
