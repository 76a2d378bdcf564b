package tune

import (
	"fmt"
	"go/format"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/pool"
)

// conclusion says what to use and why.
func (o *outcome) conclusion() string {
	pick, best := o.last().pick, o.last().best
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	switch {
	case o.pick == defaults:
		say("Keep the defaults. The search picked %v, but the check did not bear that out.", pick.candidate)
		return strings.Join(append(sentences, o.checked()), " ")
	case o.overLimit:
		say("No configuration met the p99 limit of %v. The closest is %v, with %s.", o.P99, pick.candidate, brief(pick.p99()))
	case o.P99 > 0:
		say("Use %v, whose p99 of %s is within the limit of %v.", pick.candidate, brief(pick.p99()), o.P99)
	default:
		say("Use %v.", pick.candidate)
	}
	switch {
	case pick == best && o.P99 > 0:
		say("Nothing with such a p99 was faster.")
	case pick == best:
		say("Nothing was faster.")
	case best.connections != pick.connections || best.sessions != pick.sessions:
		say("It ties with the fastest, %v, and is smaller.", best.candidate)
	}
	for _, comp := range o.comparisons {
		if why := o.whyNotSmaller(comp); why != "" {
			say("%s", why)
		}
	}
	if tied := o.tiedLevels(); len(tied) > 1 {
		say("Levels %s tie.", report.List(tied))
	}
	return strings.Join(append(sentences, o.checked()), " ")
}

// whyNotSmaller explains why a comparison passed over the next size down.
func (o *outcome) whyNotSmaller(comp *comparison) string {
	i := slices.Index(comp.measurements, comp.pick)
	if comp.stage == levelStage || i == 0 || !comp.measurements[i-1].measured() {
		return ""
	}
	if final := o.last().pick; comp.pick.connections != final.connections || comp.stage == sessionStage && comp.pick.sessions != final.sessions {
		return "" // a later comparison overturned this one
	}
	m := comp.measurements[i-1]
	with := "With " + count(m.connections, "connection")
	if m.connections == comp.pick.connections {
		with = "With " + count(m.sessions, "session") + " on a connection"
	}
	ratio := m.against(comp.best)
	switch {
	case ratio.mid < 1 && judge(ratio) == slower:
		return fmt.Sprintf("%s it was %.0f%% slower.", with, 100*(1-ratio.mid))
	case ratio.mid < 1 && judge(ratio) == unclear:
		return fmt.Sprintf("%s it seemed %.0f%% slower, though that may be noise.", with, 100*(1-ratio.mid))
	case o.waitsTooLong(m):
		return with + " senders would wait for too much of AcquireTimeout."
	}
	return fmt.Sprintf("%s the p99 was %s.", with, brief(m.p99()))
}

func (o *outcome) tiedLevels() (names []string) {
	if comp := o.last(); comp.stage == levelStage {
		for _, c := range o.levelCandidates(comp.pick.candidate) {
			if m := comp.find(c); m != nil && judge(m.against(comp.best)) == tie {
				names = append(names, c.level.String())
			}
		}
	}
	return names
}

// checked describes what the check stage measured.
func (o *outcome) checked() string {
	pick := o.check.find(o.last().pick.candidate)
	if pick == nil {
		return "The budget left no time to check this in a fresh run."
	}
	var against []string
	for _, c := range []candidate{defaults, o.unpooled()} {
		if m := o.check.find(c); m != nil && m != pick {
			against = append(against, describeRatio(pick.against(m), o.role(c)))
		}
	}
	s := fmt.Sprintf("In a fresh run it sent %s with a p99 of %s", report.Rate(pick.rates.mean()), brief(pick.p99()))
	if !o.meetsP99(pick) {
		s += ", which is above the limit"
	}
	if len(against) > 0 {
		s += ": " + strings.Join(against, ", and ")
	}
	return s + "."
}

func (o *outcome) role(c candidate) string {
	switch c {
	case o.last().pick.candidate:
		return "the pick"
	case defaults:
		return "the defaults"
	}
	return "no pooling"
}

func describeRatio(ratio estimate, other string) string {
	switch judge(ratio) {
	case tie:
		return "a tie with " + other
	case unclear:
		return fmt.Sprintf("%s the rate of %s, though that may be noise", times(ratio.mid), other)
	}
	return fmt.Sprintf("%s the rate of %s (%s to %s)", times(ratio.mid), other, times(ratio.low), times(ratio.high))
}

func times(ratio float64) string {
	switch {
	case ratio >= 100:
		return report.Number(ratio, 0) + "x"
	case ratio >= 2:
		return report.Number(ratio, 1) + "x"
	}
	return report.Number(ratio, 2) + "x"
}

// brief writes d with three significant digits.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

// notes lists what the reader should know before trusting the conclusion.
func (o *outcome) notes() []string {
	notes := []string{fmt.Sprintf("Intervals have 95%% confidence. A tie is a gap under %.0f%%, or one under %.0f%% that may be noise.", 100*negligibleGap, 100*maxTieGap)}
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if o.shortOfTime {
		note("The budget was short for this broker, so candidates or repeats were left out. Raise --budget for a surer answer.")
	}
	pick := o.last().pick
	if o.pick != defaults && pick.level != cachelevel.None {
		if pick.connections >= o.mostConnections() && pick.connections < o.usefulConnections() {
			note("The search stopped at %s. Raise max-connections to try more.", count(pick.connections, "connection"))
		}
		if wait := o.sessionWait(pick); wait > 0 {
			if pick.sessions == o.Given.MaxSessionsPerConnection {
				note("The search stopped at %s on a connection. Raise max-sessions-per-connection to try more.", count(pick.sessions, "session"))
			}
			note("%s share %s, so each waits about %s for its turn.", count(o.Senders, "sender"), count(pick.capacity(), "session"), brief(time.Duration(min(wait, 1e9)*1e9)))
		}
	}
	if o.Template {
		note("A Template sends to each destination on one connection and borrows no session, so sessions were not searched.")
	}
	for _, comp := range slices.Concat(o.comparisons, []*comparison{o.check}) {
		for _, m := range comp.measurements {
			if m.err != nil {
				note("A trial of %v failed, which ruled it out: %v", m.candidate, m.err)
			}
		}
	}
	return notes
}

// literal returns cfg as Go source. It goes by the type, so that a new field
// cannot be forgotten.
func literal(cfg pool.Config) string {
	var b strings.Builder
	for field, v := range reflect.ValueOf(cfg).Fields() {
		if v.IsZero() {
			continue
		}
		switch v := v.Interface().(type) {
		case cachelevel.Level:
			fmt.Fprintf(&b, "\n%s: cachelevel.%s%s,", field.Name, strings.ToUpper(string(v[:1])), string(v[1:]))
		case int:
			fmt.Fprintf(&b, "\n%s: %d,", field.Name, v)
		case time.Duration:
			fmt.Fprintf(&b, "\n%s: %s,", field.Name, durationSource(v))
		}
	}
	if b.Len() == 0 {
		return "pool.Config{}"
	}
	source := "pool.Config{" + b.String() + "\n}"
	if aligned, err := format.Source([]byte(source)); err == nil {
		return string(aligned)
	}
	return source
}

func durationSource(d time.Duration) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{
		{time.Hour, "Hour"}, {time.Minute, "Minute"}, {time.Second, "Second"},
		{time.Millisecond, "Millisecond"}, {time.Microsecond, "Microsecond"},
	} {
		if d%unit.size == 0 {
			return fmt.Sprintf("%d * time.%s", d/unit.size, unit.name)
		}
	}
	return strconv.FormatInt(int64(d), 10)
}
