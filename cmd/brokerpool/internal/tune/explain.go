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
	var says []string
	say := func(format string, args ...any) { says = append(says, fmt.Sprintf(format, args...)) }
	switch {
	case o.pick == defaults:
		say("Keep the defaults. The search picked %v, but the check did not bear that out.", pick.candidate)
		return strings.Join(append(says, o.checked()), " ")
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
	for _, r := range o.races {
		if why := o.whyNotSmaller(r); why != "" {
			say("%s", why)
		}
	}
	if tied := o.tiedLevels(); len(tied) > 1 {
		say("Levels %s and %s tie.", strings.Join(tied[:len(tied)-1], ", "), tied[len(tied)-1])
	}
	return strings.Join(append(says, o.checked()), " ")
}

// whyNotSmaller explains why a race passed over the next size down.
func (o *outcome) whyNotSmaller(r *race) string {
	i := slices.Index(r.entrants, r.pick)
	if r.stage == levelStage || i == 0 || !r.entrants[i-1].measured() {
		return ""
	}
	if final := o.last().pick; r.pick.connections != final.connections || r.stage == sessionStage && r.pick.sessions != final.sessions {
		return "" // a later race overturned this one
	}
	e := r.entrants[i-1]
	with := "With " + count(e.connections, "connection")
	if e.connections == r.pick.connections {
		with = "With " + count(e.sessions, "session") + " on a connection"
	}
	ratio := e.against(r.best)
	switch {
	case ratio.mid < 1 && judge(ratio) == slower:
		return fmt.Sprintf("%s it was %.0f%% slower.", with, 100*(1-ratio.mid))
	case ratio.mid < 1 && judge(ratio) == unclear:
		return fmt.Sprintf("%s it seemed %.0f%% slower, though that may be noise.", with, 100*(1-ratio.mid))
	case o.starves(e):
		return with + " senders would wait for too much of AcquireTimeout."
	}
	return fmt.Sprintf("%s the p99 was %s.", with, brief(e.p99()))
}

func (o *outcome) tiedLevels() (names []string) {
	if r := o.last(); r.stage == levelStage {
		for _, c := range o.levelCandidates(r.pick.candidate) {
			if e := r.find(c); e != nil && judge(e.against(r.best)) == tie {
				names = append(names, c.level.String())
			}
		}
	}
	return names
}

// checked reports the fresh run.
func (o *outcome) checked() string {
	pick := o.check.find(o.last().pick.candidate)
	if pick == nil {
		return "The budget left no time to check this in a fresh run."
	}
	var against []string
	for _, c := range []candidate{defaults, o.unpooled()} {
		if e := o.check.find(c); e != nil && e != pick {
			against = append(against, comparison(pick.against(e), o.role(c)))
		}
	}
	s := fmt.Sprintf("In a fresh run it sent %s msg/s with a p99 of %s", rateText(pick.rates().mean()), brief(pick.p99()))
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

func comparison(ratio estimate, other string) string {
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

func rateText(rate float64) string {
	if rate < 10 {
		return report.Number(rate, 1)
	}
	return report.Number(rate, 0)
}

// brief writes d in three digits.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d >= 1000*unit {
		unit *= 10
	}
	return d.Round(unit).String()
}

// notes lists what the reader should know before trusting the conclusion.
func (o *outcome) notes() []string {
	notes := []string{fmt.Sprintf("Intervals have 95%% confidence. A tie is a gap under %.0f%%, or one under %.0f%% that may be noise.", 100*negligible, 100*suspect)}
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if o.hurried {
		note("The budget was short for this broker, so candidates or repeats were left out. Raise --budget for a surer answer.")
	}
	pick := o.last().pick
	if o.pick != defaults && pick.level != cachelevel.None {
		if pick.connections >= o.mostConnections() && pick.connections < o.usefulConnections() {
			note("The search stopped at %s. Raise max-connections to try more.", count(pick.connections, "connection"))
		}
		if wait := o.turn(pick); wait > 0 {
			if pick.sessions == o.Given.MaxSessionsPerConnection {
				note("The search stopped at %s on a connection. Raise max-sessions-per-connection to try more.", count(pick.sessions, "session"))
			}
			note("%s share %s, so each waits about %s for its turn.", count(o.Senders, "sender"), count(pick.capacity(), "session"), brief(time.Duration(min(wait, 1e9)*1e9)))
		}
	}
	if o.Template {
		note("A Template sends to each destination on one connection and borrows no session, so sessions were not searched.")
	}
	for _, r := range slices.Concat(o.races, []*race{o.check}) {
		for _, e := range r.entrants {
			if e.err != nil {
				note("A trial of %v failed, which ruled it out: %v", e.candidate, e.err)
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
