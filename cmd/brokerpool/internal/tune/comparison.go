package tune

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// A stage names a comparison by what it chooses.
type stage string

// These stages are in every search.
const (
	levelStage stage = "level"
	checkStage stage = "check"
)

const (
	minRounds   = 3
	maxRounds   = 30
	checkRounds = 12
)

// A comparison is the measurements of one stage.
type comparison[C candidate[C]] struct {
	step[C]
	measurements []*measurement[C] // from small to large
	// best is the fastest, and pick the smallest that ties with it. They are
	// nil if nothing was measured.
	best, pick *measurement[C]
}

func (comp *comparison[C]) find(c C) *measurement[C] {
	for _, m := range comp.measurements {
		if m.candidate == c && m.measured() {
			return m
		}
	}
	return nil
}

// measured leaves out the candidates that failed, or that there was no time for.
func (comp *comparison[C]) measured() []*measurement[C] {
	return slices.DeleteFunc(slices.Clone(comp.measurements), func(m *measurement[C]) bool { return !m.measured() })
}

// contested reports whether there was anything to compare. If not, the pick is no finding.
func (comp *comparison[C]) contested() bool { return len(comp.measured()) > 1 }

// compare measures the candidates in rounds. After the first, it begins no round that
// would end after due. The end of ctx cuts it short.
func (s *search[C]) compare(ctx context.Context, st step[C], cs []C, due time.Time) *comparison[C] {
	comp := &comparison[C]{step: st}
	for _, c := range slices.Compact(slices.SortedStableFunc(slices.Values(cs), C.compare)) {
		comp.measurements = append(comp.measurements, &measurement[C]{candidate: c})
	}
	rounds := maxRounds
	if st.stage == checkStage {
		rounds = checkRounds
	}
	running := slices.Clone(comp.measurements)
	slices.Reverse(running) // if time runs out, one that is too large is the safer answer
	for round := 1; round <= rounds && ctx.Err() == nil; round++ {
		began := time.Now()
		for _, m := range running {
			got, err := s.trial(ctx, st.stage, m.candidate)
			if ended(ctx) {
				break
			}
			if m.err = err; err == nil {
				m.add(got)
			}
		}
		perTrial := time.Since(began) / time.Duration(len(running))
		s.rank(comp)
		running = slices.DeleteFunc(running, func(m *measurement[C]) bool {
			return !m.measured() || st.stage != checkStage && s.clearlyBehind(m, comp.best)
		})
		if len(running) == 0 || len(running) == 1 && round >= minRounds ||
			time.Until(due) < perTrial*time.Duration(len(running)) {
			break
		}
		s.shuffle(len(running), func(i, j int) { running[i], running[j] = running[j], running[i] })
	}
	return comp
}

// ended is true from the moment of ctx's deadline, which a socket can notice
// before ctx does.
func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}

// clearlyBehind reports whether m's time is better spent on the others. It needs more
// evidence than judge does, since it is asked after every round.
func (s *search[C]) clearlyBehind(m, best *measurement[C]) bool {
	return len(m.rates) >= minRounds && s.acceptable(best) && m.ratios(best).mean() < 1-maxTieGap && m.against(best).high < 1-maxTieGap
}

// rank sets the comparison's best and pick.
func (s *search[C]) rank(comp *comparison[C]) {
	eligible := comp.measured()
	if len(eligible) == 0 {
		comp.best, comp.pick = nil, nil
		return
	}
	admitted := s.acceptable
	if !slices.ContainsFunc(eligible, admitted) {
		closest := slices.MinFunc(eligible, func(a, b *measurement[C]) int { return cmp.Compare(a.p99(), b.p99()) }).p99()
		admitted = func(m *measurement[C]) bool { return float64(m.p99()) <= (1+maxTieGap)*float64(closest) }
	}
	eligible = slices.DeleteFunc(eligible, func(m *measurement[C]) bool { return !admitted(m) })

	// Those that were not dropped come first, so that the best is judged on
	// the most rounds.
	byRounds := slices.SortedStableFunc(slices.Values(eligible), func(a, b *measurement[C]) int { return len(b.rates) - len(a.rates) })
	comp.best = byRounds[0]
	for _, m := range byRounds {
		if len(m.rates) >= len(byRounds[0].rates)-1 && m.ratios(comp.best).mean() > 1 {
			comp.best = m
		}
	}
	comp.pick = eligible[slices.IndexFunc(eligible, func(m *measurement[C]) bool {
		return m == comp.best || m.ratios(comp.best).mean() >= 1-maxTieGap && judge(m.against(comp.best)) == tie
	})]
}

func (s *search[C]) acceptable(m *measurement[C]) bool { return len(s.objections(m)) == 0 }

// versus judges m's rate by base's.
func (s *search[C]) versus(m, base *measurement[C]) verdict {
	if s.alike(m, base) {
		return same
	}
	return judge(m.against(base))
}
