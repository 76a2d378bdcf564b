package tune

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// A candidate is the part of a configuration that is searched. A zero field
// stands for the library's default.
type candidate struct {
	level       cachelevel.Level
	connections int
	sessions    int // on each connection
}

var defaults candidate

func (c candidate) config(given pool.Config) pool.Config {
	given.CacheLevel, given.MaxConnections, given.MaxSessionsPerConnection = c.level, c.connections, c.sessions
	return given
}

// effective fills in the defaults.
func (c candidate) effective() candidate {
	e := engine.Config(c.config(pool.Config{})).WithDefaults()
	return candidate{e.CacheLevel, e.MaxConnections, e.MaxSessionsPerConnection}
}

func (c candidate) capacity() int { return c.effective().connections * c.effective().sessions }

func (c candidate) String() string {
	switch {
	case c.level == cachelevel.None:
		return "level none with up to " + count(c.connections, "connection")
	case c == defaults:
		return "the defaults"
	case c.sessions == 0:
		return fmt.Sprintf("%s at level %v", count(c.connections, "connection"), c.level)
	case c.connections == 1:
		return fmt.Sprintf("1 connection with %s at level %v", count(c.sessions, "session"), c.level)
	}
	return fmt.Sprintf("%d connections with %s each at level %v", c.connections, count(c.sessions, "session"), c.level)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return report.Number(float64(n), 0) + " " + noun
}

// levels are in the order that settles a tie. Under load a lower level holds as many
// sessions, and only opens them more often, so the default comes first.
var levels = []cachelevel.Level{cachelevel.Producer, cachelevel.Session, cachelevel.Connection, cachelevel.None}

// bySize orders candidates by what they cost the broker. A connection for every
// loan costs the most, however few are open at once.
func bySize(a, b candidate) int {
	a, b = a.effective(), b.effective()
	dials := func(c candidate) int {
		if c.level == cachelevel.None {
			return 1
		}
		return 0
	}
	return cmp.Or(dials(a)-dials(b), a.connections-b.connections, a.sessions-b.sessions,
		slices.Index(levels, a.level)-slices.Index(levels, b.level))
}

// doublings returns least, most and the powers of two between them.
func doublings(least, most int) []int {
	steps := []int{least}
	for n := 1; n < most; n *= 2 {
		if n > least {
			steps = append(steps, n)
		}
	}
	return slices.Compact(append(steps, max(least, most)))
}

// usualConnections is the most that are tried if MaxConnections is not given.
const usualConnections = 16

func (o Options) firstLevel() cachelevel.Level {
	return candidate{level: o.Given.CacheLevel}.effective().level
}

// usefulConnections is how many the workload can keep busy. A template that
// keeps its sessions sends to each destination on one connection.
func (o Options) usefulConnections() int {
	if o.Template && o.firstLevel().Keeps(cachelevel.Session) {
		return o.Destinations
	}
	return o.Senders
}

func (o Options) mostConnections() int {
	return min(o.usefulConnections(), cmp.Or(o.Given.MaxConnections, usualConnections))
}

// connectionCandidates have a session for every sender, so that only their
// connections can hold them back.
func (o Options) connectionCandidates() (cs []candidate) {
	for _, n := range doublings(max(1, o.Given.MinConnections), o.mostConnections()) {
		c := candidate{o.firstLevel(), n, o.Given.MaxSessionsPerConnection}
		switch {
		case c.level == cachelevel.None:
			c.sessions = 0
		case !o.Template:
			c.sessions = min((o.Senders+n-1)/n, cmp.Or(c.sessions, o.Senders))
		}
		cs = append(cs, c)
	}
	return cs
}

func (o Options) sessionCandidates(c candidate) (cs []candidate) {
	if o.Template || c.level == cachelevel.None {
		return nil
	}
	for _, c.sessions = range doublings(1, c.sessions) {
		cs = append(cs, c)
	}
	return cs
}

func (o Options) levelCandidates(c candidate) (cs []candidate) {
	if o.Given.CacheLevel != cachelevel.Auto {
		return nil
	}
	for _, c.level = range levels {
		if c.level != cachelevel.None {
			cs = append(cs, c)
		} else if o.Given.MinConnections == 0 {
			cs = append(cs, o.unpooled())
		}
	}
	return cs
}

// unpooled dials for every loan, with a connection for each sender if it may.
func (o Options) unpooled() candidate {
	c := candidate{level: cachelevel.None, connections: o.Given.MaxConnections}
	c.connections = min(o.Senders, c.effective().connections)
	return c
}

// thin keeps n of cs at even steps, the first and the last among them.
func thin(cs []candidate, n int) []candidate {
	if n = max(n, 2); len(cs) <= n {
		return cs
	}
	kept := make([]candidate, n)
	for i := range kept {
		kept[i] = cs[i*(len(cs)-1)/(n-1)]
	}
	return kept
}
