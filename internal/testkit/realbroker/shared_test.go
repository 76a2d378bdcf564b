package realbroker

import (
	"regexp"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// recordingTB records how a test would have ended.
type recordingTB struct {
	testing.TB
	result string
}

func (v *recordingTB) Fatalf(string, ...any) { v.result = "fail"; runtime.Goexit() }
func (v *recordingTB) Skipf(string, ...any)  { v.result = "skip"; runtime.Goexit() }

func resultOf(t *testing.T, test func(testing.TB)) string {
	tb := &recordingTB{TB: t, result: "run"}
	done := make(chan struct{})
	go func() {
		defer close(done)
		test(tb)
	}()
	<-done
	return tb.result
}

func TestEnvironmentDecidesWhetherATestRuns(t *testing.T) {
	for _, c := range []struct{ brokers, require, want string }{
		{"", "", "skip"},
		{"", "1", "fail"},
		{"activemq=21000", "", "skip"},
		{"activemq=21000", "1", "fail"},
		{"activemq=21000, artemis=21030", "1", "run"},
		{"artemis", "", "fail"},
		{"artemis=70000", "", "fail"},
		{"artemsi=21030", "", "fail"},
	} {
		t.Setenv(brokersVar, c.brokers)
		t.Setenv(requireVar, c.require)
		if got := resultOf(t, func(tb testing.TB) { Get(tb, Artemis) }); got != c.want {
			t.Errorf("brokers %q, require %q: got %s, want %s", c.brokers, c.require, got, c.want)
		}
	}
}

func TestSharedBrokerCannotBeKilled(t *testing.T) {
	b := &Broker{Kind: ActiveMQ}
	if got := resultOf(t, b.Kill); got != "fail" {
		t.Errorf("got %s, want fail", got)
	}
}

func TestQpidIsNeverRequired(t *testing.T) {
	t.Setenv(brokersVar, "activemq=21000")
	t.Setenv(requireVar, "1")
	if got := resultOf(t, func(tb testing.TB) { Get(tb, Qpid) }); got != "skip" {
		t.Errorf("got %s, want skip", got)
	}
}

func TestOptionThatABrokerLacksIsRefused(t *testing.T) {
	opts := Options{MaxUncommitted: 10}
	if _, err := opts.env(ActiveMQ); err == nil {
		t.Error("ActiveMQ 5 took MaxUncommitted")
	}
	if env, err := opts.env(ActiveMQ6); err != nil || !slices.Contains(env, "MAX_UNCOMMITTED=10") {
		t.Errorf("on ActiveMQ 6: %q, %v", env, err)
	}
}

func TestNamesAreUniqueAndPlain(t *testing.T) {
	t.Run("a.b/#*>é", func(t *testing.T) {
		first, second := Name(t), Name(t)
		if first == second || !regexp.MustCompile(`^[A-Za-z0-9-]+$`).MatchString(first) {
			t.Errorf("got %q, then %q", first, second)
		}
	})
}

func TestReservedPortsAreNotHandedOutTwice(t *testing.T) {
	seen := make(map[int]bool)
	for range privateBlocks / 3 {
		port := reservePorts(t)
		if seen[port] {
			t.Fatalf("port %d was reserved twice", port)
		}
		seen[port] = true
	}
}
