package tune

import (
	"slices"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

// A candidate is a configuration that a search can try.
type candidate[C any] interface {
	comparable
	// String describes it for a sentence, and label for a chart.
	String() string
	label() string
	row() report.Row
	// compare puts first the one that wins a tie, which is the smaller.
	compare(C) int
}

// A space is the candidates for one workload, and what is known of them without a clock.
type space[C any] interface {
	// start is the candidate that warms the broker up, and that the first step varies.
	start() C
	steps() []step[C]
	// objections name what rules m out, however fast it is.
	objections(m *measurement[C]) []string
	// alike reports whether the two must work in the same way.
	alike(a, b *measurement[C]) bool
}

// A step is one stage of a search.
type step[C any] struct {
	stage  stage
	title  string // of its chart
	weight int    // its share of the time
	// variants returns the candidates, from small to large, given the pick so far.
	variants func(C) []C
	// choice words the number that the step chooses, such as "4 workers". It is nil
	// if the step chooses no number.
	choice func(C) string
}

// doublings returns least, most and the powers of two between them.
func doublings(least, most int) []int {
	steps := []int{least}
	for n := 1; n < most; n *= 2 {
		if n > least {
			steps = append(steps, n)
		}
	}
	return slices.Compact(append(steps, max(least, most)))
}

// thin keeps n of cs at even steps, the first and the last among them.
func thin[C any](cs []C, n int) []C {
	if n = max(n, 2); len(cs) <= n {
		return cs
	}
	kept := make([]C, n)
	for i := range kept {
		kept[i] = cs[i*(len(cs)-1)/(n-1)]
	}
	return kept
}
