package testbroker

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

// Consumers move messages from one queue to another in transactions, and abort,
// refuse and drop their connections at random. Each must arrive exactly once.
func TestTransactionsUnderChurnMoveEachMessageOnce(t *testing.T) {
	const n = 1000
	for name, cfg := range map[string]Config{
		"memory":          {},
		"paged and timed": {Latency: 50 * time.Microsecond, Store: Store{Sync: NoSync, MemoryLimit: 2000}},
	} {
		t.Run(name, func(t *testing.T) {
			b := start(t, cfg)
			var wg sync.WaitGroup
			defer wg.Wait()
			defer b.Stop()
			for seed := range uint64(4) {
				wg.Go(func() {
					deadline := time.Now().Add(patience)
					for random := rand.New(rand.NewPCG(seed, 0)); moveSome(b, random, deadline); {
						if time.Now().After(deadline) {
							t.Error("a consumer was still at work at the deadline")
							return
						}
					}
				})
			}
			for i := range n {
				must(t, b.Put("in", []byte(strconv.Itoa(i)), persistent...))
			}
			wait(t, b, func(Stats) bool { return b.Depth("in") == 0 })
			b.Stop()

			seen := map[string]bool{}
			for _, m := range b.Messages("out") {
				seen[string(m.Body)] = true
			}
			s := b.Stats()
			equal(t, "distinct, depth", [...]int{len(seen), b.Depth("out")}, [...]int{n, n})
			equal(t, "errors and leftovers", [...]int64{s.Errors, s.ConnectionsOpen, s.Subscriptions, s.Transactions}, [4]int64{})
			if cfg.Store.Sync != NoJournal {
				after := crashCopy(t, b, nil)
				equal(t, "recovered", [...]int{after.Depth("in"), after.Depth("out")}, [...]int{0, n})
			}
		})
	}
}

// moveSome runs one connection, and reports whether the broker is still there.
func moveSome(b *Broker, random *rand.Rand, deadline time.Time) bool {
	b.mu.Lock()
	stopped := b.listener == nil
	b.mu.Unlock()
	if stopped {
		return false
	}
	conn, err := net.Dial("tcp", b.Addr())
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(deadline) // a failure shows in the read
	wire := "CONNECT\naccept-version:1.2\n\n\x00SUBSCRIBE\nid:s\ndestination:in\nack:client-individual\nprefetch-count:5\n\n\x00"
	for r := stomp.NewReader(conn, stomp.Limits{}); ; {
		if random.IntN(20) == 0 {
			_, _ = conn.Write([]byte(wire[:random.IntN(len(wire)+1)]))
			return true
		}
		_, _ = conn.Write([]byte(wire)) // a failure shows in the read
		h, err := r.ReadHead()
		if err != nil {
			return true
		}
		body, err := r.PeekBody()
		if wire = ""; err != nil || h.Command != frame.MESSAGE {
			continue
		}
		id := "\nid:" + string(h.Get(frame.Ack)) + "\n\n\x00"
		wire = "BEGIN\ntransaction:t\n\n\x00ACK\ntransaction:t" + id +
			"SEND\ntransaction:t\ndestination:out\npersistent:true\n\n" + string(body) + "\x00"
		if random.IntN(5) == 0 {
			wire += "ABORT\ntransaction:t\n\n\x00NACK" + id
		} else {
			wire += "COMMIT\ntransaction:t\n\n\x00"
		}
	}
}
