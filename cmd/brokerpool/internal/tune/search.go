package tune

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
)

// When each part is due, as a share of the budget. What one leaves over goes to
// the next, and the rest is for cleaning up.
const (
	warmUpDue      = 0.04
	connectionsDue = 0.33
	sessionsDue    = 0.61
	levelDue       = 0.76
	searchCut      = 0.82
	checkDue       = 0.95
	checkCut       = 0.97
)

// A search decides what to measure. It knows the broker only through measure.
type search struct {
	Options
	start   time.Time
	measure func(context.Context, candidate) (sample, error)
	shuffle func(n int, swap func(i, j int))

	trials int
	spent  time.Duration // on those trials
	shown  int           // steps of the progress bar
}

// An outcome is what a search found.
type outcome struct {
	Options
	comparisons []*comparison // the stages that measured something, without the check
	check       *comparison
	// pick is the recommendation. It is the last comparison's, unless the check
	// overruled that.
	pick        candidate
	overLimit   bool
	shortOfTime bool // candidates or rounds were left out for lack of time
}

func (o *outcome) last() *comparison { return o.comparisons[len(o.comparisons)-1] }

func (s *search) at(share float64) time.Time {
	return s.start.Add(time.Duration(share * float64(s.Budget)))
}

func (s *search) run(ctx context.Context) (*outcome, error) {
	s.Progress.Start(100)
	searching, cancel := context.WithDeadline(ctx, s.at(searchCut))
	defer cancel()
	out := &outcome{Options: s.Options}
	err := s.warmUp(searching)
	if err == nil {
		err = s.narrow(searching, out)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case len(out.comparisons) == 0 && ended(searching):
		return nil, fmt.Errorf("the broker is too slow, or has stopped answering: nothing could be compared in %v; raise --budget", s.Budget)
	case err != nil:
		return nil, err
	}

	checking, cancel := context.WithDeadline(ctx, s.at(checkCut))
	defer cancel()
	out.pick = out.last().pick.candidate
	out.check = s.compare(checking, checkStage, []candidate{out.pick, defaults, s.unpooled()}, s.at(checkDue))
	for _, m := range out.check.measurements {
		if m.candidate == out.pick && m.err != nil {
			return nil, fmt.Errorf("check %v: %w", m.candidate, m.err)
		}
	}
	out.overLimit = !s.meetsP99(out.last().pick)
	if out.defaultsWin() {
		out.pick, out.overLimit = defaults, false
	}
	return out, ctx.Err()
}

// warmUp lets the broker make the queues, and its JIT compiler warm up. It also shows what
// a trial costs, and whether the workload can run at all.
func (s *search) warmUp(ctx context.Context) error {
	for {
		if _, err := s.trial(ctx, "warm-up", s.connectionCandidates()[0]); err != nil {
			return err
		}
		if time.Until(s.at(warmUpDue)) < s.trialCost() {
			return nil
		}
	}
}

// narrow runs the stages before the check, each among variants of the pick before it.
func (s *search) narrow(ctx context.Context, out *outcome) error {
	var pick, best candidate
	for i, step := range []struct {
		stage    stage
		due      float64
		variants func(candidate) []candidate
	}{
		{connectionStage, connectionsDue, func(candidate) []candidate { return s.connectionCandidates() }},
		{sessionStage, sessionsDue, s.sessionCandidates},
		{levelStage, levelDue, s.levelCandidates},
	} {
		all := step.variants(pick)
		if i > 0 && len(all) < 2 {
			continue
		}
		affordable := int(time.Until(s.at(step.due)) / s.trialCost())
		if i > 0 && affordable < 2 {
			out.shortOfTime = true
			continue
		}
		cs := slices.Clone(thin(all, affordable/minRounds))
		out.shortOfTime = out.shortOfTime || len(cs) < len(all)
		if i > 0 {
			cs = append(cs, pick, best)
		}
		comp := s.compare(ctx, step.stage, cs, s.at(step.due))
		if ended(ctx) && (comp.best == nil || i > 0 && comp.find(best) == nil) {
			out.shortOfTime = true
			return nil
		}
		if comp.best == nil {
			return comp.measurements[0].err
		}
		out.shortOfTime = out.shortOfTime || len(comp.best.rates) < minRounds
		out.comparisons = append(out.comparisons, comp)
		pick, best = comp.pick.candidate, comp.best.candidate
	}
	return nil
}

// defaultsWin reports whether the check found the defaults measurably faster
// than the pick, and nothing that was given rules them out.
func (o *outcome) defaultsWin() bool {
	pick, std, g := o.check.find(o.last().pick.candidate), o.check.find(defaults), o.Given
	free := g.CacheLevel == cachelevel.Auto && g.MaxConnections == 0 && g.MaxSessionsPerConnection == 0
	return free && pick != nil && std != nil && o.acceptable(std) && judge(std.against(pick)) == faster
}

func (s *search) trial(ctx context.Context, st stage, c candidate) (sample, error) {
	for due := int(100 * time.Since(s.start).Seconds() / s.Budget.Seconds()); s.shown <= due; s.shown++ {
		s.Progress.Step("tuning: " + string(st))
	}
	began := time.Now()
	got, err := s.measure(ctx, c)
	s.trials, s.spent = s.trials+1, s.spent+time.Since(began)
	return got, err
}

func (s *search) trialCost() time.Duration { return max(s.spent/time.Duration(s.trials), 1) }
