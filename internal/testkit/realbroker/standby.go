package realbroker

import (
	"strconv"
	"testing"
)

// StartPair is [Start] for two ActiveMQ brokers that share a store. The standby
// refuses connections until the master is gone, and then takes over.
func StartPair(tb testing.TB, kind Kind) (master, standby *Broker) {
	tb.Helper()
	master = Start(tb, kind, Options{})
	standby = &Broker{Kind: kind, port: reservePorts(tb), env: master.env}
	tb.Cleanup(func() { standby.control(tb, "wipe") })
	standby.StandBy(tb, master)
	return master, standby
}

// StandBy starts the broker of a pair that is not running. It returns once that
// broker is waiting for the master's lock on the store.
func (b *Broker) StandBy(tb testing.TB, master *Broker) {
	tb.Helper()
	runScript(tb, b.env, "standby", strconv.Itoa(b.port), strconv.Itoa(master.port))
}
