package pool

import "time"

// Stats is a snapshot of a [Factory]. Fields of type int are as of now; the
// others count up from the factory's start.
type Stats struct {
	// The three tiers of the cache, on the sending side.
	Connections, Sessions, Producers TierStats

	// Loans is the number of sessions on loan.
	Loans int
	// Waiting is the number of callers that wait for a session or a connection.
	Waiting int
	// ConsumerConnections is the number of connections outside MaxConnections:
	// those of listeners, consumers and reply subscriptions.
	ConsumerConnections int
	// BlockedConnections is the number of connections on which the broker is
	// blocking all publishers, as RabbitMQ does under a memory or disk alarm.
	BlockedConnections int
	// StalledDestinations is the number of destinations whose messages from
	// Templates the broker has not confirmed for a second, as under flow control.
	StalledDestinations int

	// Exhausted counts the calls that returned ErrExhausted.
	Exhausted int64
	// DialFailures counts the failed attempts to connect.
	DialFailures int64
	// BestEffortFailures counts failed BestEffort sends. One failure may stand
	// for many messages that were written together.
	BestEffortFailures int64
}

// TierStats describes the connections, the sessions or the producers.
type TierStats struct {
	// Open is how many are open, whether in use or cached.
	Open int
	// Opens counts those that were really opened.
	Opens int64
	// Hits counts the times that one which was already open served instead.
	Hits int64
	// Evictions counts those dropped because they were dead, idle or old, or to
	// make room, but not those that the cache level does not keep.
	Evictions int64
	// Waits counts the times that a caller had to wait for one.
	Waits int64
	// WaitTime is the sum of those waits.
	WaitTime time.Duration
}

// Stats returns the factory's figures.
func (f *Factory) Stats() Stats {
	s := f.engine().Stats()
	return Stats{
		Connections:         TierStats(s.Connections),
		Sessions:            TierStats(s.Sessions),
		Producers:           TierStats(s.Producers),
		Loans:               s.Loans,
		Waiting:             s.Waiting,
		ConsumerConnections: s.ConsumerConnections,
		BlockedConnections:  s.BlockedConnections,
		StalledDestinations: s.StalledDestinations,
		Exhausted:           s.Exhausted,
		DialFailures:        s.DialFailures,
		BestEffortFailures:  s.BestEffortFailures,
	}
}
