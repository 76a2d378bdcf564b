package tune

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// A stage names a race by what it settles.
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

// A race compares candidates over interleaved rounds.
type race struct {
	stage    stage
	entrants []*entrant // from small to large
	// best is the fastest, and pick the smallest that ties with it. They are
	// nil if nothing was measured.
	best, pick *entrant
}

func (r *race) find(c candidate) *entrant {
	for _, e := range r.entrants {
		if e.candidate == c && e.measured() {
			return e
		}
	}
	return nil
}

// race begins no round that would end after due, but for the first. The end of
// ctx cuts it short.
func (s *search) race(ctx context.Context, st stage, cs []candidate, due time.Time) *race {
	r := &race{stage: st}
	for _, c := range slices.Compact(slices.SortedStableFunc(slices.Values(cs), bySize)) {
		r.entrants = append(r.entrants, &entrant{candidate: c})
	}
	rounds := maxRounds
	if st == checkStage {
		rounds = checkRounds
	}
	running := slices.Clone(r.entrants)
	slices.Reverse(running) // if time runs out, a pool too large is the safer one to know
	for round := 1; round <= rounds && ctx.Err() == nil; round++ {
		began := time.Now()
		for _, e := range running {
			got, err := s.trial(ctx, st, e.candidate)
			if ended(ctx) {
				break
			}
			if e.err = err; err == nil {
				e.samples = append(e.samples, got)
			}
		}
		perTrial := time.Since(began) / time.Duration(len(running))
		s.rank(r)
		running = slices.DeleteFunc(running, func(e *entrant) bool {
			return !e.measured() || st != checkStage && s.outrun(e, r.best)
		})
		if len(running) == 0 || len(running) == 1 && round >= minRounds ||
			time.Until(due) < perTrial*time.Duration(len(running)) {
			break
		}
		s.shuffle(len(running), func(i, j int) { running[i], running[j] = running[j], running[i] })
	}
	return r
}

// ended is true from the moment of ctx's deadline, which a socket can notice
// before ctx does.
func ended(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}

// outrun reports whether e is so surely behind that its turns are better spent
// on the others. It asks more than a verdict does, since it is asked each round.
func (s *search) outrun(e, best *entrant) bool {
	return len(e.samples) >= minRounds && s.fit(best) && e.ratios(best).mean() < 1-suspect && e.against(best).high < 1-suspect
}

// rank sets the race's best and pick.
func (s *search) rank(r *race) {
	field := slices.DeleteFunc(slices.Clone(r.entrants), func(e *entrant) bool { return !e.measured() })
	if len(field) == 0 {
		r.best, r.pick = nil, nil
		return
	}
	admitted := s.fit
	if !slices.ContainsFunc(field, admitted) {
		closest := slices.MinFunc(field, func(a, b *entrant) int { return cmp.Compare(a.p99(), b.p99()) }).p99()
		admitted = func(e *entrant) bool { return float64(e.p99()) <= (1+suspect)*float64(closest) }
	}
	field = slices.DeleteFunc(field, func(e *entrant) bool { return !admitted(e) })

	// Those that stayed in the race come first, so that the best is judged on
	// the most rounds.
	contenders := slices.SortedStableFunc(slices.Values(field), func(a, b *entrant) int { return len(b.samples) - len(a.samples) })
	r.best = contenders[0]
	for _, e := range contenders {
		if len(e.samples) >= len(contenders[0].samples)-1 && e.ratios(r.best).mean() > 1 {
			r.best = e
		}
	}
	r.pick = field[slices.IndexFunc(field, func(e *entrant) bool {
		return e == r.best || e.ratios(r.best).mean() >= 1-suspect && judge(e.against(r.best)) == tie
	})]
}

func (o Options) fit(e *entrant) bool { return o.meetsP99(e) && !o.starves(e) }

func (o Options) meetsP99(e *entrant) bool { return o.P99 == 0 || e.p99() <= o.P99 }

// turn estimates a sender's wait for a session: the time that all those before
// it in line need for their loans.
func (o Options) turn(e *entrant) (seconds float64) {
	if o.Template {
		return 0
	}
	return float64(max(o.Senders-e.capacity(), 0)) * float64(o.PerSession) / e.rates().mean()
}

// starves reports whether that wait comes near AcquireTimeout. A trial is too
// short to show it.
func (o Options) starves(e *entrant) bool {
	limit := engine.Config(o.Given).WithDefaults().AcquireTimeout
	return limit > 0 && o.turn(e) > limit.Seconds()/2
}
