package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/realbroker"
	rt "github.com/brokerpool/brokerpool/internal/receivetest"
	"github.com/brokerpool/brokerpool/pool"
)

// holdAfter has a consumer receive a quorum queue's n messages the given number of times, and
// returns it with the last deliveries in hand.
func holdAfter(r *rt.Rig, n, deliveries int) (c *pool.Consumer) {
	r.Helper()
	for range deliveries {
		if c != nil {
			r.Must(c.Close(r.Ctx))
		}
		c = r.Pull(pool.ConsumerConfig{Destination: r.Queue, Prefetch: n, FixedPrefetch: true})
		for range n {
			r.Receive(c)
		}
	}
	return c
}

func TestRealMessagesThatKeepComingBack(t *testing.T) {
	table := rt.Table{"are handled one at a time, also by workers that were waiting": func(r *rt.Rig) {
		const n = 4
		r.Declare(rt.OfType("quorum"))
		r.Fill(r.Queue, rt.Numbers(n)...)
		holder := holdAfter(r, n, 3)
		var y tally
		r.Listen(r.Factory, consumer.Config{Concurrency: n}, y.handler(each(50*time.Millisecond)))
		r.Send(r.Queue, "fresh")
		y.await(r, 1)
		r.Must(holder.Close(r.Ctx))
		y.await(r, 1+n)
		rt.Equal(r, "handlers at once", y.mostRun, 1)
	}}
	atLevels(table, "are moved without reaching the handler", func(r *rt.Rig, level cachelevel.Level) {
		r.Declare(rt.OfType("quorum"))
		r.Send(r.Queue, "old")
		r.Must(holdAfter(r, 1, 4).Close(r.Ctx))
		counts := make(chan int, 2)
		l := r.Listen(r.Factory, consumer.Config{CacheLevel: level, MaxDeliveries: 4}, func(_ context.Context, d *consumer.Delivery) error {
			counts <- d.DeliveryCount
			return nil
		})
		rt.Equal(r, "dead letter", string(r.Take(r.DeadLetters).Body), "old")
		r.Send(r.Queue, "new")
		rt.Equal(r, "count", rt.Next(r, counts), 1)
		l.Stop()
		rt.Equal(r, "figures", l.Stats(), consumer.Stats{Received: 2, Handled: 1, DeadLettered: 1})
	}, cachelevel.None, cachelevel.Session, cachelevel.Consumer)
	table.RunEach(t, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}
