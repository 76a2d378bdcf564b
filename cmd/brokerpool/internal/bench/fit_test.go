package bench

import (
	"math"
	"testing"
)

func TestFitPredictsThePublishedSonicMQMeasurement(t *testing.T) {
	seen := []observation{{10, 4400}, {100, 18653}, {1000, 31113}, {10_000, 33074}, {100_000, 33507}}
	m := fit(seen)
	if math.Abs(m.perSession-2e-3) > 0.2e-3 || math.Abs(m.perMessage-30e-6) > 2e-6 {
		t.Errorf("fit = %+v, want about 2 ms a session and 30 us a message", m)
	}
	for _, o := range seen {
		if got := m.rate(o.n); math.Abs(got-o.rate) > 0.1*o.rate {
			t.Errorf("rate(%v) = %.0f, want within 10%% of %v", o.n, got, o.rate)
		}
	}
	n := m.nearFullSpeed()
	if share := 0.95 / m.perMessage; m.rate(n) < share || m.rate(n-1) >= share {
		t.Errorf("95%% of full speed is not first reached at N = %v", n)
	}
}

func TestFitInventsNoSessionCost(t *testing.T) {
	for name, seen := range map[string][]observation{
		"flat":          {{1, 1000}, {10, 1000}, {100, 1000}},
		"falling":       {{1, 1100}, {10, 1000}, {100, 900}},
		"a single size": {{1, 1000}, {1, 1000}},
	} {
		m := fit(seen)
		if m.perSession > 1e-12 || m.nearFullSpeed() != 1 || math.Abs(m.perMessage-1e-3) > 1e-4 {
			t.Errorf("%s: fit = %+v", name, m)
		}
	}
}

func TestFitFindsTheBacklogThatASessionWaitsFor(t *testing.T) {
	const perMessage, perSession, backlog = 0.3e-6, 400e-6, 5000
	var seen []observation
	for n := 1.0; n <= 100_000; n *= 10 {
		seen = append(seen, observation{n, n / (perSession + n*perMessage + min(n, backlog)*perMessage)})
	}
	m := fit(seen)
	for _, ratio := range []float64{m.perMessage / perMessage, m.perSession / perSession, m.backlog / backlog} {
		if math.Abs(ratio-1) > 0.06 {
			t.Fatalf("fit = %+v", m)
		}
	}
	n := m.nearFullSpeed()
	if share := 0.95 / m.perMessage; m.rate(n) < share || m.rate(n-1) >= share {
		t.Errorf("95%% of full speed is not first reached at N = %v", n)
	}
}

func TestFitTakesNoNoiseForABacklog(t *testing.T) {
	exact := model{perMessage: 0.3e-6, perSession: 50e-6}
	for _, noise := range [][]float64{
		{1, 1, 0.96, 0.94, 1, 1.04}, // shaped like a backlog, but small
		{1, 1, 1, 1, 1.25, 1},
		{1.2, 0.8, 1.2, 0.8, 1.2, 0.8},
		{1, 1, 1, 1, 1, 0.7},
		{1, 1, 1, 1, 1, 1.4},
	} {
		var seen []observation
		for i, factor := range noise {
			n := math.Pow10(i)
			seen = append(seen, observation{n, factor * exact.rate(n)})
		}
		if m := fit(seen); m.backlog != 0 {
			t.Errorf("noise %v: fit = %+v", noise, m)
		}
	}
}
