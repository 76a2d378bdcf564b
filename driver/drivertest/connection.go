package drivertest

import (
	"context"
	"errors"
	"net"

	"github.com/brokerpool/brokerpool/driver"
)

var connectionChecks = []check{
	{"ConnectionLivesUntilClosed", func(h *harness) {
		n := h.network()
		l := h.connectWith(n.options())
		s := l.sender(h.queue())
		h.must("Ping", l.conn.Ping(h.ctx))
		h.must("Err while open", errors.Join(l.conn.Err(), l.session.Err(), s.Err()))
		if isClosed(l.conn.Done()) {
			h.Fatal("Done is closed on a live connection")
		}
		if n.unclosed() != 1 {
			h.Fatalf("Connect left %d connections from Options.Dial open, want 1", n.unclosed())
		}

		h.must("Close", l.conn.Close(h.ctx))
		h.mustBeClosed(n, s)
		h.must("second Close", l.conn.Close(h.ctx))
	}},

	{"CloseWithAnEndedContextAborts", func(h *harness) {
		n := h.network()
		s, r := h.pairWith(n.options())
		s.put("warm")
		n.dropReads()
		o := s.pipeline(message("in flight", driver.Durable))
		r.expect("warm", "in flight")

		_ = h.returns("Close", func() error { return s.conn.Close(h.cancelled()) }) // it may report the abort
		h.mustBeClass("Settle", h.settledOnce("when Close returned", o).err, driver.ErrOutcomeUnknown)
		h.mustBeClosed(n, s)
		_ = h.returns("second Close", func() error { return s.conn.Close(h.cancelled()) })
	}},

	{"ConnectEndsWithItsContext", func(h *harness) {
		n := h.network()
		ctx, cancel := context.WithCancel(h.ctx)
		defer cancel()
		c := h.connector(Options{Dial: func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := n.dial(ctx, kind, address)
			n.dropReads()
			context.AfterFunc(h.within(quietPeriod), cancel)
			return conn, err
		}})
		for _, when := range []string{"during the handshake", "beforehand"} {
			err := h.returns("Connect", func() error {
				conn, err := c.Connect(ctx, driver.ConnectOptions{})
				if err == nil {
					_ = conn.Close(ctx)
				}
				return err
			})
			h.mustBe("Connect with a context that ended "+when, err, context.Canceled)
		}
	}},

	{"UnreachableBrokerIsWorthRetrying", func(h *harness) {
		n := h.network()
		c := h.connector(n.options())
		n.down.Store(true)
		_, err := c.Connect(h.ctx, driver.ConnectOptions{})
		h.mustBe("Connect", err, errDown)
		if errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrLoginRefused) {
			h.Fatalf("Connect: %v would stop the pool from trying again", err)
		}
		n.down.Store(false)
		conn, err := c.Connect(h.ctx, driver.ConnectOptions{})
		h.must("Connect once the network is back", err)
		h.must("Close", conn.Close(h.ctx))
	}},

	{"ContextGovernsOnlyItsCall", func(h *harness) {
		q := h.queue()
		ctx, cancel := context.WithCancel(h.ctx)
		defer cancel()
		conn, err := h.connector(Options{}).Connect(ctx, driver.ConnectOptions{})
		h.must("Connect", err)
		defer conn.Close(h.ctx)
		session, err := conn.OpenSession(ctx)
		h.must("OpenSession", err)
		k, err := session.OpenConsumer(ctx, subscription(q))
		h.must("OpenConsumer", err)
		p, err := session.OpenProducer(ctx, q)
		h.must("OpenProducer", err)
		o := newOutcome(conn)
		h.must("Send", p.Send(ctx, driver.Transfer{Message: message("before", driver.Durable), Outcome: o}))
		cancel()

		await(h, "the Outcome", o.settled)
		h.mustHaveSucceeded(driver.Durable, o)
		l := &rawSession{h: h, conn: conn, session: session}
		(&sender{Producer: p, rawSession: l}).put("after")
		r := &receiver{Consumer: k, rawSession: l}
		r.expect("before", "after")
		r.close()
	}},

	{"ClosedHandlesRefuseWork", func(h *harness) {
		q := h.queue()
		r, l := h.subscribe(q), h.connect()
		other := l.newSession().sender(q)

		s := l.sender(q)
		h.must("Producer.Close", s.Close(h.ctx))
		h.mustFail("Producer.Err after its Close", s.Err())
		h.mustRefuseToSend(s)

		s = l.sender(q)
		h.must("Session.Close", l.session.Close(h.ctx))
		h.mustFail("Session.Err after its Close", l.session.Err())
		h.mustFail("Producer.Err after its session's Close", s.Err())
		h.mustRefuseToSend(s)
		_, err := l.session.OpenProducer(h.ctx, q)
		h.mustFail("OpenProducer after Session.Close", err)

		other.put("from another session")
		r.expect("from another session")
	}},

	// Every call must return once its context ends. One that needs the broker's answer must fail.
	{"SilentBrokerHoldsUpNoCall", func(h *harness) {
		calls := []struct {
			name        string
			needsAnswer bool
			call        func(context.Context, *sender, driver.Destination) error
		}{
			{"Ping", true, func(ctx context.Context, s *sender, _ driver.Destination) error { return s.conn.Ping(ctx) }},
			{"OpenSession", false, func(ctx context.Context, s *sender, _ driver.Destination) error {
				_, err := s.conn.OpenSession(ctx)
				return err
			}},
			{"OpenProducer", false, func(ctx context.Context, s *sender, q driver.Destination) error {
				_, err := s.session.OpenProducer(ctx, q)
				return err
			}},
			{"OpenConsumer", true, func(ctx context.Context, s *sender, q driver.Destination) error {
				_, err := s.session.OpenConsumer(ctx, subscription(q))
				return err
			}},
			{"Flush", true, func(ctx context.Context, s *sender, _ driver.Destination) error {
				t := driver.Transfer{Message: message("unanswered", driver.BestEffort), Outcome: newOutcome(s.conn)}
				return errors.Join(s.Send(ctx, t), s.session.Flush(ctx))
			}},
			{"Producer.Close", false, func(ctx context.Context, s *sender, _ driver.Destination) error { return s.Close(ctx) }},
			{"Session.Close", false, func(ctx context.Context, s *sender, _ driver.Destination) error { return s.session.Close(ctx) }},
			{"Conn.Close", false, func(ctx context.Context, s *sender, _ driver.Destination) error { return s.conn.Close(ctx) }},
		}
		for _, c := range calls {
			h.run(c.name, func(h *harness) {
				n := h.network()
				s, q := h.connectWith(n.options()).sender(h.topic()), h.queue()
				defer n.cut()
				n.dropReads()
				ctx := h.within(quietPeriod / 5)
				err := h.returns(c.name, func() error { return c.call(ctx, s, q) })
				if c.needsAnswer {
					h.mustBe(c.name, err, context.DeadlineExceeded)
				}
			})
		}
	}},
}

// mustBeClosed checks what holds once the connection of s has been closed.
func (h *harness) mustBeClosed(n *network, s *sender) {
	h.Helper()
	if n.unclosed() != 0 {
		h.Error("the socket is open after Close")
	}
	h.mustHaveEnded(s)
}

func (h *harness) mustHaveEnded(s *sender) {
	h.Helper()
	if !isClosed(s.conn.Done()) {
		h.Fatal("Done is open on a connection that has ended")
	}
	h.mustFail("Conn.Err", s.conn.Err())
	h.mustFail("Session.Err", s.session.Err())
	h.mustFail("Producer.Err", s.Err())
	h.mustFail("Ping", s.conn.Ping(h.ctx))
	_, err := s.conn.OpenSession(h.ctx)
	h.mustFail("OpenSession", err)
	h.mustRefuseToSend(s)
}

func (h *harness) mustRefuseToSend(s *sender) {
	h.Helper()
	for _, g := range guarantees {
		o := newOutcome(s.conn)
		h.mustFail("Send", s.Send(h.ctx, driver.Transfer{Message: message("refused", g), Outcome: o}))
		if len(o.calls()) > 0 {
			h.Error("Send returned an error and also called the Outcome")
		}
	}
}
