package ledger

import (
	"testing"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
	rt "github.com/brokerpool/brokerpool/internal/receivetest"
	"github.com/brokerpool/brokerpool/pool"
)

const realSenders = 32

func realFactory(t *testing.T, p realbroker.Protocol, url string) *pool.Factory {
	return newFactory(t, must(rt.Connector(p, url, stompdriver.Config{})), pool.Config{})
}

func startRealLoad(t *testing.T, p realbroker.Protocol, url, queue string) *load {
	f := realFactory(t, p, url)
	l := newLoad(t, string(p), f, queue)
	l.listen(f, cachelevel.Auto)
	l.startSenders(realSenders)
	return l
}

// noteKill is called once the broker is gone, and before it is back.
func (b *book) noteKill() { b.update(func() { b.kills++ }) }

func TestRealLedgerBalancesAcrossKills(t *testing.T) {
	t.Logf("-seed %d", *seed)
	var sum totals
	t.Cleanup(func() { t.Logf("in all, with %d kills of each broker: %v", *kills, sum) })
	realbroker.Each(t, func(t *testing.T, shared *realbroker.Broker) {
		b := realbroker.Start(t, shared.Kind, realbroker.Options{})
		var queues []string
		for range b.Protocols() {
			queues = append(queues, "/queue/"+realbroker.Name(t))
		}
		b.PrepareForKill(t, queues...)
		var loads []*load
		for i, p := range b.Protocols() {
			loads = append(loads, startRealLoad(t, p, b.URL(p), queues[i]))
		}
		for kill := range *kills {
			for _, l := range loads {
				l.flow()
				l.confirm(500)
			}
			// A listener that keeps up would hide a message that was confirmed and not
			// stored, and one that is held has no acknowledgement in flight.
			for _, l := range loads {
				l.hold(kill%2 == 0)
			}
			for _, l := range loads {
				l.confirm(8 * prefetch)
			}
			b.Kill(t)
			for _, l := range loads {
				l.noteKill()
				l.hold(false)
			}
			b.Restart(t)
		}
		for _, l := range loads {
			l.flow()
			l.confirm(200)
			l.stopSenders()
		}
		for _, l := range loads {
			l.drain()
			sum.add(l.check(t, l.name))
		}
	})
}
