package tune

import (
	"cmp"
	"context"
	"slices"

	"github.com/brokerpool/brokerpool/cachelevel"
)

// A poolSearch is the search for one way of sending.
type poolSearch struct {
	*search[poolSize]
	way way
	// answer is the pick, or the defaults once the check has found them as good.
	answer poolSize
}

// A sending is the outcome of the searches for a pool.
type sending struct {
	Options
	searches    []*poolSearch // the Template's first
	recommended poolSize
	overLimit   bool
}

func (o Options) usages() []Usage {
	if o.Usage == "" {
		return []Usage{Template, Loans}
	}
	return []Usage{o.Usage}
}

// allowsDefaults reports whether nothing that was given rules the defaults out.
func (o Options) allowsDefaults() bool {
	return o.Given.CacheLevel == cachelevel.Auto && o.Given.MaxConnections == 0 && o.Given.MaxSessionsPerConnection == 0
}

// search runs the stages for each usage, and then the checks, so that each can
// include the other's answer.
func (o Options) search(ctx context.Context, b *budget, measure func(context.Context, Usage, poolSize) (sample, error)) (*sending, error) {
	out := &sending{Options: o}
	weightLeft := 0
	for _, u := range o.usages() {
		w := way{o}
		w.Usage = u
		s := &poolSearch{way: w, search: &search[poolSize]{
			space: w, budget: b, subject: u.phrase(), defaults: defaults,
			measure: func(ctx context.Context, c poolSize) (sample, error) { return measure(ctx, u, c) },
		}}
		out.searches, weightLeft = append(out.searches, s), weightLeft+s.weight()
	}
	for _, s := range out.searches {
		if err := s.narrow(ctx, partWay(b.at(stagesDue), s.weight(), weightLeft)); err != nil {
			return nil, err
		}
		s.answer, weightLeft = s.pick, weightLeft-s.weight()
	}
	for i, s := range out.searches {
		if err := s.verify(ctx, partWay(b.at(checkDue), 1, len(out.searches)-i), out.rivals(s)); err != nil {
			return nil, err
		}
		if o.allowsDefaults() && s.gainsNothing() {
			s.answer = defaults
		}
	}
	out.recommend()
	return out, nil
}

// rivals returns what s has to check besides its pick and the defaults.
func (o *sending) rivals(s *poolSearch) map[poolSize]string {
	rivals := map[poolSize]string{s.way.unpooled(): "no pooling"}
	for _, other := range o.searches {
		if c := other.answer; !s.sameUse(c, s.pick) && !s.sameUse(c, defaults) && rivals[c] == "" {
			rivals[c] = string(other.way.Usage) + " pick"
		}
	}
	return rivals
}

// sameUse is alike for pools that need not have been measured.
func (s *poolSearch) sameUse(a, b poolSize) bool {
	return s.alike(&measurement[poolSize]{candidate: a}, &measurement[poolSize]{candidate: b})
}

// checked returns the check's measurement of c or of a pool that works alike, or nil.
func (s *poolSearch) checked(c poolSize) *measurement[poolSize] {
	for _, like := range []poolSize{c, s.answer, s.pick, defaults} {
		if m := s.check.find(like); m != nil && s.sameUse(c, like) {
			return m
		}
	}
	return nil
}

// share returns how much of the answer's rate c reaches: 1 unless it is behind, and 0 if
// it is ruled out or was not measured.
func (s *poolSearch) share(c poolSize) float64 {
	m, answer := s.checked(c), s.checked(s.answer)
	switch {
	case s.sameUse(c, s.answer):
		return 1
	case m == nil || answer == nil || !s.acceptable(m):
		return 0
	case s.versus(m, answer) == tie || s.versus(m, answer) == same:
		return 1
	}
	return min(m.against(answer).mid, 1)
}

// leastShare returns c's share for the usage that it suits least.
func (o *sending) leastShare(c poolSize) float64 {
	least := 1.0
	for _, s := range o.searches {
		least = min(least, s.share(c))
	}
	return least
}

// recommend chooses one pool for all usages: the one that costs any of them least. Among
// equals the Template's answer comes first.
func (o *sending) recommend() {
	var contenders []poolSize
	for _, s := range o.searches {
		contenders = append(contenders, s.answer)
	}
	if o.allowsDefaults() {
		contenders = append(contenders, defaults)
	}
	o.recommended = slices.MaxFunc(contenders, func(a, b poolSize) int { return cmp.Compare(o.leastShare(a), o.leastShare(b)) })
	for _, s := range o.searches {
		m := s.checked(o.recommended)
		o.overLimit = o.overLimit || s.overLimit() || m != nil && s.share(o.recommended) == 0 && !s.way.meetsP99(m)
	}
}

// overLimit reports whether no pool met the p99 limit.
func (s *poolSearch) overLimit() bool { return s.answer != defaults && !s.way.meetsP99(s.picked()) }
