package engine

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

// A state is one of those in the diagram in docs/architecture.md.
type state string

const (
	inService state = "in service"
	needsPing state = "needs a ping"
	retired   state = "retired"
	closing   state = "closing"
	closed    state = "closed"
)

func wantState(t *testing.T, p *Pool, c *conn, want state, why retirement) {
	t.Helper()
	pass(0)
	p.mu.Lock()
	defer p.mu.Unlock()
	got := inService
	switch {
	case !slices.Contains(p.conns, c):
		got = closed
	case c.closing:
		got = closing
	case c.retired != "":
		got = retired
	case c.needsPing.Load():
		got = needsPing
	}
	if got != want || c.retired != why {
		t.Fatalf("the connection is %s (%q), want %s (%q)", got, c.retired, want, why)
	}
}

// idleConn returns a connection that has served one loan.
func idleConn(t *testing.T, p *Pool) *conn {
	l := acquire(t, p)
	release(t, l)
	return l.session.conn
}

func TestAnIdleConnectionIsPingedOnlyWhenACallerWantsIt(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		c := idleConn(t, p)
		wantState(t, p, c, inService, "")
		pass(2 * p.cfg.PingAfterIdle)
		wantState(t, p, c, needsPing, "")
		before := b.Calls(memdriver.Ping)
		if next := idleConn(t, p); next != c || before != 0 || b.Calls(memdriver.Ping) != 1 {
			t.Errorf("%d pings before the loan and %d after; the same connection: %v", before, b.Calls(memdriver.Ping), next == c)
		}
		wantState(t, p, c, inService, "")
	})
}

func TestAConnectionThatIgnoresItsPingIsReplaced(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		c := idleConn(t, p)
		b.Set(memdriver.Ping, memdriver.Hang)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := p.Ping(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		wantState(t, p, c, needsPing, "")
		next := idleConn(t, p)
		wantState(t, p, c, closed, byPing)
		wantState(t, p, next, inService, "")
	})
}

func TestAnOldConnectionClosesAfterItsLastUser(t *testing.T) {
	withPool(t, Config{MaxConnections: 1, MaxLifetime: time.Minute}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		l := acquire(t, p)
		c := l.session.conn
		pass(time.Minute)
		wantState(t, p, c, retired, byLifetime)
		answered := make(chan struct{})
		b.Set(memdriver.CloseConn, memdriver.Until(answered))
		release(t, l)
		wantState(t, p, c, closing, byLifetime)
		close(answered)
		wantState(t, p, c, closed, byLifetime)
	})
}

func TestARetiredConnectionServesAgainIfThereIsNoRoomForAnother(t *testing.T) {
	withPool(t, Config{MaxConnections: 1, MaxLifetime: time.Minute}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		held := acquire(t, p)
		c := held.session.conn
		pass(time.Minute)
		wantState(t, p, c, retired, byLifetime)
		second := acquire(t, p)
		wantState(t, p, c, inService, "")
		if second.session.conn != c || b.Peak() != 1 {
			t.Errorf("there were %d connections at once", b.Peak())
		}
		release(t, held)
		release(t, second)
		wantState(t, p, c, closed, byLifetime)
	})
}

func TestEachWayToTheEndOfAConnection(t *testing.T) {
	for why, tc := range map[retirement]struct {
		cfg Config
		end func(*Pool, *memdriver.Broker)
	}{
		byLevel:    {Config{CacheLevel: cachelevel.None}, func(*Pool, *memdriver.Broker) {}},
		byIdleness: {Config{IdleTimeout: time.Minute}, func(*Pool, *memdriver.Broker) { pass(2 * time.Minute) }},
		byLoss:     {Config{}, func(_ *Pool, b *memdriver.Broker) { b.BreakAll() }},
		byClose:    {Config{}, func(p *Pool, _ *memdriver.Broker) { _ = p.Close(context.Background()) }},
	} {
		t.Run(string(why), func(t *testing.T) {
			withPool(t, tc.cfg, func(t *testing.T, p *Pool, b *memdriver.Broker) {
				c := idleConn(t, p)
				tc.end(p, b)
				wantState(t, p, c, closed, why)
				if n := len(b.Conns()); n != 0 {
					t.Errorf("the broker has %d connections", n)
				}
			})
		})
	}
}

func TestALostConnectionDoesNotWaitForItsUsers(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		l := acquire(t, p)
		b.BreakAll()
		wantState(t, p, l.session.conn, closed, byLoss)
		release(t, l)
	})
}
