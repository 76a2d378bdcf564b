package testkit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// Queue is the destination of tests that need only one.
const Queue = "/queue/a"

// Levels are the cache levels that differ on a factory.
var Levels = []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer}

// AtEveryLevel runs test once for each of Levels.
func AtEveryLevel(t *testing.T, test func(*testing.T, cachelevel.Level)) {
	t.Helper()
	for _, level := range Levels {
		t.Run(level.String(), func(t *testing.T) { test(t, level) })
	}
}

// A SendRig is a factory and a template, which end with the test.
type SendRig[Broker any] struct {
	Broker   Broker
	Factory  *pool.Factory
	Template *producer.Template
	Logs     *observer.ObservedLogs // from level Info up

	t testing.TB
}

// Memory is a SendRig on the in-memory driver.
type Memory = SendRig[*memdriver.Broker]

// Wire is a SendRig on the embedded broker, over STOMP.
type Wire = SendRig[*testbroker.Broker]

// InMemory runs test on synctest's clock.
func InMemory(t *testing.T, cfg pool.Config, test func(*testing.T, *Memory)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b := new(memdriver.Broker)
		test(t, newRig(t, b, b, cfg))
	})
}

// InMemoryAtEveryLevel is InMemory with each of Levels in cfg.
func InMemoryAtEveryLevel(t *testing.T, cfg pool.Config, test func(*testing.T, *Memory)) {
	t.Helper()
	AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		cfg.CacheLevel = level
		InMemory(t, cfg, test)
	})
}

// OnWire starts an embedded broker and returns a SendRig on it.
func OnWire(t testing.TB, cfg pool.Config, broker testbroker.Config) *Wire {
	t.Helper()
	b, err := testbroker.Start(broker)
	OK(t, err)
	t.Cleanup(func() { OK(t, b.Close()) })
	connector, err := stompdriver.New(b.URL(), stompdriver.Config{})
	OK(t, err)
	if cfg.PingTimeout == 0 {
		cfg.PingTimeout = time.Minute // a loaded machine must not cost a connection
	}
	return newRig(t, b, connector, cfg)
}

func newRig[Broker any](t testing.TB, b Broker, connector driver.Connector, cfg pool.Config) *SendRig[Broker] {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	cfg.Logger = zap.New(core)
	f, err := pool.New(connector, cfg)
	OK(t, err)
	template, err := producer.New(f, producer.Config{})
	OK(t, err)
	t.Cleanup(func() { _ = f.Close(Cancelled()) }) // tests that care close it themselves
	return &SendRig[Broker]{Broker: b, Factory: f, Template: template, Logs: logs, t: t}
}

// Borrow returns a session.
func (r *SendRig[_]) Borrow() *pool.Session {
	r.t.Helper()
	s, err := r.Factory.Session(r.t.Context())
	OK(r.t, err)
	return s
}

// Return closes the sessions.
func (r *SendRig[_]) Return(sessions ...*pool.Session) {
	r.t.Helper()
	for _, s := range sessions {
		OK(r.t, s.Close(r.t.Context()))
	}
}

// Producer returns a producer of s.
func (r *SendRig[_]) Producer(s *pool.Session, destination string) *pool.Producer {
	r.t.Helper()
	p, err := s.Producer(r.t.Context(), destination)
	OK(r.t, err)
	return p
}

// Use borrows a session, sends a Durable message to each destination, and
// returns the session.
func (r *SendRig[_]) Use(destinations ...string) {
	r.t.Helper()
	s := r.Borrow()
	for _, to := range destinations {
		OK(r.t, r.Producer(s, to).Send(r.t.Context(), Message("x", pool.Durable)))
	}
	r.Return(s)
}

// Send sends body to Queue through the template.
func (r *SendRig[_]) Send(body string, g pool.Guarantee) error {
	return r.Template.Send(r.t.Context(), Queue, Message(body, g))
}

// Logged returns how many log lines hold text.
func (r *SendRig[_]) Logged(text string) int { return r.Logs.FilterMessageSnippet(text).Len() }

// Message returns a message with nothing else set.
func Message(body string, g pool.Guarantee) pool.Message {
	return pool.Message{Body: []byte(body), Guarantee: g}
}

// Underlying returns the in-memory session behind a loan.
func Underlying(t testing.TB, s *pool.Session) (under *memdriver.Session) {
	t.Helper()
	OK(t, s.Raw(func(ds driver.Session) error {
		under = ds.(*memdriver.Session)
		return nil
	}))
	return under
}

// Bodies returns what a destination of the embedded broker holds, in order.
func Bodies(b *testbroker.Broker, destination string) (bodies []string) {
	for _, m := range b.Messages(destination) {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// Within returns a context that ends after d.
func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Cancelled returns a context that has ended.
func Cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// Go runs call in a goroutine of a synctest bubble, and returns once all of
// them are blocked or done.
func Go(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

// Pass lets d pass in a synctest bubble, and all that is then due be done.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
