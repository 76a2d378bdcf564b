package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

// These tests look inside the engine, so they cannot use package testkit, which imports it.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withPool runs test on synctest's clock, with a pool on the in-memory driver.
func withPool(t *testing.T, cfg Config, test func(*testing.T, *Pool, *memdriver.Broker)) {
	synctest.Test(t, func(t *testing.T) {
		broker := new(memdriver.Broker)
		p, err := New(broker, cfg, Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			if err := p.Close(ctx); errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
		}()
		test(t, p, broker)
	})
}

func acquire(t *testing.T, p *Pool) *Loan {
	t.Helper()
	l := new(Loan)
	if err := p.Acquire(t.Context(), l); err != nil {
		t.Fatal(err)
	}
	return l
}

func release(t *testing.T, l *Loan) {
	t.Helper()
	if err := l.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
}

// pass advances the clock, and lets the pool's goroutines finish what that starts.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
