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

// A poolSize is the part of a pool.Config that is searched. A zero field stands
// for the library's default. The numbers are limits, and a pool may open fewer.
type poolSize struct {
	level       cachelevel.Level
	connections int
	sessions    int // on each connection
}

var defaults poolSize

func (c poolSize) config(given pool.Config) pool.Config {
	given.CacheLevel, given.MaxConnections, given.MaxSessionsPerConnection = c.level, c.connections, c.sessions
	return given
}

// effective fills in the defaults.
func (c poolSize) effective() poolSize {
	e := engine.Config(c.config(pool.Config{})).WithDefaults()
	return poolSize{e.CacheLevel, e.MaxConnections, e.MaxSessionsPerConnection}
}

func (c poolSize) capacity() int { return c.effective().connections * c.effective().sessions }

func (c poolSize) String() string {
	switch {
	case c.level == cachelevel.None:
		return "level none with up to " + report.Count(c.connections, "connection")
	case c == defaults:
		return "the defaults"
	case c.sessions == 0:
		return fmt.Sprintf("%s at level %v", report.Count(c.connections, "connection"), c.level)
	case c.connections == 1:
		return fmt.Sprintf("1 connection with %s at level %v", report.Count(c.sessions, "session"), c.level)
	}
	return fmt.Sprintf("%d connections with %s each at level %v", c.connections, report.Count(c.sessions, "session"), c.level)
}

func (c poolSize) label() string {
	c = c.effective()
	return fmt.Sprintf("%s × %s, level %v", report.Count(c.connections, "connection"), report.Count(c.sessions, "session"), c.level)
}

func (c poolSize) row() report.Row {
	c = c.effective()
	return report.Row{"cache_level": c.level.String(), "max_connections": c.connections, "max_sessions_per_connection": c.sessions}
}

// levels are in the order that settles a tie. Under load a lower level holds as many
// sessions, and only opens them more often, so the default comes first.
var levels = []cachelevel.Level{cachelevel.Producer, cachelevel.Session, cachelevel.Connection, cachelevel.None}

// compare orders pools by what they cost the broker. A connection for every
// loan costs the most, however few are open at once.
func (c poolSize) compare(other poolSize) int {
	a, b := c.effective(), other.effective()
	dials := func(c poolSize) int {
		if c.level == cachelevel.None {
			return 1
		}
		return 0
	}
	return cmp.Or(dials(a)-dials(b), a.connections-b.connections, a.sessions-b.sessions,
		slices.Index(levels, a.level)-slices.Index(levels, b.level),
		c.connections-other.connections, c.sessions-other.sessions)
}
