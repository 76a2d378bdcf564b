package engine

import (
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

func TestLossesAreAttributedToTheDestinationThatWasInFlightAtEach(t *testing.T) {
	type mark struct{ suspect, closesConns bool }
	for name, tc := range map[string]struct {
		losses [][]string // the destinations in flight at each
		want   map[string]mark
	}{
		"once, among others":     {[][]string{{"a", "b"}}, map[string]mark{"a": {}, "b": {}}},
		"once, alone":            {[][]string{{"a"}}, map[string]mark{"a": {suspect: true}}},
		"the only one twice":     {[][]string{{"a", "b"}, {"a", "c"}}, map[string]mark{"a": {closesConns: true}, "b": {}, "c": {}}},
		"two of them twice":      {[][]string{{"a", "b"}, {"a", "b"}}, map[string]mark{"a": {suspect: true}, "b": {suspect: true}}},
		"a suspect, tried alone": {[][]string{{"a", "b"}, {"a", "b"}, {"a"}}, map[string]mark{"a": {closesConns: true}, "b": {suspect: true}}},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, Config{}, func(t *testing.T, p *Pool, _ *memdriver.Broker) {
				p.mu.Lock()
				for _, names := range tc.losses {
					c := &conn{routes: make(map[*route]struct{})}
					for _, name := range names {
						r := p.routeLocked(driver.Destination{Name: name})
						r.bindLocked(c)
						r.shared = new(sharedSession)
						r.failed.set()
					}
					p.attributeLossLocked(c)
					p.attributeLossLocked(c) // one loss counts once
					for r := range c.routes {
						r.bindLocked(nil)
					}
				}
				for name, want := range tc.want {
					r := p.routeLocked(driver.Destination{Name: name})
					if got := (mark{r.suspect > 0, r.closesConns > 0}); got != want || (r.rank == rankHarmful) != (want != mark{}) {
						t.Errorf("%s is %+v with rank %d, want %+v", name, got, r.rank, want)
					}
				}
				p.mu.Unlock()

				pass(time.Duration(harmTicks+1) * tick)
				p.mu.Lock()
				defer p.mu.Unlock()
				if p.routes.activeLocked() || p.routes.monitoring {
					t.Error("the history has not expired, or the monitor still runs")
				}
			})
		})
	}
}

func TestADestinationThatStallsConnectionsLeavesTheLastGoodOneAlone(t *testing.T) {
	behindAnother, lastGood := cost{behind: rankStalled}, cost{takesLast: 1}
	if healthy := new(route); !lastGood.less(behindAnother, healthy) {
		t.Error("a healthy destination would rather wait behind a stalled one")
	}
	if stalls := (&route{history: history{stalledAlone: 1}}); !behindAnother.less(lastGood, stalls) {
		t.Error("a destination that stalls would take the last good connection")
	}
}
