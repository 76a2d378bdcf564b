package tune

import (
	"fmt"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

// reasons are sentences on why the search ended at its pick. They say nothing of
// a stage that had only one candidate.
func (s *search[C]) reasons() (sentences []string) {
	for _, comp := range s.comparisons {
		if why := s.whyNotSmaller(comp); why != "" {
			sentences = append(sentences, why)
		}
	}
	return sentences
}

// untried returns the stages that had a choice to make, and no time to compare for it.
func (s *search[C]) untried() (stages []string) {
	for _, st := range s.steps() {
		if s.shortOfTime && len(st.variants(s.pick)) > 1 && !s.compared(st.stage) {
			stages = append(stages, string(st.stage))
		}
	}
	return stages
}

func (s *search[C]) compared(st stage) bool {
	return slices.ContainsFunc(s.comparisons, func(comp *comparison[C]) bool { return comp.stage == st && comp.contested() })
}

// whyNotSmaller explains why a comparison passed over the next size down.
func (s *search[C]) whyNotSmaller(comp *comparison[C]) string {
	i := slices.Index(comp.measurements, comp.pick)
	if comp.choice == nil || i == 0 || !comp.measurements[i-1].measured() {
		return ""
	}
	m, chosen := comp.measurements[i-1], comp.choice(comp.pick.candidate)
	if chosen != comp.choice(s.pick) || chosen == comp.choice(m.candidate) {
		return "" // a later comparison overturned this one, or m differs in something else
	}
	with, ratio := "With "+comp.choice(m.candidate), m.against(comp.best)
	switch {
	case ratio.mid < 1 && judge(ratio) == slower:
		return fmt.Sprintf("%s it was %.0f%% slower.", with, 100*(1-ratio.mid))
	case ratio.mid < 1 && judge(ratio) == unclear:
		return fmt.Sprintf("%s it seemed %.0f%% slower, though that may be noise.", with, 100*(1-ratio.mid))
	case slices.Contains(s.objections(m), longWaits):
		return with + " senders would wait for too much of AcquireTimeout."
	case slices.Contains(s.objections(m), overP99):
		return fmt.Sprintf("%s the p99 was %s.", with, brief(m.p99()))
	}
	return ""
}

// describe says how m did beside base, which is called other.
func (s *search[C]) describe(m, base *measurement[C], other string) string {
	ratio := m.against(base)
	switch s.versus(m, base) {
	case same:
		return "the same rate as " + other
	case tie:
		return "about the rate of " + other
	case unclear:
		return fmt.Sprintf("%s the rate of %s, though that may be noise", times(ratio.mid), other)
	default:
		return fmt.Sprintf("%s the rate of %s (%s to %s)", times(ratio.mid), other, times(ratio.low), times(ratio.high))
	}
}

// notes lists what the reader should know before trusting any of the searches.
func notes[C candidate[C]](searches ...*search[C]) []string {
	notes := []string{fmt.Sprintf("Intervals have 95%% confidence. A tie is a gap under %.0f%%, or one under %.0f%% that may be noise.", 100*negligibleGap, 100*maxTieGap)}
	if slices.ContainsFunc(searches, func(s *search[C]) bool { return s.shortOfTime }) {
		notes = append(notes, "The budget was short, so candidates or repeats were left out. Raise --budget for a surer answer.")
	}
	for _, s := range searches {
		for _, comp := range s.all() {
			for _, m := range comp.measurements {
				if m.err != nil {
					notes = append(notes, fmt.Sprintf("A trial of %v failed, which ruled it out: %v", m.candidate, m.err))
				}
			}
		}
	}
	return notes
}

const unchecked = "The budget left no time to check this in a fresh run."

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
