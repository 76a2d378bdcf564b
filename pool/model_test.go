package pool_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

// A poolModel drives a factory, and knows who should hold and who should wait.
type poolModel struct {
	t   *rapid.T
	cfg pool.Config
	b   *mem.Broker
	f   *pool.Factory

	callers []*modelCaller // in order of arrival, until they return or give up
	seen    map[*mem.Conn]bool
	down    bool
	closed  <-chan error
}

type modelCaller struct {
	cancel  context.CancelFunc
	done    <-chan error
	session *pool.Session // read only once done has delivered
	holds   bool
}

func (m *poolModel) capacity() int { return m.cfg.MaxConnections * m.cfg.MaxSessionsPerConnection }

func (m *poolModel) borrow() {
	ctx, cancel := context.WithCancel(context.Background())
	c := &modelCaller{cancel: cancel}
	c.done = testkit.Go(func() (err error) {
		c.session, err = m.f.Session(ctx)
		return err
	})
	m.callers = append(m.callers, c)
}

// leave has a caller return its session, or stop waiting for one.
func (m *poolModel) leave(i int) {
	c := m.callers[i]
	m.callers = slices.Delete(m.callers, i, i+1)
	c.cancel()
	if !c.holds && <-c.done != nil {
		return
	}
	if err := c.session.Close(context.Background()); err != nil {
		m.t.Fatalf("close: %v", err)
	}
}

func (m *poolModel) setDown(down bool) {
	m.down = down
	m.b.Set(mem.Connect, mem.Delay(20*time.Millisecond))
	if down {
		m.b.Set(mem.Connect, mem.Fail(mem.ErrBroken))
	}
}

// apply does one step, on the caller or connection that pick selects.
func (m *poolModel) apply(step string, pick int) {
	conns := m.b.Conns()
	switch {
	case step == "borrow":
		m.borrow()
	case step == "leave" && len(m.callers) > 0:
		m.leave(pick % len(m.callers))
	case step == "break connection" && len(conns) > 0:
		conns[pick%len(conns)].Break(mem.ErrBroken)
	case step == "break session" && len(conns) > 0:
		if sessions := conns[pick%len(conns)].Sessions(); len(sessions) > 0 {
			sessions[pick%len(sessions)].Break()
		}
	case step == "outage":
		m.setDown(!m.down)
	case step == "tick":
		time.Sleep(time.Duration(pick) * time.Millisecond)
	case step == "expire":
		time.Sleep(time.Duration(pick) * m.cfg.MaxLifetime / 50)
	case step == "settle" && !m.down:
		m.checkProgress()
	case step == "close" && pick < 10 && m.closed == nil:
		m.closed = testkit.Go(func() error { return m.f.Close(context.Background()) })
	}
}

// check collects the callers that were answered, and checks the limits.
func (m *poolModel) check() (holders int) {
	synctest.Wait()
	m.callers = slices.DeleteFunc(m.callers, func(c *modelCaller) bool {
		if len(c.done) == 0 {
			return false
		}
		err := <-c.done
		if err != nil && (m.closed == nil || !errors.Is(err, pool.ErrClosed)) {
			m.t.Fatalf("borrow: %v", err)
		}
		c.holds = err == nil
		return err != nil
	})

	lent := make(map[driver.Session]bool)
	for i, c := range m.callers {
		if !c.holds {
			continue
		}
		if i >= m.capacity() {
			m.t.Fatalf("caller %d holds a session out of turn", i)
		}
		_ = c.session.Raw(func(ds driver.Session) error {
			if lent[ds] {
				m.t.Fatalf("a session is lent twice")
			}
			if errors.Is(ds.(*mem.Session).Conn.Err(), pool.ErrClosed) {
				m.t.Fatalf("a connection was closed under its borrower")
			}
			lent[ds] = true
			return nil
		})
	}
	for _, c := range m.b.Conns() {
		m.seen[c] = true
	}
	for c := range m.seen {
		if c.Peak() > m.cfg.MaxSessionsPerConnection {
			m.t.Fatalf("%d sessions on a connection", c.Peak())
		}
	}
	s := m.f.Stats()
	if m.b.Peak() > m.cfg.MaxConnections || s.Loans != len(lent) || s.Waiting != len(m.callers)-len(lent) || s.Connections.Open != len(m.b.Conns()) {
		m.t.Fatalf("%d connections at the peak, %d of %d callers hold; %+v", m.b.Peak(), len(lent), len(m.callers), s)
	}
	return len(lent)
}

// checkProgress checks that, given time, nobody waits while there is capacity.
func (m *poolModel) checkProgress() {
	time.Sleep(4 * time.Second)
	want := min(len(m.callers), m.capacity())
	if got := m.check(); m.closed == nil && got != want {
		m.t.Fatalf("%d callers hold a session; want %d", got, want)
	}
}

func (m *poolModel) finish() {
	m.setDown(false)
	for len(m.callers) > 0 {
		m.leave(0)
	}
	if m.closed == nil {
		for range m.capacity() + 1 {
			m.borrow()
		}
		m.checkProgress()
		for len(m.callers) > 0 {
			m.leave(0)
		}
		m.apply("close", 0)
	}
	if err := <-m.closed; err != nil {
		m.t.Fatalf("close: %v", err)
	}
	if s := m.f.Stats(); len(m.b.Conns())+s.Connections.Open+s.Sessions.Open+s.Loans+s.Waiting != 0 {
		m.t.Fatalf("after Close: %+v", s)
	}
}

// Rapid prints the seed of a failure, and -rapid.seed repeats it.
func TestThePoolAgreesWithItsModel(t *testing.T) {
	steps := rapid.SampledFrom([]string{
		"borrow", "borrow", "borrow", "leave", "leave", "tick", "settle",
		"break connection", "break session", "outage", "expire", "close",
	})
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &poolModel{t: t, b: new(mem.Broker), seen: make(map[*mem.Conn]bool), cfg: pool.Config{
				CacheLevel:               rapid.SampledFrom(testkit.Levels).Draw(t, "level"),
				MaxConnections:           rapid.IntRange(1, 3).Draw(t, "connections"),
				MaxSessionsPerConnection: 1,
				AcquireTimeout:           -1,
				IdleTimeout:              10 * time.Second,
				MaxLifetime:              20 * time.Second,
			}}
			if m.cfg.CacheLevel != cachelevel.None {
				m.cfg.MinConnections = rapid.IntRange(0, m.cfg.MaxConnections).Draw(t, "minimum")
				m.cfg.MaxSessionsPerConnection = rapid.IntRange(1, 3).Draw(t, "sessions")
			}
			var err error
			if m.f, err = pool.New(m.b, m.cfg); err != nil {
				t.Fatal(err)
			}
			defer m.f.Close(testkit.Cancelled()) // it ends the goroutines of a failed run
			m.setDown(false)
			for range rapid.IntRange(10, 80).Draw(t, "steps") {
				m.apply(steps.Draw(t, "step"), rapid.IntRange(0, 99).Draw(t, "pick"))
				m.check()
			}
			m.finish()
		})
	})
}
