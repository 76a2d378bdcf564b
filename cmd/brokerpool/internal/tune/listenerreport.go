package tune

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

// exampleQueue stands for the user's own in the config to paste.
const exampleQueue = "/queue/YOURS"

var listenerColumns = []report.Column{
	{Key: "cache_level", Heading: "level"},
	{Key: "concurrency", Heading: "workers"},
	{Key: "batch_size", Heading: "batch"},
	{Key: "prefetch", Heading: "prefetch"},
}

func (l *listening) report() report.Report {
	o := l.options
	return report.Report{
		Scenario:   "tune",
		Title:      "The listener for your handler",
		Columns:    slices.Concat(stageColumn, listenerColumns, rateColumns, verdictColumns),
		Rows:       l.rows(),
		Tables:     []report.Table{{Key: "recommendation", Title: "Recommendation", Columns: listenerColumns, Rows: []report.Row{l.answer.row()}}},
		Conclusion: strings.Join(l.conclusion(), " "),
		Notes:      append(notes(l.search), l.notes()...),
		Snippet:    l.answer.source(exampleQueue),
		Settings: []report.Setting{
			{Key: "handler_time", Value: o.HandlerTime.String()},
			{Key: "batch_time", Value: fmt.Sprintf("%v for %d messages", o.callTime(fullBatch), fullBatch)},
			{Key: "max_workers", Value: strconv.Itoa(o.MaxWorkers)},
			{Key: "size", Value: report.Count(o.Size, "byte")},
			{Key: "guarantee", Value: o.Guarantee.String()},
			{Key: "budget", Value: o.Budget.String()},
		},
		Hardware: report.ThisMachine(),
		Charts:   l.charts(""),
	}
}

// conclusion says what tuning gains, what to use, and why.
func (l *listening) conclusion() (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	c := l.answer
	m, std := l.check.find(c), l.check.find(listenerDefaults)
	switch {
	case c == listenerDefaults && !slices.ContainsFunc(l.comparisons, (*comparison[listenerSize]).contested):
		say("Nothing could be compared with the defaults.")
	case c == listenerDefaults:
		say("Tuning gains nothing: keep the defaults.")
	case m == nil || std == nil:
		say("Use %v.", c)
	default:
		say("Use %v, for %s.", c, l.describe(m, std, "the default single worker"))
	}
	if c != listenerDefaults {
		sentences = append(sentences, l.reasons()...)
		if c.prefetch == 0 && c.level == cachelevel.Consumer && l.compared(prefetchStage) {
			say("The default prefetch is enough.")
		}
	}
	if stages := l.untried(); len(stages) > 0 {
		say("The budget left no time to compare choices of %s, so raise --budget before you rely on this.", report.List(stages))
	}
	if m == nil {
		return append(sentences, unchecked)
	}
	say("A fresh run handled %s.", report.Rate(m.rates.mean()))
	if c.batch > 1 {
		say("Pass both configs to consumer.NewBatch.")
	}
	return sentences
}

// notes says what the answer assumes, and where it is at a limit of the search.
func (l *listening) notes() []string {
	o, c := l.options, l.answer
	notes := []string{"A dash means no batches, or the default prefetch."}
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	switch {
	case c.workers == o.MaxWorkers:
		note("The search stopped at --max-workers %d. Set that to how many calls your handler can take at once.", o.MaxWorkers)
	case c.workers == o.mostWorkers(c.batch):
		note("The search stopped at %s, since more would need a larger backlog than it makes.", c.workersPhrase())
	}
	if c.workers > 1 && o.HandlerTime > 0 {
		note("The trials' handler only waits. One that computes gains nothing from more workers than cores.")
	}
	if c.workers > 1 {
		note("Several workers keep order only within a message group, or a key of OrderBy.")
	}
	if c.prefetch == 0 && c.level == cachelevel.Consumer && len(o.prefetchCandidates(c)) == 1 {
		note("No larger prefetch was tried, since the default already holds all that these workers or a trial can use.")
	}
	if o.BatchTime == 0 && o.HandlerTime > 0 {
		note("A batch was taken to cost --handler-time a message. If yours costs less, give --batch-time.")
	}
	return notes
}
