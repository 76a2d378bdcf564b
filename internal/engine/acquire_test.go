package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

func TestAcquireTimeoutCoversAllStepsTogether(t *testing.T) {
	withPool(t, Config{AcquireTimeout: 10 * time.Second}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		b.Set(memdriver.Connect, memdriver.Delay(7*time.Second))
		b.Set(memdriver.OpenSession, memdriver.Delay(7*time.Second))
		start := time.Now()
		if err := p.Acquire(t.Context(), new(Loan)); !errors.Is(err, errWaitLimit) || time.Since(start) != 10*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		checkCounts(t, p, true)
	})
}

func TestAcquireStartsOverWhenItsConnectionDies(t *testing.T) {
	for name, tc := range map[string]struct {
		deaths int
		want   error
	}{"once": {1, nil}, "always": {1000, memdriver.ErrBroken}} {
		t.Run(name, func(t *testing.T) {
			withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
				b.Set(memdriver.OpenSession, func(_ context.Context, c *memdriver.Conn) error {
					if c.ID <= tc.deaths {
						c.Break(memdriver.ErrBroken)
					}
					return nil
				})
				l := new(Loan)
				err := p.Acquire(t.Context(), l)
				if tries := b.Calls(memdriver.OpenSession); !errors.Is(err, tc.want) || tries != min(tc.deaths, p.maxRepeats())+1 {
					t.Fatalf("after %d tries: %v", tries, err)
				}
				if err == nil {
					release(t, l)
				}
				checkCounts(t, p, true)
			})
		})
	}
}

// The pool keeps a few counts so that a loan or a send need not search. Here they are compared
// with a search, while callers come, give up and lose their connections.
func TestCountsMatchWhatTheyCount(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer} {
		t.Run(level.String(), func(t *testing.T) {
			cfg := Config{CacheLevel: level, MaxConnections: 3, MaxSessionsPerConnection: 2, MaxLifetime: 300 * time.Millisecond}
			withPool(t, cfg, func(t *testing.T, p *Pool, b *memdriver.Broker) {
				b.Set(memdriver.Connect, memdriver.Delay(3*time.Millisecond))
				b.Set(memdriver.Deliver, memdriver.Delay(time.Millisecond))
				sender := p.NewSender()
				var callers sync.WaitGroup
				for seed := range uint64(12) {
					callers.Go(func() {
						random := rand.New(rand.NewPCG(seed, 0))
						for range 200 {
							ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+random.IntN(20))*time.Millisecond)
							switch n, l := random.IntN(100), new(Loan); {
							case n == 0:
								b.BreakAll()
							case n < 50:
								m := driver.Message{Guarantee: driver.Guarantee(random.IntN(3))}
								_ = sender.Send(ctx, fmt.Sprint("q", random.IntN(5)), &m) // any result will do
							case p.Acquire(ctx, l) == nil:
								time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
								_ = l.Close(ctx)
							}
							cancel()
							checkCounts(t, p, false)
						}
					})
				}
				callers.Wait()
				pass(time.Minute)
				checkCounts(t, p, true)
				if s := p.Stats(); s.Connections.Opens < 10 || b.Calls(memdriver.Deliver) < 100 {
					t.Errorf("too little has happened: %+v", s)
				}
			})
		})
	}
}

// checkCounts compares the pool's counts with what they count. If idle, no caller may be counted.
func checkCounts(t *testing.T, p *Pool, idle bool) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	cached := make(map[*conn]int)
	for _, s := range p.allSlots {
		if s.cached != nil {
			cached[s.cached.conn]++
		}
	}
	for _, c := range p.conns {
		var ranks [rankSilent]int
		for r := range c.routes {
			ranks[r.rank]++
		}
		if c.cached != cached[c] || c.ranks != ranks || c.sessions < c.cached+c.loans || c.sessions > p.cfg.MaxSessionsPerConnection {
			t.Errorf("cached %d, found %d; ranks %v, found %v; %d sessions, %d on loan", c.cached, cached[c], c.ranks, ranks, c.sessions, c.loans)
		}
		if idle && c.users != len(c.shared) {
			t.Errorf("%d users, and %d shared sessions", c.users, len(c.shared))
		}
	}
	r := &p.reconnect
	if n := len(p.conns) + r.dialing; n > p.cfg.MaxConnections {
		t.Errorf("%d connections", n)
	}
	if !idle {
		return
	}
	if p.loans != 0 || p.slotsWanted.Load() != 0 || r.waiting()+r.waitingPings != 0 {
		t.Errorf("%d loans, %d slots wanted, %d waiting", p.loans, p.slotsWanted.Load(), r.waiting()+r.waitingPings)
	}
	for _, route := range p.routes.byDestination {
		if route.pendingLocked() {
			t.Errorf("%v has messages in flight", route.to)
		}
	}
}
