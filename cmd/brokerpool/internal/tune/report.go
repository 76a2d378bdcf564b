package tune

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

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
	for _, r := range slices.Concat(o.races, []*race{o.check}) {
		for _, e := range r.entrants {
			if !e.measured() {
				continue
			}
			row, rate := e.row(), e.rates().estimate()
			row["stage"], row["repeats"], row["verdict"] = string(r.stage), len(e.samples), o.verdict(r, e)
			row["msgs_per_sec"], row["p50_ms"], row["p99_ms"] = rate.mid, milliseconds(e.p50()), milliseconds(e.p99())
			if !math.IsInf(rate.high, 0) {
				row["msgs_per_sec_low"], row["msgs_per_sec_high"] = rate.low, rate.high
			}
			rep.Rows = append(rep.Rows, row)
		}
		if len(r.entrants) > 1 {
			rep.Charts = append(rep.Charts, o.chart(r))
		}
	}
	return rep
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// verdict compares e with its race's best, or in the check with the pick.
func (o *outcome) verdict(r *race, e *entrant) string {
	var words []string
	base := r.best
	switch {
	case r.stage == checkStage:
		base = r.find(o.last().pick.candidate)
		words = append(words, strings.TrimPrefix(o.role(e.candidate), "the "))
	case e == r.pick && r.pick == r.best:
		words = append(words, "picked", "fastest")
	case e == r.pick:
		words = append(words, "picked")
	case e == base:
		words = append(words, "fastest")
	}
	if base != nil && e != base {
		words = append(words, string(judge(e.against(base))))
	}
	if !o.meetsP99(e) {
		words = append(words, "over p99")
	}
	if o.starves(e) {
		words = append(words, "long waits")
	}
	return strings.Join(words, ", ")
}

var chartTitles = map[stage]string{
	connectionStage: "How many connections",
	sessionStage:    "How many sessions",
	levelStage:      "Which cache level",
	checkStage:      "The check, in a fresh run",
}

func (o *outcome) chart(r *race) report.Chart {
	c := report.Chart{Title: chartTitles[r.stage], Kind: report.Bar, Y: report.Axis{Label: "messages a second", Log: true}}
	for _, e := range r.entrants {
		if !e.measured() {
			continue
		}
		size := e.effective()
		label := fmt.Sprintf("%d × %s, %v: %s", size.connections, count(size.sessions, "session"), size.level, o.verdict(r, e))
		c.Add("rate", report.Point{Label: label, Y: e.rates().mean()})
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
