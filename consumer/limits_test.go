package consumer

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/pool"
)

func TestWorkerIdleTimeoutIsAtLeastAMillisecondOrOff(t *testing.T) {
	for given, want := range map[time.Duration]time.Duration{10: time.Millisecond, time.Second: time.Second, -1: -1} {
		if s, err := (Config{Destination: "q", WorkerIdleTimeout: given}).settings(); err != nil || s.WorkerIdleTimeout != want {
			t.Errorf("%v became %v, with error %v; want %v", given, s.WorkerIdleTimeout, err, want)
		}
	}
}

func TestLongCacheLevelGetsAShortError(t *testing.T) {
	_, err := Config{Destination: "q", CacheLevel: cachelevel.Level(strings.Repeat("x", 1<<20))}.settings()
	if !errors.Is(err, pool.ErrInvalid) || len(err.Error()) > 200 {
		t.Errorf("%.300v", err)
	}
}
