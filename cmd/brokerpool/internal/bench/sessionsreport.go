package bench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// poorFit is the error above which a fit gets a warning.
const poorFit = 0.25

const backlogNote = "In the fit, b is how many messages of a session the client and the broker do not work on at the same time. " +
	"It is estimated from the rates, and is 0 where they do not call for it. An N for 95% above the largest N is an extrapolation."

const openWireLevelsNote = "Over OpenWire, sessions and producers are the broker's own objects. Level connection saves the dial, the handshake " +
	"and the login. Opening and closing a session need no answer, but a session that closes first waits until the broker has its messages, " +
	"and level session saves that round trip. " +
	"Level producer saves another, since opening a producer waits for the broker's answer."

func sessionsReport(r *run, grid [][]*sessionCell) report.Report {
	out := report.Report{
		Settings: []report.Setting{
			{Key: "workload", Value: fmt.Sprintf("one goroutine sends %d-byte best-effort messages to a topic with no consumers, "+
				"with a new session and producer every N; the clock stops when the broker has them all", len(sessionBody))},
			{Key: "varied", Value: "the cache level, which overrides the pool's"},
		},
		Columns: columns([]report.Column{{Key: "level", Heading: "level"}, {Key: "every", Heading: "N"}},
			report.Column{Key: "min_msgs_per_sec"}, report.Column{Key: "max_msgs_per_sec"},
			report.Column{Key: "sessions"}, report.Column{Key: "whole_sessions"}),
		Pivot: &report.Pivot{Title: "Messages a second", Down: "level", Across: "every", Value: "msgs_per_sec"},
		Notes: []string{plainRowsNote(r), backlogNote},
	}
	if r.broker.Plain.Protocol == dial.OpenWire {
		out.Notes = append(out.Notes, openWireLevelsNote)
	}
	chart := report.Chart{
		Title: "Messages a second, by messages per session",
		X:     report.Axis{Label: "messages per session", Log: true},
		Y:     report.Axis{Label: "msg/s", Log: true},
	}
	fits := report.Table{Key: "fits", Title: "Fit of rate(N) = N / (N*t + s + min(N, b)*t)", Columns: []report.Column{
		{Key: "level", Heading: "level"},
		{Key: "session_cost_us", Heading: "s: new session, us", Decimals: 2},
		{Key: "message_cost_us", Heading: "t: message, us", Decimals: 2},
		{Key: "every_for_95_percent", Heading: "N for 95% of full speed"},
		{Key: "worst_error_percent", Heading: "worst error, %"},
		{Key: "backlog_messages", Heading: "b: backlog"},
	}}
	var cutShort, poorFits []string
	for _, row := range grid {
		for _, c := range row {
			slowest, fastest := c.spread()
			fields := c.row(report.Row{
				"level": c.level, "every": c.every, "sessions": c.sessions, "whole_sessions": c.whole(),
				"min_msgs_per_sec": slowest, "max_msgs_per_sec": fastest,
			})
			if !r.embedded() {
				delete(fields, "received")
			}
			if !c.whole() {
				cutShort = append(cutShort, fmt.Sprintf("%s at N=%d", c.level, c.every))
			}
			out.Rows = append(out.Rows, fields)
			chart.Add(c.level, report.Point{X: float64(c.every), Y: c.Rate()})
		}
		seen := observations(row)
		m := fit(seen)
		if m.worstError(seen) > poorFit {
			poorFits = append(poorFits, row[0].level)
		}
		fits.Rows = append(fits.Rows, report.Row{
			"level": row[0].level, "session_cost_us": m.perSession * 1e6, "message_cost_us": m.perMessage * 1e6,
			"every_for_95_percent": m.nearFullSpeed(), "worst_error_percent": 100 * m.worstError(seen), "backlog_messages": m.backlog,
		})
	}
	if r.embedded() {
		out.Notes = append(out.Notes, "The broker counted every message that was sent.")
	} else {
		out.Notes = append(out.Notes, "A real broker does not say how many messages a topic dropped, so received is null in JSON and empty in CSV. "+
			"Each cell ends with a round trip behind its last message, and fails on any refusal.")
	}
	if len(cutShort) > 0 {
		out.Notes = append(out.Notes, "A session took too long, and was ended early, for "+report.List(cutShort)+
			". The fit uses its real length; a longer --duration lets it finish.")
	}
	if len(poorFits) > 0 {
		out.Notes = append(out.Notes, "The fit is only a rough guide for "+report.List(poorFits)+
			": the machine was busy, or the costs there are not fixed. A longer --duration steadies the rates.")
	}
	out.Tables, out.Charts, out.Conclusion = []report.Table{fits}, []report.Chart{chart}, sessionsConclusion(r.plainClient(), grid)
	return out
}

func observations(row []*sessionCell) (seen []observation) {
	for _, c := range row {
		seen = append(seen, observation{n: float64(c.Sent) / float64(c.sessions), rate: c.Rate()})
	}
	return seen
}

func plainRowsNote(r *run) string {
	client, sender := r.plainClient(), senderNames[r.broker.Plain.Protocol]
	if client == "" {
		return r.noPlainClientNote()
	}
	note := fmt.Sprintf("Every N messages, %[1]s-redial opens a connection and %[1]s-%[2]s a %[2]s. %[1]s-held keeps both throughout. "+
		"None of them asks for confirmations.", client, sender)
	if sender == "" {
		note = fmt.Sprintf("%[1]s-redial dials and disconnects every N messages, and %[1]s-held keeps one connection throughout.", client)
	}
	switch d, ok := dropInOf[r.broker.Plain.Protocol]; {
	case d.everyProgram:
		note += fmt.Sprintf(" The %s rows are those programs with only their dial changed; the first of them redials.", d.name)
	case ok:
		note += fmt.Sprintf(" %s is the redialling program with only its dial changed.", d.name)
	}
	return note
}

// versus reports no difference if the ranges of the two cells' rates overlap.
func (c *sessionCell) versus(other *sessionCell) string {
	slowest, fastest := c.spread()
	otherSlowest, otherFastest := other.spread()
	if !tied(c.Rate(), other.Rate()) && slowest <= otherFastest && otherSlowest <= fastest {
		return "too unsteady to tell from " + other.level
	}
	return versus(c.Rate(), other.Rate()) + " " + other.level
}

func sessionsConclusion(client string, grid [][]*sessionCell) string {
	first := func(level string) *sessionCell {
		if i := slices.IndexFunc(grid, func(row []*sessionCell) bool { return row[0].level == level }); i >= 0 {
			return grid[i][0]
		}
		return nil
	}
	none, cached := grid[0][0], grid[len(factoryLevels)-1][0]
	var b strings.Builder
	fmt.Fprintf(&b, "With a new session for every message, level producer makes %s: %s", report.Rate(cached.Rate()), cached.versus(none))
	if held := first(client + "-held"); held != nil {
		fmt.Fprintf(&b, ", and %s", cached.versus(held))
	}
	b.WriteString(".")

	var steps []string
	for i := 1; i < len(factoryLevels); i++ {
		steps = append(steps, grid[i][0].level+" is "+grid[i][0].versus(grid[i-1][0]))
	}
	fmt.Fprintf(&b, " Step by step, %s.", report.List(steps))
	seen := observations(grid[0])
	m := fit(seen)
	fmt.Fprintf(&b, " Without caching, a session costs %s ms", report.Number(m.perSession*1e3, 2))
	if n := m.nearFullSpeed(); n <= longest(seen) {
		fmt.Fprintf(&b, " and must carry %s messages to reach 95%% of full speed", report.Number(n, 0))
	}
	b.WriteString(".")
	var gains []string
	for _, row := range grid {
		if c := row[0]; c.plain != "" {
			gains = append(gains, c.level+" is "+c.versus(first(c.plain)))
		}
	}
	if len(gains) > 0 {
		fmt.Fprintf(&b, " With the drop-in, %s.", report.List(gains))
	}
	return b.String()
}
