package dlq

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/driver"
)

// A Result counts what a replay did with the messages that it read.
type Result struct {
	// Sent is those that were replayed, or in a dry run would be.
	Sent int
	// The others stay: Left could not be replayed, Skipped did not match the filter, and
	// Late failed after the replay began.
	Left, Skipped, Late int

	dryRun       bool
	acknowledged bool // the broker is known to have read each acknowledgement
	firstCause   error
	groups       []group // in order of first appearance
	counts       map[group]int
}

// A group is the messages of one origin that had the same outcome.
type group struct{ origin, outcome, why string }

// add counts l as sent, or as left because of err.
func (r *Result) add(l *letter, err error) {
	g := group{origin: start(l.origin(), maxText), outcome: "replayed"}
	switch {
	case errors.Is(err, driver.ErrOutcomeUnknown):
		g.outcome = "left, but may have arrived"
	case err != nil:
		g.outcome = "left"
	case r.dryRun:
		g.outcome = "would be replayed"
	}
	if err == nil {
		r.Sent++
	} else {
		r.Left, r.firstCause, g.why = r.Left+1, cmp.Or(r.firstCause, err), start(err.Error(), maxText)
	}
	if r.counts == nil {
		r.counts = make(map[group]int)
	}
	if r.counts[g]++; r.counts[g] == 1 {
		r.groups = append(r.groups, g)
	}
}

// Table has a row for each origin and outcome.
func (r *Result) Table() report.Table {
	t := report.Table{Columns: []report.Column{
		{Key: "origin", Heading: "origin"}, {Key: "messages", Heading: "messages"}, {Key: "outcome", Heading: "outcome"}, {Key: "why", Heading: "why"},
	}}
	for _, g := range r.groups {
		row := report.Row{"messages": r.counts[g], "outcome": g.outcome}
		if g.origin != "" {
			row["origin"] = g.origin
		}
		if g.why != "" {
			row["why"] = g.why
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

// String sums the result up in a sentence or two.
func (r *Result) String() string {
	s := "Replayed " + report.Count(r.Sent, "message") + "."
	if r.dryRun {
		s = "Dry run: would replay " + report.Count(r.Sent, "message") + "."
	}
	var stay []string
	for i, n := range []int{r.Left, r.Skipped, r.Late} {
		if why := [...]string{"could not be replayed", "did not match the filter", "failed after this began"}[i]; n > 0 {
			stay = append(stay, fmt.Sprintf("%s that %s", report.Number(float64(n), 0), why))
		}
	}
	if len(stay) > 0 {
		s += " Left " + report.List(stay) + "."
	}
	return s
}
