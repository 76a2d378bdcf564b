package ledger

import (
	"testing"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

const realSenders = 32

type protocol struct {
	name      string
	url       func(*realbroker.Broker) string
	connector func(url string) driver.Connector
}

// protocolsOf returns those that b speaks.
func protocolsOf(b *realbroker.Broker) (spoken []protocol) {
	for _, p := range []protocol{
		{"STOMP", (*realbroker.Broker).STOMPURL, func(url string) driver.Connector {
			return must(stompdriver.New(url, stompdriver.Config{}))
		}},
		{"AMQP 0-9-1", (*realbroker.Broker).AMQP091URL, func(url string) driver.Connector {
			return must(amqp091driver.New(url, amqp091driver.Config{DeclareQueues: true}))
		}},
		{"AMQP 1.0", (*realbroker.Broker).AMQP10URL, func(url string) driver.Connector {
			return must(amqp10driver.New(url, amqp10driver.Config{DeclareQueues: true}))
		}},
	} {
		if p.url(b) != "" {
			spoken = append(spoken, p)
		}
	}
	return spoken
}

func startRealLoad(t *testing.T, p protocol, url string) *load {
	f := newFactory(t, p.connector(url), pool.Config{})
	l := newLoad(t, p.name, f, "/queue/"+realbroker.Name(t))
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
		var loads []*load
		for _, p := range protocolsOf(b) {
			loads = append(loads, startRealLoad(t, p, p.url(b)))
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
