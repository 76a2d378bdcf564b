package tune

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

var (
	sizeColumns = []report.Column{
		{Key: "cache_level", Heading: "level"},
		{Key: "max_connections", Heading: "conns"},
		{Key: "max_sessions_per_connection", Heading: "sessions"},
	}
	columns = slices.Concat([]report.Column{{Key: "stage", Heading: "stage"}}, sizeColumns, []report.Column{
		{Key: "msgs_per_sec", Heading: "msg/s"},
		{Key: "msgs_per_sec_low", Heading: "low"},
		{Key: "msgs_per_sec_high", Heading: "high"},
		{Key: "p50_ms", Heading: "p50 ms", Decimals: 2},
		{Key: "p99_ms", Heading: "p99 ms", Decimals: 2},
		{Key: "repeats", Heading: "runs"},
		{Key: "verdict", Heading: "verdict"},
	})
)

func (c candidate) row() report.Row {
	c = c.effective()
	return report.Row{"cache_level": c.level.String(), "max_connections": c.connections, "max_sessions_per_connection": c.sessions}
}

func (o *outcome) report() report.Report {
	rep := report.Report{
		Scenario:   "tune",
		Title:      "The smallest pool that is as fast as any",
		Columns:    columns,
		Tables:     []report.Table{{Key: "recommendation", Title: "Recommendation", Columns: sizeColumns, Rows: []report.Row{o.pick.row()}}},
		Conclusion: o.conclusion(),
		Notes:      o.notes(),
		Snippet:    literal(o.pick.config(o.Given)),
		Settings:   o.settings(),
		Hardware:   report.ThisMachine(),
	}
	for _, comp := range slices.Concat(o.comparisons, []*comparison{o.check}) {
		for _, m := range comp.measurements {
			if !m.measured() {
				continue
			}
			row, rate := m.row(), m.rates.estimate()
			row["stage"], row["repeats"], row["verdict"] = string(comp.stage), len(m.rates), o.verdict(comp, m)
			row["msgs_per_sec"], row["p50_ms"], row["p99_ms"] = rate.mid, report.Milliseconds(m.p50()), report.Milliseconds(m.p99())
			if !math.IsInf(rate.high, 0) {
				row["msgs_per_sec_low"], row["msgs_per_sec_high"] = rate.low, rate.high
			}
			rep.Rows = append(rep.Rows, row)
		}
		if len(comp.measurements) > 1 {
			rep.Charts = append(rep.Charts, o.chart(comp))
		}
	}
	return rep
}

// verdict compares m with its comparison's best, or in the check with the pick.
func (o *outcome) verdict(comp *comparison, m *measurement) string {
	var parts []string
	base := comp.best
	switch {
	case comp.stage == checkStage:
		base = comp.find(o.last().pick.candidate)
		parts = append(parts, strings.TrimPrefix(o.role(m.candidate), "the "))
	case m == comp.pick && comp.pick == comp.best:
		parts = append(parts, "picked", "fastest")
	case m == comp.pick:
		parts = append(parts, "picked")
	case m == base:
		parts = append(parts, "fastest")
	}
	if base != nil && m != base {
		parts = append(parts, string(judge(m.against(base))))
	}
	if !o.meetsP99(m) {
		parts = append(parts, "over p99")
	}
	if o.waitsTooLong(m) {
		parts = append(parts, "long waits")
	}
	return strings.Join(parts, ", ")
}

var chartTitles = map[stage]string{
	connectionStage: "How many connections",
	sessionStage:    "How many sessions",
	levelStage:      "Which cache level",
	checkStage:      "The check, in a fresh run",
}

func (o *outcome) chart(comp *comparison) report.Chart {
	c := report.Chart{Title: chartTitles[comp.stage], Bars: true, Y: report.Axis{Label: "messages a second", Log: true}}
	for _, m := range comp.measurements {
		if !m.measured() {
			continue
		}
		size := m.effective()
		label := fmt.Sprintf("%d × %s, %v: %s", size.connections, count(size.sessions, "session"), size.level, o.verdict(comp, m))
		c.Add("rate", report.Point{Label: label, Y: m.rates.mean()})
	}
	return c
}

func (o *outcome) settings() []report.Setting {
	perSession := strconv.Itoa(o.PerSession)
	if o.Template {
		perSession = "sent through a Template"
	}
	s := []report.Setting{
		{Key: "senders", Value: strconv.Itoa(o.Senders)},
		{Key: "size", Value: count(o.Size, "byte")},
		{Key: "guarantee", Value: o.Guarantee.String()},
		{Key: "messages_per_session", Value: perSession},
		{Key: "destinations", Value: strconv.Itoa(o.Destinations)},
		{Key: "budget", Value: o.Budget.String()},
	}
	if o.P99 > 0 {
		s = append(s, report.Setting{Key: "p99_limit", Value: o.P99.String()})
	}
	if given := strings.Fields(o.Given.String())[1:]; len(given) > 0 { // without the version
		s = append(s, report.Setting{Key: "given", Value: strings.Join(given, " ")})
	}
	return s
}
