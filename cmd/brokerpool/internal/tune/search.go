package tune

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A search decides what to measure, and holds what it found. It knows the broker only
// through measure. Its user calls narrow, and then verify.
type search[C candidate[C]] struct {
	space[C]
	*budget
	subject  string // for the progress bar
	defaults C
	measure  func(context.Context, C) (sample, error)

	costs []time.Duration // of the trials so far

	pick        C
	comparisons []*comparison[C] // the stages that measured something, without the check
	check       *comparison[C]
	roles       map[C]string // of the check's candidates
	shortOfTime bool         // candidates or rounds were left out for lack of time
}

// weight is the search's share of the time for stages.
func (s *search[C]) weight() (sum int) {
	for _, st := range s.steps() {
		sum += st.weight
	}
	return sum
}

// narrow warms up and runs the stages before the check, so as to be done when due.
func (s *search[C]) narrow(ctx context.Context, due time.Time) error {
	stages, cancel := context.WithDeadline(ctx, s.at(stagesCut))
	defer cancel()
	err := s.warmUp(stages, partWay(due, 1, 20))
	if err == nil {
		err = s.runSteps(stages, due)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && ended(stages):
		return s.tooSlow()
	}
	return err
}

// warmUp lets the broker make the queues, and its JIT compiler warm up. It also shows what
// a trial costs, and whether the workload can run at all.
func (s *search[C]) warmUp(ctx context.Context, due time.Time) error {
	for {
		if _, err := s.trial(ctx, "warm-up", s.start()); err != nil {
			return err
		}
		if time.Until(due) < s.trialCost() {
			return nil
		}
	}
}

// runSteps has each step choose among variants of the pick before it. A step with only one is skipped.
func (s *search[C]) runSteps(ctx context.Context, end time.Time) error {
	s.pick = s.start()
	best, weightLeft := s.pick, s.weight()
	for i, st := range s.steps() {
		due := partWay(end, st.weight, weightLeft)
		weightLeft -= st.weight
		all := st.variants(s.pick)
		if len(all) < 2 {
			continue
		}
		affordable := int(time.Until(due) / s.trialCost())
		if i > 0 && affordable < 2 {
			s.shortOfTime = true
			continue
		}
		cs := slices.Clone(thin(all, affordable/minRounds))
		s.shortOfTime = s.shortOfTime || len(cs) < len(all)
		if i > 0 {
			cs = append(cs, s.pick, best)
		}
		comp := s.compare(ctx, st, cs, due)
		switch {
		case i > 0 && ended(ctx) && comp.find(best) == nil:
			s.shortOfTime = true
			return nil
		case comp.best == nil:
			return cmp.Or(comp.measurements[0].err, s.tooSlow())
		}
		s.shortOfTime = s.shortOfTime || len(comp.best.rates) < minRounds
		s.comparisons = append(s.comparisons, comp)
		s.pick, best = comp.pick.candidate, comp.best.candidate
	}
	return nil
}

// verify runs the check: it measures the pick anew, beside the defaults and the others,
// which are given with their roles.
func (s *search[C]) verify(ctx context.Context, due time.Time, others map[C]string) error {
	s.roles = make(map[C]string)
	maps.Copy(s.roles, others)
	s.roles[s.defaults] = "defaults"
	s.roles[s.pick] = "pick"
	checking, cancel := context.WithDeadline(ctx, s.at(checkCut))
	defer cancel()
	s.check = s.compare(checking, step[C]{stage: checkStage, title: "The check, in a fresh run"}, slices.Collect(maps.Keys(s.roles)), due)
	for _, m := range s.check.measurements {
		if m.candidate == s.pick && m.err != nil {
			return fmt.Errorf("check %v: %w", m.candidate, m.err)
		}
	}
	if ctx.Err() == nil && s.picked() == nil {
		return s.tooSlow()
	}
	return ctx.Err()
}

// all returns the comparisons with the check.
func (s *search[C]) all() []*comparison[C] { return append(slices.Clone(s.comparisons), s.check) }

// picked returns the measurement that the pick rests on. That is the check's if no stage ran.
func (s *search[C]) picked() *measurement[C] {
	if n := len(s.comparisons); n > 0 {
		return s.comparisons[n-1].pick
	}
	return s.check.find(s.pick)
}

// gainsNothing reports whether the check found the defaults to be as good as the pick.
func (s *search[C]) gainsNothing() bool {
	pick, std := s.check.find(s.pick), s.check.find(s.defaults)
	if pick == nil || std == nil || !s.acceptable(std) {
		return false
	}
	// One bad trial does not outweigh the stages.
	v, ratio := s.versus(pick, std), pick.against(std)
	return v == same || v == tie || ratio.mid < 1 && ratio.bounded() || !s.acceptable(s.picked())
}

func (s *search[C]) trial(ctx context.Context, st stage, c C) (sample, error) {
	s.show(fmt.Sprintf("tuning %s: %s", s.subject, st))
	began := time.Now()
	got, err := s.measure(ctx, c)
	s.costs = append(s.costs, time.Since(began))
	return got, err
}

// trialCost leaves out the first trial once there are others, since that found the broker cold.
func (s *search[C]) trialCost() time.Duration {
	return max(median(s.costs[min(1, len(s.costs)-1):]), 1)
}
