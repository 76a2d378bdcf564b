package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

const queue = "/queue/a"

type sendFunc func(context.Context, *driver.Message) error

// onEachSource runs test for each producerSource. repeats says whether it may use another connection.
func onEachSource(t *testing.T, test func(t *testing.T, b *memdriver.Broker, send sendFunc, repeats bool)) {
	sender := func(_ *testing.T, p *Pool) sendFunc {
		s := p.NewSender()
		return func(ctx context.Context, m *driver.Message) error { return s.Send(ctx, queue, m) }
	}
	dedicated := func(t *testing.T, p *Pool) driver.Session {
		c, err := p.dialDedicated(t.Context(), new(p.newWaitLimit()), driver.ConnectOptions{}, nil)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = c.close(t.Context()) })
		session, err := c.OpenSession(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return session
	}
	for name, tc := range map[string]struct {
		level   cachelevel.Level
		repeats bool
		open    func(*testing.T, *Pool) sendFunc
	}{
		"a shared session":        {cachelevel.Producer, true, sender},
		"a loan for each message": {cachelevel.Connection, true, sender},
		"a loan": {open: func(t *testing.T, p *Pool) sendFunc {
			l := acquire(t, p)
			context.AfterFunc(p.Stopping(), func() { _ = l.Close(context.Background()) })
			lp, err := l.Producer(t.Context(), queue)
			if err != nil {
				t.Fatal(err)
			}
			return lp.Send
		}},
		"a subscription": {open: func(t *testing.T, p *Pool) sendFunc {
			s := &Subscription{pool: p, session: session{pool: p, conn: new(conn), driver: dedicated(t, p)}, failures: bestEffortErrors{pool: p}}
			return func(ctx context.Context, m *driver.Message) error { return s.Send(ctx, nil, queue, m) }
		}},
		"a dead letter": {open: func(t *testing.T, p *Pool) sendFunc {
			c := &deadLetterConn{session: dedicated(t, p)}
			s := &Subscription{pool: p, source: new(Source), deadLetters: driver.Destination{Name: "a"}}
			return func(ctx context.Context, m *driver.Message) error {
				_, err := c.store(ctx, s, m)
				return err
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, Config{CacheLevel: tc.level}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
				test(t, b, tc.open(t, p), tc.repeats)
			})
		})
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("got %v, want %v", err, target)
		}
	}
}

func wantReceived(t *testing.T, b *memdriver.Broker, want ...string) {
	t.Helper()
	if got := b.Received(queue); !slices.Equal(got, want) {
		t.Errorf("the broker has %q, want %q", got, want)
	}
}

func TestEverySourceChecksAMessageBeforeTheDriverSeesIt(t *testing.T) {
	onEachSource(t, func(t *testing.T, b *memdriver.Broker, send sendFunc, _ bool) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		wantError(t, send(ended, &driver.Message{}), driver.ErrNotSent, context.Canceled)
		wantError(t, send(t.Context(), &driver.Message{TTL: -1}), driver.ErrNotSent, driver.ErrInvalid)
		wantError(t, send(t.Context(), &driver.Message{GroupID: "g"}), driver.ErrNotSent, driver.ErrUnsupported)
		if n := b.Calls(memdriver.Send); n != 0 {
			t.Errorf("the driver saw %d messages", n)
		}
	})
}

func TestEverySourceReportsTheBrokersAnswerToItsOwnMessage(t *testing.T) {
	onEachSource(t, func(t *testing.T, b *memdriver.Broker, send sendFunc, _ bool) {
		b.Set(memdriver.Deliver, func(ctx context.Context, c *memdriver.Conn) error {
			return errors.Join(memdriver.Delay(100*time.Millisecond)(ctx, c), memdriver.ErrBroken)
		})
		wantError(t, send(t.Context(), &driver.Message{Body: []byte("refused")}), driver.ErrRejected, memdriver.ErrBroken)

		// This one's refusal comes after its sender has gone, and must not reach the next sender.
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		wantError(t, send(brief, &driver.Message{Body: []byte("abandoned")}), driver.ErrOutcomeUnknown, context.DeadlineExceeded)
		b.Set(memdriver.Deliver, nil)
		wantError(t, send(t.Context(), &driver.Message{Body: []byte("stored")}), nil)
		wantReceived(t, b, "stored")
	})
}

func TestOnlyASenderRepeatsAMessageThatWasNotWritten(t *testing.T) {
	onEachSource(t, func(t *testing.T, b *memdriver.Broker, send sendFunc, repeats bool) {
		b.Set(memdriver.Send, memdriver.Hook(breakConn).On(1))
		err := send(t.Context(), &driver.Message{Body: []byte("once")})
		if repeats {
			wantError(t, err, nil)
			wantReceived(t, b, "once")
		} else {
			wantError(t, err, driver.ErrNotSent, memdriver.ErrBroken)
			wantReceived(t, b)
		}
	})
}

func TestNoSourceRepeatsAMessageThatWasWritten(t *testing.T) {
	onEachSource(t, func(t *testing.T, b *memdriver.Broker, send sendFunc, _ bool) {
		b.Set(memdriver.Deliver, breakConn)
		wantError(t, send(t.Context(), &driver.Message{}), driver.ErrOutcomeUnknown, memdriver.ErrBroken)
		if n := b.Calls(memdriver.Send); n != 1 {
			t.Errorf("it was sent %d times", n)
		}
	})
}

func TestASendersRepeatsAreBoundedAndCounted(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		b.Set(memdriver.Send, breakConn)
		s := p.NewSender()
		wantError(t, s.Send(t.Context(), queue, &driver.Message{}), driver.ErrNotSent, memdriver.ErrBroken)
		if tries := b.Calls(memdriver.Send); tries != p.maxRepeats()+1 || s.Repeats() != int64(tries-1) {
			t.Errorf("%d tries, and %d repeats counted", tries, s.Repeats())
		}
		pass(time.Minute)
		checkCounts(t, p, true)
	})
}

func breakConn(_ context.Context, c *memdriver.Conn) error {
	c.Break(memdriver.ErrBroken)
	return nil
}

func TestAnExplainedErrorStillUnwrapsToItsCause(t *testing.T) {
	for name, blocked := range map[string]error{"a stall": nil, "a block": driver.ErrBlocked} {
		t.Run(name, func(t *testing.T) {
			withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
				b.Set(memdriver.Deliver, func(ctx context.Context, c *memdriver.Conn) error {
					c.SetBlocked(blocked)
					return memdriver.Delay(time.Minute/2)(ctx, c)
				})
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				err := p.NewSender().Send(ctx, queue, &driver.Message{})
				cause := errors.Unwrap(err)
				if !errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, driver.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "; the broker") {
					t.Errorf("%q unwraps to %q", err, cause)
				}
				wantError(t, err, driver.ErrOutcomeUnknown)
			})
		})
	}
}

type panicsInFlush struct{ driver.Session }

func (panicsInFlush) Flush(context.Context) error { panic("boom") }

func TestAPanicInABackgroundFlushCostsOnlyItsSession(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		s := p.NewSender()
		wantError(t, s.Send(t.Context(), queue, &driver.Message{Body: []byte("before"), Guarantee: driver.BestEffort}), nil)
		p.mu.Lock()
		shared := p.routes.last.Load().shared
		shared.driver = panicsInFlush{shared.driver}
		p.mu.Unlock()
		pass(time.Second)
		wantError(t, s.Send(t.Context(), queue, &driver.Message{Body: []byte("after")}), nil)
		wantReceived(t, b, "before", "after")
	})
}

func TestARepeatIsCountedWhileItsSendStillWaits(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		answer, sent, s := make(chan struct{}), make(chan error), p.NewSender()
		b.Set(memdriver.Send, memdriver.Hook(breakConn).On(1))
		b.Set(memdriver.Deliver, memdriver.Until(answer))
		go func() { sent <- s.Send(t.Context(), queue, &driver.Message{}) }()
		pass(time.Second)
		if n := s.Repeats(); n != 1 {
			t.Errorf("%d repeats are counted, want 1", n)
		}
		close(answer)
		wantError(t, <-sent, nil)
	})
}
