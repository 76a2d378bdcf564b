package consumer

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/pool"
)

func TestConfigsThatWouldLoseOrLoopMessagesAreRefused(t *testing.T) {
	for _, c := range []struct {
		cfg  Config
		want string
	}{
		{Config{}, "Destination"},
		{Config{Destination: "q", CacheLevel: "3"}, "CacheLevel"},
		{Config{Destination: "q", Concurrency: -1}, "Concurrency"},
		{Config{Destination: "q", Concurrency: 4, MaxConcurrency: 2}, "MaxConcurrency"},
		{Config{Destination: "q", Prefetch: -1}, "Prefetch"},
		{Config{Destination: "q", Prefetch: 1 << 20}, "Prefetch"},
		{Config{Destination: "q", PrefetchBytes: -1}, "PrefetchBytes"},
		{Config{Destination: "q", MaxAttempts: -1}, "MaxAttempts"},
		{Config{Destination: "q", RetryDelay: -1}, "RetryDelay"},
		{Config{Destination: "q", DurableName: "d"}, "DurableName"},
		{Config{Destination: "/topic/t", CacheLevel: cachelevel.None}, "would miss"},
		{Config{Destination: "/topic/t", CacheLevel: cachelevel.Producer}, "would miss"},
		{Config{Destination: "/exchange/e/k", CacheLevel: cachelevel.Session}, "would miss"},
		{Config{Destination: "/topic/t", Transacted: true}, "DurableName"},
		{Config{Destination: "q", DeadLetterDestination: "/topic/t"}, "not a queue"},
		{Config{Destination: "q", DeadLetterDestination: "/exchange/e/k"}, "not a queue"},
		{Config{Destination: "q", DeadLetterDestination: "queue://q"}, "again"},
		{Config{Destination: "q", DeadLetterDestination: "/amq/queue/q"}, "again"},
		{Config{Destination: "orders.>"}, "again"},
		{Config{Destination: "orders.#", DeadLetterDestination: "orders.dead"}, "again"},
	} {
		if _, err := c.cfg.settings(); !errors.Is(err, pool.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: error %v, want ErrInvalid with %q", c.cfg, err, c.want)
		}
	}
}

func TestRetryDelayDoublesUpToItsLimit(t *testing.T) {
	s, err := Config{Destination: "q"}.settings()
	if err != nil || s.MaxAttempts != 5 {
		t.Fatalf("%d attempts, %v", s.MaxAttempts, err)
	}
	const ms = time.Millisecond
	for failures, want := range map[int]time.Duration{1: 100 * ms, 2: 200 * ms, 3: 400 * ms, 4: 800 * ms, 1000: 30 * time.Second} {
		if got := s.retryDelay(failures); got != want {
			t.Errorf("after %d failures: %v, want %v", failures, got, want)
		}
	}
}

func TestDeadLetterQueueIsNamedAfterItsSource(t *testing.T) {
	for from, want := range map[string]string{
		"orders": "/queue/orders.DLQ", "/topic/prices.*": "/queue/prices._.DLQ", "/amq/queue/q": "/queue/q.DLQ",
	} {
		if s, err := (Config{Destination: from}).settings(); err != nil || s.source.DeadLetters.String() != want {
			t.Errorf("%s: %v, %v; want %s", from, s.source.DeadLetters, err, want)
		}
	}
}
