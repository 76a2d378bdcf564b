package tune

import (
	"strings"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

var (
	stageColumn = []report.Column{{Key: "stage", Heading: "stage"}}
	rateColumns = []report.Column{
		{Key: "msgs_per_sec", Heading: "msg/s"},
		{Key: "msgs_per_sec_low", Heading: "low"},
		{Key: "msgs_per_sec_high", Heading: "high"},
	}
	verdictColumns = []report.Column{{Key: "repeats", Heading: "runs"}, {Key: "verdict", Heading: "verdict"}}
)

// rows returns one for each measurement.
func (s *search[C]) rows() (rows []report.Row) {
	for _, comp := range s.all() {
		for _, m := range comp.measured() {
			row, rate := m.candidate.row(), m.rates.estimate()
			row["stage"], row["repeats"], row["verdict"] = string(comp.stage), len(m.rates), s.verdict(comp, m)
			row["msgs_per_sec"], row["p50_ms"], row["p99_ms"] = rate.mid, report.Milliseconds(m.p50()), report.Milliseconds(m.p99())
			if rate.bounded() {
				row["msgs_per_sec_low"], row["msgs_per_sec_high"] = rate.low, rate.high
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// verdict compares m with its comparison's best, or in the check with the pick.
func (s *search[C]) verdict(comp *comparison[C], m *measurement[C]) string {
	var parts []string
	base := comp.best
	switch {
	case comp.stage == checkStage:
		base = comp.find(s.pick)
		parts = append(parts, s.roles[m.candidate])
	case !comp.contested():
		parts = append(parts, "not compared")
	case m == comp.pick && comp.pick == comp.best:
		parts = append(parts, "picked", "fastest")
	case m == comp.pick:
		parts = append(parts, "picked")
	case m == base:
		parts = append(parts, "fastest")
	}
	if base != nil && m != base {
		parts = append(parts, string(s.versus(m, base)))
	}
	return strings.Join(append(parts, s.objections(m)...), ", ")
}

// charts returns one for each stage that compared something. Each title starts with prefix.
func (s *search[C]) charts(prefix string) (charts []report.Chart) {
	for _, comp := range s.all() {
		if !comp.contested() {
			continue
		}
		c := report.Chart{Title: prefix + comp.title, Bars: true, Y: report.Axis{Label: "messages a second", Log: true}}
		for _, m := range comp.measured() {
			rate := m.rates.estimate()
			p := report.Point{Label: m.candidate.label() + ": " + s.verdict(comp, m), Y: rate.mid}
			if rate.bounded() {
				p.Low, p.High = rate.low, rate.high
				c.Y.Label = "messages a second, with 95% intervals; a line with no cap goes on"
			}
			c.Add("rate", p)
		}
		charts = append(charts, c)
	}
	return charts
}
