package engine

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

var durable, confirmed = driver.Message{Guarantee: driver.Durable}, driver.Message{Guarantee: driver.Confirmed}

// sendInLoan sends m in a loan of its own, and returns that loan's connection.
func sendInLoan(t *testing.T, p *Pool, to string, m driver.Message) *conn {
	l := new(Loan)
	if err := p.Acquire(t.Context(), l); err != nil {
		t.Error(err)
		runtime.Goexit()
	}
	pr, err := l.Producer(t.Context(), to)
	if err == nil {
		err = pr.Send(t.Context(), &m)
	}
	if err := errors.Join(err, l.Close(t.Context())); err != nil {
		t.Error(err)
	}
	return l.session.conn
}

// sendInLoans has each of n goroutines send m 50 times, in a loan for each, to "q" or one of
// the other queues. It returns how many of the last loans each connection had, largest first.
func sendInLoans(t *testing.T, p *Pool, n int, m driver.Message, to ...string) []int {
	t.Helper()
	to = append(to, "q")
	last := make([]*conn, n)
	var senders sync.WaitGroup
	for i := range n {
		senders.Go(func() {
			for range 50 {
				last[i] = sendInLoan(t, p, to[i%len(to)], m)
			}
		})
	}
	senders.Wait()
	byConn := make(map[*conn]int)
	for _, c := range last {
		byConn[c]++
	}
	checkCounts(t, p, false)
	counts := slices.Sorted(maps.Values(byConn))
	slices.Reverse(counts)
	return counts
}

// withSlowBroker is withPool for a broker that takes 1 ms for each message.
func withSlowBroker(t *testing.T, cfg Config, test func(*testing.T, *Pool)) {
	withPool(t, cfg, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		b.Set(memdriver.Deliver, memdriver.Delay(time.Millisecond))
		test(t, p)
	})
}

func TestLoansThatSendDurableMessagesShareAConnection(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.Connection, cachelevel.Producer} {
		t.Run(level.String(), func(t *testing.T) {
			withSlowBroker(t, Config{CacheLevel: level, MinConnections: 4}, func(t *testing.T, p *Pool) {
				if got := sendInLoans(t, p, 16, durable); !slices.Equal(got, []int{16}) {
					t.Errorf("loans by connection: %v", got)
				}
			})
		})
	}
}

func TestManyLoansForOneDestinationFormTwoGroups(t *testing.T) {
	withSlowBroker(t, Config{}, func(t *testing.T, p *Pool) {
		if got := sendInLoans(t, p, 2*maxGroup, durable); len(got) != 2 {
			t.Errorf("for one destination, loans by connection: %v", got)
		}
		opens := p.Stats().Sessions.Opens
		if sendInLoans(t, p, 2*maxGroup, durable); p.Stats().Sessions.Opens != opens {
			t.Errorf("the same load again opened %d sessions", p.Stats().Sessions.Opens-opens)
		}
		if got := sendInLoans(t, p, 2*maxGroup, durable, "a", "b", "c"); len(got) != 1 {
			t.Errorf("for four destinations, loans by connection: %v", got)
		}
	})
}

func TestOtherLoansSpreadOverTheConnections(t *testing.T) {
	for name, m := range map[string]driver.Message{
		"Confirmed":     confirmed,
		"large Durable": {Guarantee: driver.Durable, Body: make([]byte, largeBody)},
	} {
		t.Run(name, func(t *testing.T) {
			withSlowBroker(t, Config{}, func(t *testing.T, p *Pool) {
				sendInLoans(t, p, 16, durable)
				if got := sendInLoans(t, p, 16, m); len(got) != 4 || got[0] > 5 {
					t.Errorf("loans by connection: %v", got)
				}
			})
		})
	}
}

func TestLoansThatHaveSpreadComeTogetherAndThenReuseTheirSessions(t *testing.T) {
	withSlowBroker(t, Config{}, func(t *testing.T, p *Pool) {
		sendInLoans(t, p, 16, confirmed)
		if got := sendInLoans(t, p, 16, durable); !slices.Equal(got, []int{16}) {
			t.Errorf("loans by connection: %v", got)
		}
		opens := p.Stats().Sessions.Opens
		pass(time.Second)
		sendInLoans(t, p, 16, durable)
		if more := p.Stats().Sessions.Opens - opens; more != 0 {
			t.Errorf("the next burst opened %d sessions", more)
		}
	})
}

func TestLoansComeTogetherAfterAPeakThatFilledThePool(t *testing.T) {
	withSlowBroker(t, Config{MaxSessionsPerConnection: 8}, func(t *testing.T, p *Pool) {
		if got := sendInLoans(t, p, 32, durable); len(got) != 4 {
			t.Errorf("at the peak, loans by connection: %v", got)
		}
		opens := p.Stats().Sessions.Opens
		if got := sendInLoans(t, p, 8, durable); !slices.Equal(got, []int{8}) || p.Stats().Sessions.Opens != opens {
			t.Errorf("loans by connection: %v, with %d new sessions", got, p.Stats().Sessions.Opens-opens)
		}
	})
}

func TestNewSessionsKeepAwayFromAConnectionThatHasStoppedConfirming(t *testing.T) {
	withPool(t, Config{MinConnections: 2}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		b.Set(memdriver.Deliver, memdriver.Delay(time.Millisecond))
		sendInLoans(t, p, 2, durable)
		first, second, third := acquire(t, p), acquire(t, p), acquire(t, p)
		pass(groupingTime)
		late := acquire(t, p)
		if c := first.session.conn; second.session.conn != c || third.session.conn != c || late.session.conn == c {
			t.Error("want the first three loans on one connection, and the late one on another")
		}
		for _, l := range []*Loan{first, second, third, late} {
			release(t, l)
		}
	})
}

// keepSending has n goroutines call send again and again, for d.
func keepSending(senders *sync.WaitGroup, n int, d time.Duration, send func()) {
	end := time.Now().Add(d)
	for range n {
		senders.Go(func() {
			for time.Now().Before(end) {
				send()
			}
		})
	}
}

func TestLoansSpreadAgainOverConnectionsThatHaveGoneIdle(t *testing.T) {
	for name, cfg := range map[string]Config{"pinged": {PingAfterIdle: 50 * time.Millisecond}, "closed": {IdleTimeout: 50 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			withSlowBroker(t, cfg, func(t *testing.T, p *Pool) {
				sendInLoans(t, p, 16, durable)
				if got := sendInLoans(t, p, 16, confirmed); len(got) != 4 {
					t.Errorf("loans by connection: %v", got)
				}
			})
		})
	}
}

func TestAFewDurableLoansDoNotGatherTheOthers(t *testing.T) {
	withSlowBroker(t, Config{}, func(t *testing.T, p *Pool) {
		var others sync.WaitGroup
		defer others.Wait()
		keepSending(&others, 2, 2*time.Second, func() { sendInLoan(t, p, "d", durable) })
		if got := sendInLoans(t, p, 28, confirmed); len(got) != 4 {
			t.Errorf("loans by connection: %v", got)
		}
	})
}

func TestARareSecondDestinationMovesNoSession(t *testing.T) {
	withSlowBroker(t, Config{}, func(t *testing.T, p *Pool) {
		var senders sync.WaitGroup
		var sent atomic.Int64
		keepSending(&senders, 2*maxGroup, 2*time.Second, func() {
			if sent.Add(1)%401 == 0 {
				sendInLoan(t, p, "audit", durable)
			}
			sendInLoan(t, p, "q", durable)
		})
		time.Sleep(time.Second)
		opens := p.Stats().Sessions.Opens
		if senders.Wait(); p.Stats().Sessions.Opens != opens {
			t.Errorf("the second half opened %d sessions", p.Stats().Sessions.Opens-opens)
		}
	})
}

func TestLoansGoElsewhereIfTheBrokerAllowsNoMoreSessionsOnTheirConnection(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		b.Set(memdriver.Deliver, memdriver.Delay(time.Millisecond))
		sendInLoans(t, p, 24, confirmed)
		b.Set(memdriver.OpenSession, func(_ context.Context, c *memdriver.Conn) error {
			if len(c.Sessions()) >= 12 {
				return memdriver.ErrBroken
			}
			return nil
		})
		if got := sendInLoans(t, p, 24, durable); got[0] < 12 {
			t.Errorf("loans by connection: %v", got)
		}
	})
}

func TestASenderKeepsOffTheConnectionOfDurableLoans(t *testing.T) {
	withSlowBroker(t, Config{}, func(t *testing.T, p *Pool) {
		var loans sync.WaitGroup
		defer loans.Wait()
		keepSending(&loans, 16, time.Second, func() { sendInLoan(t, p, "q", durable) })
		time.Sleep(time.Second / 2)
		m := durable
		if err := p.NewSender().Send(t.Context(), "other", &m); err != nil {
			t.Fatal(err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, c := range p.conns {
			if len(c.routes) > 0 && c.loans > 0 {
				t.Errorf("the sender shares a connection with %d loans", c.loans)
			}
		}
	})
}
