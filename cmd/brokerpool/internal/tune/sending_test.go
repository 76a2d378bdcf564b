package tune

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A model stands in for a broker, on synctest's clock.
type model struct {
	Options
	// rate and p99 are the truth. They get candidates with the defaults filled in.
	rate func(c poolSize) float64
	p99  func(c poolSize) time.Duration
	fail func(c poolSize) error
	// templateRate, if set, replaces rate for a Template.
	templateRate func(c poolSize) float64
	noise        float64       // the standard deviation of a trial's log rate
	drift        float64       // how many times faster the broker is at the end
	cost         time.Duration // of one trial
	opened       int           // connections, in every trial
}

func newModel(rate func(c poolSize) float64) model {
	return model{
		Options: Options{Common: Common{Budget: time.Minute}, Workload: Workload{Senders: 64, Destinations: 1, PerSession: 1}, Usage: Loans},
		rate: func(c poolSize) float64 {
			return rate(c) * map[cachelevel.Level]float64{"none": 0.1, "connection": 0.5, "session": 1, "producer": 1}[c.level]
		},
		p99:   func(poolSize) time.Duration { return time.Millisecond },
		fail:  func(poolSize) error { return nil },
		noise: 0.04, drift: 1, cost: 300 * time.Millisecond,
	}
}

// saturating gains from each session up to 16.
func saturating(c poolSize) float64 { return 1000 * float64(min(c.capacity(), 16)) }

func (m model) run(t *testing.T, seed uint64) (out *sending, err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(seed, 0))
		b := m.newBudget()
		b.shuffle = rng.Shuffle
		out, err = m.search(t.Context(), b, func(ctx context.Context, u Usage, c poolSize) (sample, error) {
			select {
			case <-ctx.Done():
				return sample{}, ctx.Err()
			case <-time.After(m.cost):
			}
			c = c.effective()
			drift := math.Pow(m.drift, time.Since(b.begin).Seconds()/m.Budget.Seconds())
			rate := m.rate
			if u == Template && m.templateRate != nil {
				rate = m.templateRate
			}
			return sample{rate: rate(c) * drift * math.Exp(m.noise*rng.NormFloat64()), p99: m.p99(c), opened: m.opened}, m.fail(c)
		})
		if took := time.Since(b.begin); took > m.Budget {
			t.Errorf("took %v of a budget of %v", took, m.Budget)
		}
	})
	return out, err
}

// wantPick runs m on 40 seeds, and returns the last outcome with the right pick.
func (m model) wantPick(t *testing.T, want poolSize, atLeast int) (last *sending) {
	t.Helper()
	picks := map[poolSize]int{}
	for seed := range uint64(40) {
		out, err := m.run(t, seed)
		testkit.OK(t, err)
		out.report() // must cope with every outcome
		pick := out.searches[0].pick
		if picks[pick]++; pick == want {
			last = out
		}
	}
	if picks[want] < atLeast {
		t.Fatalf("picked %v; want %v %d times", picks, want, atLeast)
	}
	return last
}

func wantText(t *testing.T, out *sending, phrases ...string) {
	t.Helper()
	wantInReport(t, out.report(), phrases...)
}

func wantInReport(t *testing.T, rep report.Report, phrases ...string) {
	t.Helper()
	text := rep.Conclusion + " " + strings.Join(rep.Notes, " ")
	for _, want := range phrases {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
}

func TestPicksTheSmallestPoolOnThePlateau(t *testing.T) {
	out := newModel(saturating).wantPick(t, poolSize{"producer", 1, 16}, 39)
	wantText(t, out, "With session loans, tuning gains nothing: keep the defaults.", "the rate of no pooling")
	testkit.Equal(t, "recommended", out.recommended, defaults)
}

func TestADriftingBrokerDoesNotFavourWhatRunsLast(t *testing.T) {
	m := newModel(saturating)
	m.drift = 3
	m.wantPick(t, poolSize{"producer", 1, 16}, 38)
}

func TestFindsThatConnectionsCountAndSessionsDoNot(t *testing.T) {
	out := newModel(func(c poolSize) float64 { return 100 * float64(min(c.connections, 8)) }).wantPick(t, poolSize{"producer", 8, 1}, 39)
	wantText(t, out, "use 8 connections with 1 session each", "x the rate of the defaults", "With 4 connections it was")
	testkit.Equal(t, "recommended", out.recommended, poolSize{"producer", 8, 1})
}

func TestFindsAPeakBetweenTooFewSessionsAndTooMany(t *testing.T) {
	newModel(func(c poolSize) float64 {
		return 1000 * min(float64(c.capacity())/4, 4/float64(c.capacity()))
	}).wantPick(t, poolSize{"producer", 1, 4}, 39)
}

func TestALowerLevelWinsOnlyByBeingFaster(t *testing.T) {
	newModel(func(c poolSize) float64 {
		if c.level == cachelevel.Connection {
			return 3 * saturating(c)
		}
		return saturating(c)
	}).wantPick(t, poolSize{"connection", 1, 16}, 39)
}

func TestNegligibleLossesDoNotAddUpOverTheStages(t *testing.T) {
	m := newModel(func(c poolSize) float64 {
		return 1000 * math.Pow(0.96, math.Log2(16/float64(c.connections))+math.Log2(64/float64(min(c.capacity(), 64))))
	})
	m.noise = 0
	m.wantPick(t, poolSize{"producer", 8, 8}, 40)
}

func TestHeavyNoiseDoesNotPassOffAStarvedPoolAsATie(t *testing.T) {
	m := newModel(saturating)
	m.noise = 0.3
	for seed := range uint64(40) {
		if out, err := m.run(t, seed); err != nil || out.recommended.capacity() < 16 {
			t.Errorf("seed %d: picked %v, %v", seed, out.recommended, err)
		}
	}
}

func TestTheP99LimitRulesOutPoolsThatAreFastEnough(t *testing.T) {
	m := newModel(saturating)
	m.p99 = func(c poolSize) time.Duration { return 64 * time.Millisecond / time.Duration(min(c.capacity(), 64)) }
	m.P99, m.Given.MaxConnections = 3*time.Millisecond, 16
	wantText(t, m.wantPick(t, poolSize{"producer", 1, 32}, 38), "within the limit of 3ms", "With 16 sessions on a connection the p99 was 4ms")

	m.P99 = time.Microsecond
	out := m.wantPick(t, poolSize{"producer", 1, 64}, 38)
	if wantText(t, out, "no configuration met"); !out.overLimit {
		t.Error("the limit counts as met")
	}
}

func TestLongLoansAreNotLeftToTimeOutWaiting(t *testing.T) {
	m := newModel(func(poolSize) float64 { return 1000 })
	m.PerSession, m.Given.MaxConnections = 1000, 16
	wantText(t, m.wantPick(t, poolSize{"producer", 1, 64}, 38), "AcquireTimeout")
}

func TestGivenSettingsBoundTheSearch(t *testing.T) {
	m := newModel(func(c poolSize) float64 { return 100 * float64(c.capacity()) })
	m.Given = pool.Config{CacheLevel: cachelevel.Connection, MaxConnections: 3, MaxSessionsPerConnection: 5}
	wantText(t, m.wantPick(t, poolSize{"connection", 3, 5}, 40), "Raise max-connections", "Raise max-sessions-per-connection")

	m = newModel(saturating)
	m.Given.MinConnections = 2
	m.wantPick(t, poolSize{"producer", 2, 8}, 38)

	m.Given = pool.Config{CacheLevel: cachelevel.None}
	m.wantPick(t, poolSize{"none", 16, 0}, 40)
}

func TestATemplateGetsNoMoreConnectionsThanDestinations(t *testing.T) {
	m := newModel(func(c poolSize) float64 { return 100 * float64(min(c.connections, 3)) })
	m.Usage, m.Destinations = Template, 3
	m.wantPick(t, poolSize{"producer", 3, 0}, 39)
}

func TestTheCheckOverrulesAPickThatTheDefaultsBeat(t *testing.T) {
	m := newModel(func(c poolSize) float64 {
		if c == defaults.effective() {
			return 2 * saturating(c)
		}
		return saturating(c)
	})
	out := m.wantPick(t, poolSize{"producer", 1, 16}, 38)
	wantText(t, out, "keep the defaults")
	testkit.Equal(t, "recommended", out.recommended, defaults)
}

// oneConnection is a broker on which each further connection costs a quarter of the rate.
func oneConnection(c poolSize) float64 {
	return saturating(c) * math.Pow(0.75, float64(c.connections-1))
}

// bothWays returns a model that is not told how the program sends. A Template's rate goes
// by the connections that it can use.
func bothWays(destinations int, templateRate func(connections float64) float64) model {
	m := newModel(oneConnection)
	m.Usage, m.Destinations, m.noise = "", destinations, 0.01
	m.templateRate = newModel(func(c poolSize) float64 { return templateRate(float64(min(c.connections, destinations))) }).rate
	return m
}

func TestBothUsagesAreReportedWithTheTemplateFirst(t *testing.T) {
	out, err := bothWays(1, func(float64) float64 { return 20_000 }).run(t, 1)
	testkit.OK(t, err)
	testkit.Equal(t, "recommended", out.recommended, poolSize{"producer", 1, 16})
	rep := out.report()
	if !strings.HasPrefix(rep.Conclusion, "With a Template, tuning gains nothing: keep the defaults.") {
		t.Error(rep.Conclusion)
	}
	wantText(t, out, "With session loans, use 1 connection with 16 sessions at level producer, for 2.4x the rate of the defaults", "as fast for both")
	views := rep.Views()
	testkit.Equal(t, "tables", views[0].Title+"; "+views[1].Title, "With a Template; With session loans")
	for _, chart := range rep.Charts {
		for _, p := range chart.Series[0].Points {
			if !(0 < p.Low && p.Low < p.Y && p.Y < p.High) {
				t.Errorf("%s: %+v has no interval", chart.Title, p)
			}
		}
	}
}

func TestOnePoolIsRecommendedThatCostsNeitherUsageMuch(t *testing.T) {
	// The Template's 8 connections would leave loans 13% of their rate, and their 1 would leave it 12%.
	out, err := bothWays(8, func(connections float64) float64 { return 1000 * connections }).run(t, 1)
	testkit.OK(t, err)
	testkit.Equal(t, "recommended", out.recommended, defaults)
	wantText(t, out, "With a Template, use 8 connections", "With session loans, use 1 connection", "--template or --loans",
		"With a Template, the settings below give 0.50x", "With session loans, the settings below give 0.42x")
}

func TestAStageOfOneCandidateIsNoFinding(t *testing.T) {
	alone, failing := newModel(saturating), newModel(saturating)
	alone.Usage, alone.Given.CacheLevel = Template, cachelevel.Session
	failing.Usage = Template
	failing.fail = func(c poolSize) error {
		if c.level != cachelevel.Producer {
			return errors.New("refused")
		}
		return nil
	}
	for _, m := range []model{alone, failing} {
		out, err := m.run(t, 1)
		testkit.OK(t, err)
		rep := out.report()
		for _, row := range rep.Rows {
			if row["stage"] != "check" && row["verdict"] != "not compared" {
				t.Errorf("a row is %v", row)
			}
		}
		if len(rep.Charts) != 1 || !strings.Contains(rep.Charts[0].Title, "The check") {
			t.Errorf("the charts are %v", rep.Charts)
		}
	}
}

func TestNoGainIsClaimedOverDefaultsThatWorkAlike(t *testing.T) {
	// The defaults are unlucky in every trial.
	unlucky := newModel(func(c poolSize) float64 {
		if c == defaults.effective() {
			return 500 * float64(min(c.capacity(), 64))
		}
		return 1000 * float64(min(c.capacity(), 64))
	})
	template, oneSender, oneOpened := unlucky, unlucky, unlucky
	template.Usage, oneSender.Senders, oneOpened.opened = Template, 1, 1
	oneSender.rate = func(c poolSize) float64 { return unlucky.rate(c) / float64(min(c.capacity(), 64)) }
	for _, m := range []model{template, oneSender, oneOpened} {
		out, err := m.run(t, 1)
		testkit.OK(t, err)
		wantText(t, out, "tuning gains nothing")
		if !slices.ContainsFunc(out.report().Rows, func(row report.Row) bool { return row["verdict"] == "defaults, same" }) {
			t.Errorf("the rows are %v", out.report().Rows)
		}
	}
}

func TestACandidateThatTheBrokerRefusesIsRuledOut(t *testing.T) {
	m := newModel(func(c poolSize) float64 { return 100 * float64(c.connections) })
	m.fail = func(c poolSize) error {
		if c.connections > 4 {
			return errors.New("too many connections")
		}
		return nil
	}
	wantText(t, m.wantPick(t, poolSize{"producer", 4, 1}, 39), "too many connections")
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
			if wantText(t, out, "Raise --budget"); out.recommended.capacity() < 16 {
				t.Errorf("trials of %v: picked %v", m.cost, out.recommended)
			}
		}
	}
}

func TestBothUsagesShareOneBudget(t *testing.T) {
	m := bothWays(4, func(float64) float64 { return 1000 })
	for m.cost = 100 * time.Millisecond; m.cost < 2*time.Minute; m.cost *= 2 {
		switch out, err := m.run(t, 1); {
		case err == nil:
			wantText(t, out, "With a Template,", "With session loans,")
		case m.cost < 5*time.Second || !strings.Contains(err.Error(), "raise --budget"):
			t.Errorf("trials of %v: %v", m.cost, err)
		}
	}
}
