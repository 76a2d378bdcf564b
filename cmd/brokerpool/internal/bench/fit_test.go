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
