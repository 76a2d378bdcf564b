package tune

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A model stands in for a broker, on synctest's clock.
type model struct {
	Options
	// rate and p99 are the truth. They get candidates with the defaults filled in.
	rate  func(c candidate) float64
	p99   func(c candidate) time.Duration
	fail  func(c candidate) error
	noise float64       // the standard deviation of a trial's log rate
	drift float64       // how many times faster the broker is at the end
	cost  time.Duration // of one trial
}

func newModel(rate func(c candidate) float64) model {
	return model{
		Options: Options{Workload: Workload{Senders: 64, Destinations: 1, PerSession: 1}, Budget: time.Minute},
		rate: func(c candidate) float64 {
			return rate(c) * map[cachelevel.Level]float64{"none": 0.1, "connection": 0.5, "session": 1, "producer": 1}[c.level]
		},
		p99:   func(candidate) time.Duration { return time.Millisecond },
		fail:  func(candidate) error { return nil },
		noise: 0.04, drift: 1, cost: 300 * time.Millisecond,
	}
}

// saturating gains from each session up to 16.
func saturating(c candidate) float64 { return 1000 * float64(min(c.capacity(), 16)) }

func (m model) run(t *testing.T, seed uint64) (out *outcome, err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(seed, 0))
		s := &search{Options: m.Options, start: time.Now(), shuffle: rng.Shuffle}
		s.measure = func(ctx context.Context, c candidate) (sample, error) {
			select {
			case <-ctx.Done():
				return sample{}, ctx.Err()
			case <-time.After(m.cost):
			}
			c = c.effective()
			drift := math.Pow(m.drift, time.Since(s.start).Seconds()/m.Budget.Seconds())
			return sample{rate: m.rate(c) * drift * math.Exp(m.noise*rng.NormFloat64()), p99: m.p99(c)}, m.fail(c)
		}
		out, err = s.run(t.Context())
		if took := time.Since(s.start); took > m.Budget {
			t.Errorf("took %v of a budget of %v", took, m.Budget)
		}
	})
	return out, err
}

// wantPick runs m on 40 seeds, and returns the last outcome with the right pick.
func (m model) wantPick(t *testing.T, want candidate, atLeast int) (last *outcome) {
	t.Helper()
	picks := map[candidate]int{}
	for seed := range uint64(40) {
		out, err := m.run(t, seed)
		testkit.OK(t, err)
		out.report() // must cope with every outcome
		if picks[out.pick]++; out.pick == want {
			last = out
		}
	}
	if picks[want] < atLeast {
		t.Fatalf("picked %v; want %v %d times", picks, want, atLeast)
	}
	return last
}

func wantText(t *testing.T, out *outcome, phrases ...string) {
	t.Helper()
	text := out.conclusion() + " " + strings.Join(out.notes(), " ")
	for _, want := range phrases {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

func TestPicksTheSmallestPoolOnThePlateau(t *testing.T) {
	out := newModel(saturating).wantPick(t, candidate{"producer", 1, 16}, 39)
	wantText(t, out, "With 8 sessions on a connection it was", "Levels producer and session tie", "a tie with the defaults", "the rate of no pooling")
}

func TestADriftingBrokerDoesNotFavourWhatRunsLast(t *testing.T) {
	m := newModel(saturating)
	m.drift = 3
	m.wantPick(t, candidate{"producer", 1, 16}, 38)
}

func TestFindsThatConnectionsCountAndSessionsDoNot(t *testing.T) {
	newModel(func(c candidate) float64 { return 100 * float64(min(c.connections, 8)) }).wantPick(t, candidate{"producer", 8, 1}, 39)
}

func TestFindsAPeakBetweenTooFewSessionsAndTooMany(t *testing.T) {
	newModel(func(c candidate) float64 {
		return 1000 * min(float64(c.capacity())/4, 4/float64(c.capacity()))
	}).wantPick(t, candidate{"producer", 1, 4}, 39)
}

func TestALowerLevelWinsOnlyByBeingFaster(t *testing.T) {
	newModel(func(c candidate) float64 {
		if c.level == cachelevel.Connection {
			return 3 * saturating(c)
		}
		return saturating(c)
	}).wantPick(t, candidate{"connection", 1, 16}, 39)
}

func TestNegligibleLossesDoNotAddUpOverTheStages(t *testing.T) {
	m := newModel(func(c candidate) float64 {
		return 1000 * math.Pow(0.96, math.Log2(16/float64(c.connections))+math.Log2(64/float64(min(c.capacity(), 64))))
	})
	m.noise = 0
	m.wantPick(t, candidate{"producer", 8, 8}, 40)
}

func TestHeavyNoiseDoesNotPassOffAStarvedPoolAsATie(t *testing.T) {
	m := newModel(saturating)
	m.noise = 0.3
	for seed := range uint64(40) {
		if out, err := m.run(t, seed); err != nil || out.pick.capacity() < 16 {
			t.Errorf("seed %d: picked %v, %v", seed, out.pick, err)
		}
	}
}

func TestTheP99LimitRulesOutPoolsThatAreFastEnough(t *testing.T) {
	m := newModel(saturating)
	m.p99 = func(c candidate) time.Duration { return 64 * time.Millisecond / time.Duration(min(c.capacity(), 64)) }
	m.P99 = 3 * time.Millisecond
	wantText(t, m.wantPick(t, candidate{"producer", 1, 32}, 38), "within the limit of 3ms", "With 16 sessions on a connection the p99 was 4ms")

	m.P99 = time.Microsecond
	out := m.wantPick(t, candidate{"producer", 1, 64}, 38)
	if wantText(t, out, "No configuration met"); !out.overLimit {
		t.Error("the limit counts as met")
	}
}

func TestLongLoansAreNotLeftToTimeOutWaiting(t *testing.T) {
	m := newModel(func(candidate) float64 { return 1000 })
	m.PerSession = 1000
	wantText(t, m.wantPick(t, candidate{"producer", 1, 64}, 38), "AcquireTimeout")
}

func TestGivenSettingsBoundTheSearch(t *testing.T) {
	m := newModel(func(c candidate) float64 { return 100 * float64(c.capacity()) })
	m.Given = pool.Config{CacheLevel: cachelevel.Connection, MaxConnections: 3, MaxSessionsPerConnection: 5}
	wantText(t, m.wantPick(t, candidate{"connection", 3, 5}, 40), "Raise max-connections", "Raise max-sessions-per-connection")

	m = newModel(saturating)
	m.Given.MinConnections = 2
	m.wantPick(t, candidate{"producer", 2, 8}, 38)

	m.Given = pool.Config{CacheLevel: cachelevel.None}
	m.wantPick(t, candidate{"none", 16, 0}, 40)
}

func TestATemplateGetsNoMoreConnectionsThanDestinations(t *testing.T) {
	m := newModel(func(c candidate) float64 { return 100 * float64(min(c.connections, 3)) })
	m.Template, m.Destinations = true, 3
	m.wantPick(t, candidate{"producer", 3, 0}, 39)
}

func TestTheCheckOverrulesAPickThatTheDefaultsBeat(t *testing.T) {
	m := newModel(func(c candidate) float64 {
		if c == defaults.effective() {
			return 2 * saturating(c)
		}
		return saturating(c)
	})
	wantText(t, m.wantPick(t, defaults, 40), "Keep the defaults")
}

func TestACandidateThatTheBrokerRefusesIsRuledOut(t *testing.T) {
	m := newModel(func(c candidate) float64 { return 100 * float64(c.connections) })
	m.fail = func(c candidate) error {
		if c.connections > 4 {
			return errors.New("too many connections")
		}
		return nil
	}
	wantText(t, m.wantPick(t, candidate{"producer", 4, 1}, 39), "too many connections")
}

func TestTheBudgetHoldsHoweverSlowTheBroker(t *testing.T) {
	m := newModel(saturating)
	for m.cost = 2 * time.Second; m.cost < 2*time.Minute; m.cost += m.cost / 4 {
		out, err := m.run(t, 1)
		switch {
		case err != nil && (m.cost < 20*time.Second || !strings.Contains(err.Error(), "raise --budget")):
			t.Errorf("trials of %v: %v", m.cost, err)
		case err == nil:
			out.report()
			if wantText(t, out, "Raise --budget"); out.pick.capacity() < 16 {
				t.Errorf("trials of %v: picked %v", m.cost, out.pick)
			}
		}
	}
}
