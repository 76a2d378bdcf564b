package producer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

// Destinations turn slow, stall and close connections at random, so the pool keeps moving them between connections.
func TestOrderAndOutcomesHoldWhileDestinationsMoveBetweenConnections(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			cfg := pool.Config{MaxConnections: 1 + int(seed%4), MaxLifetime: 3 * time.Second}
			testkit.InMemory(t, cfg, func(t *testing.T, r *testkit.Rig) {
				queues := numberedQueues(9)
				var fault atomic.Pointer[mem.Hook]
				fault.Store(new(mem.Delay(0)))
				r.Memory.Set(mem.Connect, mem.Delay(5*time.Millisecond))
				r.Memory.Set(mem.Ping, mem.BehindMessages)
				r.Memory.Set(mem.Deliver, func(ctx context.Context, c *mem.Conn) error {
					// Some connections are far slower than others, so that a message that moved too soon would overtake.
					return errors.Join(mem.Delay(time.Duration(c.ID%3)*time.Millisecond)(ctx, c), (*fault.Load())(ctx, c))
				})

				var stop atomic.Bool
				var senders sync.WaitGroup
				sentTo := make([][]sent, len(queues))
				for i, to := range queues {
					send, random := []way{oneByOne, pipelined, bestEffort}[i%3], rand.New(rand.NewPCG(seed, uint64(i)))
					senders.Go(func() {
						for n := 0; !stop.Load(); time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond) {
							bodies := make([]string, 1+random.IntN(4))
							for j := range bodies {
								bodies[j], n = strconv.Itoa(n), n+1
							}
							for j, err := range send(t.Context(), r.Template, to, bodies) {
								sentTo[i] = append(sentTo[i], sent{body: bodies[j], err: err})
							}
						}
					})
				}
				random := rand.New(rand.NewPCG(seed, 100))
				for range 12 {
					lasts := time.Duration(random.IntN(1500)) * time.Millisecond
					over := make(chan struct{})
					hook := []mem.Hook{mem.Until(over), closesConnection, mem.Delay(40 * time.Millisecond)}[random.IntN(3)]
					fault.Store(new(hook.To(queues[random.IntN(len(queues))])))
					time.Sleep(lasts)
					close(over)
				}
				fault.Store(new(mem.Delay(0)))
				stop.Store(true)
				senders.Wait()
				lostBestEffort := r.Template.Flush(t.Context()) != nil

				for i, to := range queues {
					arrived := inOrder(t, r, to)
					for _, m := range sentTo[i] {
						mayBeLost := i%3 == 2 && lostBestEffort
						if m.err == nil && !arrived[m.body] && !mayBeLost || errors.Is(m.err, pool.ErrNotSent) && arrived[m.body] {
							t.Fatalf("%s, message %s: arrived %v, error %v", to, m.body, arrived[m.body], m.err)
						}
					}
					testkit.OK(t, r.Template.Send(testkit.Within(t, time.Second), to, pool.Message{}))
				}
				if peak := r.Memory.Peak(); peak > cfg.MaxConnections {
					t.Errorf("%d connections at once", peak)
				}
				testkit.Pass(2 * time.Second)
				testkit.Equal(t, "stalled destinations", r.Factory.Stats().StalledDestinations, 0)
				testkit.OK(t, r.Factory.Close(testkit.Within(t, time.Second)))
			})
		})
	}
}
