package tune

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

var (
	sizeColumns = []report.Column{
		{Key: "cache_level", Heading: "level"},
		{Key: "max_connections", Heading: "conns"},
		{Key: "max_sessions_per_connection", Heading: "sessions"},
	}
	// The usage comes last, since programs may read CSV by position.
	sendingColumns = slices.Concat(stageColumn, sizeColumns, rateColumns, []report.Column{
		{Key: "p50_ms", Heading: "p50 ms", Decimals: 2},
		{Key: "p99_ms", Heading: "p99 ms", Decimals: 2},
	}, verdictColumns, []report.Column{{Key: "usage"}})
	answerColumns = slices.Concat([]report.Column{{Key: "usage", Heading: "usage"}}, sizeColumns, []report.Column{
		{Key: "is_defaults", Heading: "defaults"},
		{Key: "gain", Heading: "gain", Decimals: 2},
		{Key: "gain_low", Heading: "low", Decimals: 2},
		{Key: "gain_high", Heading: "high", Decimals: 2},
	})
)

func (o *sending) report() report.Report {
	rep := report.Report{
		Scenario: "tune",
		Title:    "The pool for your senders",
		Columns:  sendingColumns,
		Split:    &report.Split{Key: "usage", Titles: make(map[any]string)},
		Snippet:  literal(o.recommended.config(o.Given)),
		Settings: o.settings(),
		Hardware: report.ThisMachine(),
	}
	answers := report.Table{Key: "answers", Title: "What tuning gains, as a multiple of the defaults' rate", Columns: answerColumns}
	var searches []*search[poolSize]
	var sentences, limits []string
	for _, s := range o.searches {
		usage, with := string(s.way.Usage), "With "+s.subject
		for _, row := range s.rows() {
			row["usage"] = usage
			rep.Rows = append(rep.Rows, row)
		}
		rep.Split.Titles[usage] = with
		rep.Charts = append(rep.Charts, s.charts(with+": ")...)
		answers.Rows = append(answers.Rows, s.answerRow())
		searches, sentences, limits = append(searches, s.search), append(sentences, s.conclusion()...), append(limits, s.notes()...)
	}
	rep.Tables = []report.Table{answers, {Key: "recommendation", Title: "Recommendation", Columns: sizeColumns, Rows: []report.Row{o.recommended.row()}}}
	rep.Conclusion = strings.Join(append(sentences, o.forBoth()...), " ")
	rep.Notes = append(notes(searches...), limits...)
	return rep
}

func (s *poolSearch) answerRow() report.Row {
	row := s.answer.row()
	row["usage"], row["is_defaults"] = string(s.way.Usage), s.answer == defaults
	switch m, std := s.check.find(s.answer), s.check.find(defaults); {
	case m == nil || std == nil:
	case s.alike(m, std):
		row["gain"] = 1.0
	default:
		gain := m.against(std)
		if row["gain"] = gain.mid; gain.bounded() {
			row["gain_low"], row["gain_high"] = gain.low, gain.high
		}
	}
	return row
}

// conclusion says what tuning gains for one usage, what to use, and why.
func (s *poolSearch) conclusion() (sentences []string) {
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	m, std, limit := s.check.find(s.answer), s.check.find(defaults), s.way.P99
	switch {
	case s.answer == defaults:
		say("With %s, tuning gains nothing: keep the defaults.", s.subject)
	case s.overLimit():
		say("With %s, no configuration met the p99 limit of %v. The closest is %v, with %s.", s.subject, limit, s.pick, brief(s.picked().p99()))
	case m == nil || std == nil:
		say("With %s, use %v.", s.subject, s.pick)
	case s.gainsNothing():
		say("With %s, tuning gains nothing over the defaults. Within the given settings, use %v, for %s.", s.subject, s.pick, s.describe(m, std, "the defaults"))
	case s.versus(m, std) == unclear && s.acceptable(std):
		say("With %s, tuning showed no sure gain: %v had %s. A larger --budget would tell.", s.subject, s.pick, s.describe(m, std, "the defaults"))
	default:
		say("With %s, use %v, for %s.", s.subject, s.pick, s.describe(m, std, "the defaults"))
	}
	if s.answer != defaults {
		if limit > 0 && !s.overLimit() {
			say("Its p99 of %s is within the limit of %v.", brief(s.picked().p99()), limit)
		}
		if std != nil && !s.acceptable(std) && !s.overLimit() {
			say("The defaults are ruled out: %s.", report.List(s.objections(std)))
		}
		sentences = append(sentences, s.reasons()...)
	}
	if m == nil {
		return append(sentences, unchecked)
	}
	fresh := fmt.Sprintf("A fresh run sent %s with a p99 of %s", report.Rate(m.rates.mean()), brief(m.p99()))
	if !s.way.meetsP99(m) {
		fresh += ", which is above the limit"
	}
	if unpooled := s.check.find(s.way.unpooled()); unpooled != nil && unpooled != m {
		fresh += ": " + s.describe(m, unpooled, "no pooling")
	}
	return append(sentences, fresh+".")
}

// forBoth says how the one recommendation suits the two usages, if they have different answers.
func (o *sending) forBoth() []string {
	if !slices.ContainsFunc(o.searches, func(s *poolSearch) bool { return s.answer != o.recommended }) {
		return nil
	}
	if o.leastShare(o.recommended) == 1 {
		return []string{"The settings below are as fast for both."}
	}
	sentences := []string{"No one pool was found to be best for both, so say how you send with --template or --loans."}
	for _, s := range o.searches {
		switch m, answer := s.checked(o.recommended), s.checked(s.answer); {
		case s.share(o.recommended) == 1:
		case m == nil || answer == nil:
			sentences = append(sentences, fmt.Sprintf("The settings below were not measured with %s.", s.subject))
		case !s.acceptable(m):
			sentences = append(sentences, fmt.Sprintf("With %s, the settings below are ruled out: %s.", s.subject, report.List(s.objections(m))))
		default:
			sentences = append(sentences, fmt.Sprintf("With %s, the settings below give %s.", s.subject, s.describe(m, answer, "its own answer")))
		}
	}
	return sentences
}

// notes says where the answer is at a limit of the search, and what was not searched.
func (s *poolSearch) notes() (notes []string) {
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	w, pick := s.way, s.pick
	switch {
	case len(s.comparisons) == 0 && !s.shortOfTime:
		note("With %s, the workload and the given settings leave only one pool, so nothing was searched.", s.subject)
	case w.template() && w.usefulConnections() == 1:
		note("A Template sends to one destination on one connection, so only its cache level was searched.")
	}
	if s.answer == defaults || pick.level == cachelevel.None {
		return notes
	}
	if pick.connections >= w.mostConnections() && pick.connections < w.usefulConnections() {
		note("With %s, the search stopped at %s. Raise max-connections to try more.", s.subject, report.Count(pick.connections, "connection"))
	}
	if wait := w.sessionWait(s.picked()); wait > 0 {
		if pick.sessions == w.Given.MaxSessionsPerConnection {
			note("The search stopped at %s on a connection. Raise max-sessions-per-connection to try more.", report.Count(pick.sessions, "session"))
		}
		note("%s share %s, so each waits about %s for its turn.", report.Count(w.Senders, "sender"), report.Count(pick.capacity(), "session"), brief(time.Duration(min(wait, 1e9)*1e9)))
	}
	return notes
}

func (o *sending) settings() []report.Setting {
	perSession := strconv.Itoa(o.PerSession)
	if o.Usage == Template {
		perSession = "sent through a Template"
	}
	s := []report.Setting{
		{Key: "senders", Value: strconv.Itoa(o.Senders)},
		{Key: "size", Value: report.Count(o.Size, "byte")},
		{Key: "guarantee", Value: o.Guarantee.String()},
		{Key: "usage", Value: cmp.Or(string(o.Usage), "template and loans")},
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
