package pool_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// An alarmed is a factory whose sender never waits long, and so keeps having its connection pinged.
type alarmed struct {
	factory  *pool.Factory
	template *producer.Template
	logs     *observer.ObservedLogs
}

func (a *alarmed) send(t *testing.T) error {
	return a.template.Send(testkit.Within(t, 100*time.Millisecond), "alarmed", pool.Message{})
}

// until sends until holds, which is given each outcome, reports true.
func (a *alarmed) until(t *testing.T, what string, holds func(error) bool) {
	ctx := testkit.Within(t, 40*time.Second)
	for err := a.send(t); !holds(err); err = a.send(t) {
		if ctx.Err() != nil {
			t.Errorf("still waiting for %s; the last send: %v", what, err)
			return
		}
	}
}

func TestRealAMemoryAlarmIsNamedSteadily(t *testing.T) {
	b := realbroker.Start(t, realbroker.RabbitMQ4, realbroker.Options{})
	factories := make(map[string]*alarmed)
	for _, p := range b.Protocols() {
		connector, err := testkit.Connector(p, b.URL(p), stompdriver.Config{})
		testkit.OK(t, err)
		core, logs := observer.New(zap.InfoLevel)
		f, err := pool.New(connector, pool.Config{Logger: zap.New(core)})
		testkit.OK(t, err)
		t.Cleanup(func() { _ = f.Close(testkit.Cancelled()) })
		tp, err := producer.New(f, producer.Config{})
		testkit.OK(t, err)
		testkit.OK(t, tp.Send(t.Context(), "alarmed", pool.Message{}))
		factories[string(p)] = &alarmed{f, tp, logs}
	}
	each := func(step func(name string, a *alarmed)) {
		var steps sync.WaitGroup
		for name, a := range factories {
			steps.Go(func() { step(name, a) })
		}
		steps.Wait()
	}

	b.Block(t)
	each(func(name string, a *alarmed) {
		a.until(t, name+" to name the alarm", func(err error) bool { return errors.Is(err, pool.ErrBlocked) })
		for range 40 {
			sent, pinged := a.send(t), a.factory.Ping(t.Context())
			if !errors.Is(sent, pool.ErrBlocked) || !errors.Is(sent, context.DeadlineExceeded) || !errors.Is(pinged, pool.ErrBlocked) || a.factory.Stats().BlockedConnections == 0 {
				t.Errorf("%s: send: %v; ping: %v; %+v", name, sent, pinged, a.factory.Stats())
				return
			}
		}
	})
	b.Unblock(t)
	each(func(name string, a *alarmed) {
		a.until(t, name+" to resume", func(err error) bool {
			return err == nil && a.logs.FilterMessageSnippet("no longer blocks").Len() > 0
		})
		if err, n := a.factory.Ping(t.Context()), a.logs.FilterMessageSnippet("is blocking publishers").Len(); err != nil || n != 1 {
			t.Errorf("%s: the block was logged %d times; ping: %v", name, n, err)
		}
	})
}
