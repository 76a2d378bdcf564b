package engine

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

var durable = driver.Message{Guarantee: driver.Durable}

// sendInLoans has each of n goroutines send m 50 times, in a loan for each, to one of the queues
// or else to "q". It returns how many of the last loans each connection had, largest first.
func sendInLoans(t *testing.T, p *Pool, n int, m driver.Message, to ...string) []int {
	t.Helper()
	to = append(to, "q")
	last := make([]*conn, n)
	var senders sync.WaitGroup
	for i := range n {
		senders.Go(func() {
			for range 50 {
				l := new(Loan)
				if err := p.Acquire(t.Context(), l); err != nil {
					t.Error(err)
					return
				}
				last[i] = l.session.conn
				pr, err := l.Producer(t.Context(), to[i%len(to)])
				if err == nil {
					err = pr.Send(t.Context(), &m)
				}
				if closing := l.Close(t.Context()); err != nil || closing != nil {
					t.Error(err, closing)
				}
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
		"Confirmed":     {Guarantee: driver.Confirmed},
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
		sendInLoans(t, p, 16, driver.Message{Guarantee: driver.Confirmed})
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
