package settings_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/internal/settings"
	"github.com/brokerpool/brokerpool/pool"
)

func wantLimit(t *testing.T, err error, limit string) {
	t.Helper()
	if !errors.Is(err, pool.ErrInvalid) || !strings.Contains(err.Error(), limit) || len(err.Error()) > 200 {
		t.Errorf("got %.300v, want a short error that states %q", err, limit)
	}
}

func TestTextIsReadUpToItsLimitAndRefusedUnreadBeyond(t *testing.T) {
	const setting = "\nmax-connections=3"
	text := strings.Repeat("#", 1<<20-len(setting)) + setting
	if cfg, err := pool.ParseConfig(text); err != nil || cfg.MaxConnections != 3 {
		t.Errorf("at the limit: %v, %v", cfg, err)
	}
	text = strings.Repeat("x\n", 1<<19) + "x"
	var err error
	if n := testing.AllocsPerRun(1, func() { _, err = pool.ParseConfig(text) }); n > 20 {
		t.Errorf("the refusal took %v allocations", n)
	}
	wantLimit(t, err, "1 MiB")
}

func TestALineCostsFewAllocations(t *testing.T) {
	const lines = 2000
	for _, line := range []string{"x\n", "unknown=1\n", "leak-threshold=off\n", "version=1\n"} {
		text := strings.Repeat(line, lines)
		if n := testing.AllocsPerRun(1, func() { _, _ = pool.ParseConfig(text) }); n > 25*lines {
			t.Errorf("%q takes %v allocations", line, n/lines)
		}
	}
}

func TestValuesAndNamesHaveLimits(t *testing.T) {
	longest := strings.Repeat("1s", 128)
	if cfg, err := pool.ParseConfig("idle-timeout=  " + longest + "  # a comment"); err != nil || cfg.IdleTimeout != 128*time.Second {
		t.Errorf("at the limit: %v, %v", cfg, err)
	}
	_, err := pool.ParseConfig("idle-timeout=1" + longest)
	wantLimit(t, err, "line 1: idle-timeout has a value of more than 256 bytes")

	t.Setenv("BROKERPOOL_IDLE_TIMEOUT", "1"+longest)
	_, err = pool.ConfigFromEnv()
	wantLimit(t, err, "256 bytes")

	filler := strings.Repeat("_", 100_000)
	_, err = settings.FromEnv([]string{"BROKERPOOL_MAX_CONNECTIONS" + filler + "=x"})
	wantLimit(t, err, "256 bytes")
	if entries, err := settings.FromEnv([]string{"OTHER" + filler + "=" + filler, "BROKERPOOL_STRANGER=" + filler}); err != nil || len(entries) > 0 {
		t.Errorf("other programs' variables: %v, %.100v", entries, err)
	}
}
