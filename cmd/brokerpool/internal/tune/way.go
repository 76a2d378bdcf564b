package tune

import (
	"cmp"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// A Usage is how a program sends.
type Usage string

// The usages. The zero value has both measured.
const (
	Template Usage = "template" // the senders share a producer.Template
	Loans    Usage = "loans"    // each sender borrows sessions
)

func (u Usage) phrase() string {
	if u == Template {
		return "a Template"
	}
	return "session loans"
}

// A way is the space of pools for one Usage, which is not zero.
type way struct{ Options }

func (w way) template() bool { return w.Usage == Template }

func (w way) start() poolSize { return w.connectionCandidates()[0] }

func (w way) steps() []step[poolSize] {
	connections := step[poolSize]{
		stage: "connections", title: "How many connections", weight: 2,
		variants: func(poolSize) []poolSize { return w.connectionCandidates() },
		choice:   func(c poolSize) string { return report.Count(c.connections, "connection") },
	}
	if len(w.connectionCandidates()) == 1 {
		connections.weight = 0
	}
	level := step[poolSize]{stage: levelStage, title: "Which cache level", weight: 1, variants: w.levelCandidates}
	if w.template() {
		return []step[poolSize]{connections, level}
	}
	return []step[poolSize]{connections, {
		stage: "sessions", title: "How many sessions", weight: 2, variants: w.sessionCandidates,
		choice: func(c poolSize) string { return report.Count(c.sessions, "session") + " on a connection" },
	}, level}
}

// usualConnections is the most that are tried if MaxConnections is not given.
const usualConnections = 16

func (w way) firstLevel() cachelevel.Level {
	return poolSize{level: w.Given.CacheLevel}.effective().level
}

// usefulConnections is how many the workload can keep busy. A template that
// keeps its sessions sends to each destination on one connection.
func (w way) usefulConnections() int {
	if w.template() && w.firstLevel().Keeps(cachelevel.Session) {
		return w.Destinations
	}
	return w.Senders
}

func (w way) mostConnections() int {
	return min(w.usefulConnections(), cmp.Or(w.Given.MaxConnections, usualConnections))
}

// connectionCandidates have a session for every sender, so that only their
// connections can hold them back.
func (w way) connectionCandidates() (cs []poolSize) {
	for _, n := range doublings(max(1, w.Given.MinConnections), w.mostConnections()) {
		c := poolSize{w.firstLevel(), n, w.Given.MaxSessionsPerConnection}
		switch {
		case c.level == cachelevel.None:
			c.sessions = 0
		case !w.template():
			c.sessions = min((w.Senders+n-1)/n, cmp.Or(c.sessions, w.Senders))
		}
		cs = append(cs, c)
	}
	return cs
}

func (w way) sessionCandidates(c poolSize) (cs []poolSize) {
	if c.level == cachelevel.None {
		return nil
	}
	for _, c.sessions = range doublings(1, c.sessions) {
		cs = append(cs, c)
	}
	return cs
}

func (w way) levelCandidates(c poolSize) (cs []poolSize) {
	if w.Given.CacheLevel != cachelevel.Auto {
		return nil
	}
	for _, c.level = range levels {
		if c.level != cachelevel.None {
			cs = append(cs, c)
		} else if w.Given.MinConnections == 0 {
			cs = append(cs, w.unpooled())
		}
	}
	return cs
}

// unpooled dials for every loan, with a connection for each sender if it may.
func (w way) unpooled() poolSize {
	c := poolSize{level: cachelevel.None, connections: w.Given.MaxConnections}
	c.connections = min(w.Senders, c.effective().connections)
	return c
}

// alike reports whether two pools differ only in limits that the workload does not reach.
func (w way) alike(a, b *measurement[poolSize]) bool { return w.inUse(a) == w.inUse(b) }

// inUse returns as much of m's pool as the workload can use.
func (w way) inUse(m *measurement[poolSize]) poolSize {
	c := m.candidate.effective()
	c.connections, c.sessions = min(c.connections, w.Senders), min(c.sessions, w.Senders)
	if w.template() && c.level.Keeps(cachelevel.Session) {
		c.connections, c.sessions = min(c.connections, w.Destinations), 0
	}
	if m.opened == 1 && c.level != cachelevel.None {
		c.connections = 1
	}
	return c
}

// What can rule out a pool that is fast enough.
const (
	overP99   = "over p99"
	longWaits = "long waits"
)

func (w way) objections(m *measurement[poolSize]) (objections []string) {
	if !w.meetsP99(m) {
		objections = append(objections, overP99)
	}
	// A trial is too short to show a wait that comes near AcquireTimeout.
	if limit := engine.Config(w.Given).WithDefaults().AcquireTimeout; limit > 0 && w.sessionWait(m) > limit.Seconds()/2 {
		objections = append(objections, longWaits)
	}
	return objections
}

func (w way) meetsP99(m *measurement[poolSize]) bool { return w.P99 == 0 || m.p99() <= w.P99 }

// sessionWait estimates a sender's wait for a session: the time that the senders
// ahead of it need for their loans.
func (w way) sessionWait(m *measurement[poolSize]) (seconds float64) {
	if w.template() {
		return 0
	}
	return float64(max(w.Senders-m.candidate.capacity(), 0)) * float64(w.PerSession) / m.rates.mean()
}
