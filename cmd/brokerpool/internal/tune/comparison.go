package tune

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// A stage names a comparison by what it chooses.
type stage string

const (
	connectionStage stage = "connections"
	sessionStage    stage = "sessions"
	levelStage      stage = "level"
	checkStage      stage = "check"
)

const (
	minRounds   = 3
	maxRounds   = 30
	checkRounds = 12
)

// A comparison is the measurements of one stage.
type comparison struct {
	stage        stage
	measurements []*measurement // from small to large
	// best is the fastest, and pick the smallest that ties with it. They are
	// nil if nothing was measured.
	best, pick *measurement
}

func (comp *comparison) find(c candidate) *measurement {
	for _, m := range comp.measurements {
		if m.candidate == c && m.measured() {
			return m
		}
	}
	return nil
}

// compare measures the candidates in rounds. After the first, it begins no round that
// would end after due. The end of ctx cuts it short.
func (s *search) compare(ctx context.Context, st stage, cs []candidate, due time.Time) *comparison {
	comp := &comparison{stage: st}
	for _, c := range slices.Compact(slices.SortedStableFunc(slices.Values(cs), bySize)) {
		comp.measurements = append(comp.measurements, &measurement{candidate: c})
	}
	rounds := maxRounds
	if st == checkStage {
		rounds = checkRounds
	}
	running := slices.Clone(comp.measurements)
	slices.Reverse(running) // if time runs out, a pool that is too large is the safer answer
	for round := 1; round <= rounds && ctx.Err() == nil; round++ {
		began := time.Now()
		for _, m := range running {
			got, err := s.trial(ctx, st, m.candidate)
			if ended(ctx) {
				break
			}
			if m.err = err; err == nil {
				m.add(got)
			}
		}
		perTrial := time.Since(began) / time.Duration(len(running))
		s.rank(comp)
		running = slices.DeleteFunc(running, func(m *measurement) bool {
			return !m.measured() || st != checkStage && s.clearlyBehind(m, comp.best)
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
func (s *search) clearlyBehind(m, best *measurement) bool {
	return len(m.rates) >= minRounds && s.acceptable(best) && m.ratios(best).mean() < 1-maxTieGap && m.against(best).high < 1-maxTieGap
}

// rank sets the comparison's best and pick.
func (s *search) rank(comp *comparison) {
	eligible := slices.DeleteFunc(slices.Clone(comp.measurements), func(m *measurement) bool { return !m.measured() })
	if len(eligible) == 0 {
		comp.best, comp.pick = nil, nil
		return
	}
	admitted := s.acceptable
	if !slices.ContainsFunc(eligible, admitted) {
		closest := slices.MinFunc(eligible, func(a, b *measurement) int { return cmp.Compare(a.p99(), b.p99()) }).p99()
		admitted = func(m *measurement) bool { return float64(m.p99()) <= (1+maxTieGap)*float64(closest) }
	}
	eligible = slices.DeleteFunc(eligible, func(m *measurement) bool { return !admitted(m) })

	// Those that were not dropped come first, so that the best is judged on
	// the most rounds.
	byRounds := slices.SortedStableFunc(slices.Values(eligible), func(a, b *measurement) int { return len(b.rates) - len(a.rates) })
	comp.best = byRounds[0]
	for _, m := range byRounds {
		if len(m.rates) >= len(byRounds[0].rates)-1 && m.ratios(comp.best).mean() > 1 {
			comp.best = m
		}
	}
	comp.pick = eligible[slices.IndexFunc(eligible, func(m *measurement) bool {
		return m == comp.best || m.ratios(comp.best).mean() >= 1-maxTieGap && judge(m.against(comp.best)) == tie
	})]
}

func (o Options) acceptable(m *measurement) bool { return o.meetsP99(m) && !o.waitsTooLong(m) }

func (o Options) meetsP99(m *measurement) bool { return o.P99 == 0 || m.p99() <= o.P99 }

// sessionWait estimates a sender's wait for a session: the time that the senders
// ahead of it need for their loans.
func (o Options) sessionWait(m *measurement) (seconds float64) {
	if o.Template {
		return 0
	}
	return float64(max(o.Senders-m.capacity(), 0)) * float64(o.PerSession) / m.rates.mean()
}

// waitsTooLong reports whether that wait comes near AcquireTimeout. A trial is too
// short to show it.
func (o Options) waitsTooLong(m *measurement) bool {
	limit := engine.Config(o.Given).WithDefaults().AcquireTimeout
	return limit > 0 && o.sessionWait(m) > limit.Seconds()/2
}
