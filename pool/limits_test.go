package pool_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func TestConfigBeyondALimitIsRefusedWithThatLimit(t *testing.T) {
	for limit, cfg := range map[string]pool.Config{
		"MinConnections 4097 is above 4096": {MinConnections: 4097},
		"MaxLifetime 3.6µs is below 1ms":    {MaxLifetime: 3600},
		"CacheLevel":                        {CacheLevel: cachelevel.Level(strings.Repeat("x", 1<<20))},
	} {
		f, err := pool.New(new(memdriver.Broker), cfg)
		if err == nil {
			testkit.OK(t, f.Close(t.Context()))
		}
		if !errors.Is(err, pool.ErrInvalid) || !strings.Contains(err.Error(), limit) || len(err.Error()) > 200 {
			t.Errorf("got %.300v, want a short error with %q", err, limit)
		}
	}
	f, err := pool.New(new(memdriver.Broker), pool.Config{MinConnections: 4096, MaxLifetime: time.Millisecond})
	testkit.OK(t, err)
	testkit.OK(t, f.Close(t.Context()))
}

func TestTinyMaxReconnectDelayDoesNotRedialInASpin(t *testing.T) {
	cfg := pool.Config{MaxReconnectDelay: 2000, AcquireTimeout: 100 * time.Millisecond}
	testkit.InMemory(t, cfg, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(memdriver.Connect, memdriver.Fail(errors.New("down")))
		if r.Factory.Ping(t.Context()) == nil {
			t.Fatal("a broker that is down answered")
		}
		if dials := r.Memory.Calls(memdriver.Connect); dials < 2 || dials > 200 {
			t.Errorf("%d dials in %v", dials, cfg.AcquireTimeout)
		}
	})
}
