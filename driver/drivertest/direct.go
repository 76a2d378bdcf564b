package drivertest

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
)

// This file has the harness's means to use a driver directly.

func (h *harness) connector(opts Options) driver.Connector {
	h.Helper()
	c, err := h.cfg.NewConnector(opts)
	h.must("NewConnector", err)
	return c
}

// A link is a connection with one session.
type link struct {
	h       *harness
	conn    driver.Conn
	session driver.Session
}

func (h *harness) connect() *link { h.Helper(); return h.connectWith(Options{}) }

func (h *harness) connectWith(opts Options) *link {
	h.Helper()
	conn, err := h.connector(opts).Connect(h.ctx, driver.ConnectOptions{})
	h.must("Connect", err)
	h.Cleanup(func() { _ = conn.Close(h.ctx) }) // a check may have cut it
	return (&link{h: h, conn: conn}).sibling()
}

// sibling opens another session on the same connection.
func (l *link) sibling() *link {
	l.h.Helper()
	session, err := l.conn.OpenSession(l.h.ctx)
	l.h.must("OpenSession", err)
	return &link{h: l.h, conn: l.conn, session: session}
}

// A sender is a producer.
type sender struct {
	driver.Producer
	*link
}

func (l *link) sender(to driver.Destination) *sender {
	l.h.Helper()
	p, err := l.session.OpenProducer(l.h.ctx, to)
	l.h.must("OpenProducer", err)
	return &sender{Producer: p, link: l}
}

// queue starts a pipelined transfer.
func (s *sender) queue(m driver.Message) *outcome {
	s.h.Helper()
	o := newOutcome(s.conn)
	s.h.must("Send", s.Send(s.h.ctx, driver.Transfer{Message: m, Outcome: o, Pipelined: true}))
	return o
}

// try returns once the fate of m is known.
func (s *sender) try(m driver.Message) error {
	s.h.Helper()
	o := newOutcome(s.conn)
	if err := s.Send(s.h.ctx, driver.Transfer{Message: m, Outcome: o}); err != nil {
		return err
	}
	if m.Guarantee == driver.BestEffort {
		s.h.must("Flush", s.session.Flush(s.h.ctx))
	} else {
		await(s.h, "the Outcome", o.settled)
	}
	if calls := o.calls(); len(calls) > 0 {
		return calls[0].err
	}
	return nil
}

func (s *sender) send(m driver.Message) { s.h.Helper(); s.h.must("send", s.try(m)) }

// offer sends m, and returns nil or a refusal that matches allowed. After a refusal it shows
// that m was not sent and that s still works, by finding another message next in line at r.
func (s *sender) offer(m driver.Message, r *receiver, allowed error) error {
	s.h.Helper()
	err := s.try(m)
	if err == nil {
		return nil
	}
	s.h.mustBe("send", err, allowed)
	if errors.Is(err, driver.ErrRejected) || errors.Is(err, driver.ErrOutcomeUnknown) {
		s.h.Fatalf("send: got %v, want a refusal before anything is sent", err)
	}
	s.h.must("Producer.Err after a refusal", s.Err())
	s.send(message("after a refusal", m.Guarantee))
	r.expect("after a refusal")
	return err
}

// put stores one Durable message for each body, in order.
func (s *sender) put(bodies ...string) {
	s.h.Helper()
	outcomes := make([]*outcome, len(bodies))
	for i, body := range bodies {
		outcomes[i] = s.queue(message(body, driver.Durable))
	}
	s.h.must("Flush", s.session.Flush(s.h.ctx))
	for _, o := range outcomes {
		s.h.mustHaveSucceeded(o, driver.Durable)
	}
}

func (h *harness) put(to driver.Destination, bodies ...string) {
	h.Helper()
	h.connect().sender(to).put(bodies...)
}

// An outcome records the calls to its Settle.
type outcome struct {
	conn    driver.Conn
	settled chan struct{} // closed by the first call

	mu  sync.Mutex
	all []settlement
}

type settlement struct {
	err      error
	connDone bool
}

func newOutcome(conn driver.Conn) *outcome { return &outcome{conn: conn, settled: make(chan struct{})} }

func (o *outcome) Settle(err error) {
	s := settlement{err: err, connDone: isClosed(o.conn.Done())}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.all = append(o.all, s); len(o.all) == 1 {
		close(o.settled)
	}
}

func (o *outcome) calls() []settlement {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.all)
}

func (h *harness) mustHaveSucceeded(o *outcome, g driver.Guarantee) {
	h.Helper()
	calls, want := o.calls(), 1
	if g == driver.BestEffort {
		want = 0
	}
	for _, c := range calls {
		h.must("Settle", c.err)
	}
	if len(calls) != want {
		h.Fatalf("Settle was called %d times for a %v message, want %d", len(calls), g, want)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A receiver is a consumer.
type receiver struct {
	driver.Consumer
	*link
}

func subscription(from driver.Destination) driver.Subscription {
	return driver.Subscription{Destination: from, Prefetch: 64, PrefetchBytes: 16 << 20}
}

// subscribe consumes from a destination, on a new connection.
func (h *harness) subscribe(from driver.Destination) *receiver {
	h.Helper()
	return h.connect().receiver(subscription(from))
}

func (l *link) receiver(sub driver.Subscription) *receiver {
	l.h.Helper()
	r, err := l.tryReceiver(sub)
	l.h.must("OpenConsumer", err)
	return r
}

// receiverOrSkip ends the check if sub is unsupported.
func (l *link) receiverOrSkip(sub driver.Subscription) *receiver {
	l.h.Helper()
	r, err := l.tryReceiver(sub)
	l.h.skipIfUnsupported(err)
	l.h.must("OpenConsumer", err)
	return r
}

func (l *link) tryReceiver(sub driver.Subscription) (*receiver, error) {
	c, err := l.session.OpenConsumer(l.h.ctx, sub)
	if err != nil {
		return nil, err
	}
	l.h.Cleanup(func() { _ = c.Close(l.h.ctx) }) // a check may have cut it
	return &receiver{Consumer: c, link: l}, nil
}

// hold receives a message and leaves it unsettled.
func (r *receiver) hold() (*driver.Delivery, driver.Acknowledger) {
	r.h.Helper()
	d, ack, err := r.Receive(r.h.ctx)
	r.h.must("Receive", err)
	return d, ack
}

// take receives a message and acknowledges it.
func (r *receiver) take() *driver.Delivery {
	r.h.Helper()
	d, ack := r.hold()
	r.h.must("Delivery.Err", d.Err)
	r.h.must("Ack", ack.Ack(r.h.ctx, nil))
	return d
}

// expect takes messages with these bodies, in order.
func (r *receiver) expect(bodies ...string) {
	r.h.Helper()
	for _, want := range bodies {
		if got := r.take().Body; string(got) != want {
			r.h.Fatalf("received %.60q, want %.60q", got, want)
		}
	}
}

// expectSet takes messages with these bodies, in any order.
func (r *receiver) expectSet(bodies ...string) {
	r.h.Helper()
	got := make([]string, len(bodies))
	for i := range got {
		got[i] = string(r.take().Body)
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(bodies))) {
		r.h.Fatalf("received %q, want %q in any order", got, bodies)
	}
}

// expectEnd shows that nothing else waits at a destination, by sending one
// more message and finding it next in line.
func (r *receiver) expectEnd(at driver.Destination) {
	r.h.Helper()
	r.h.put(at, "the end")
	r.expect("the end")
}

func (r *receiver) expectLull() {
	r.h.Helper()
	d, _, err := r.Receive(r.h.within(lull))
	if err == nil {
		r.h.Fatalf("received %.60q, want nothing", d.Body)
	}
	r.h.mustBe("Receive", err, context.DeadlineExceeded)
}

func (r *receiver) close() { r.h.Helper(); r.h.must("Consumer.Close", r.Close(r.h.ctx)) }

// pair returns both ends of a fresh queue.
func (h *harness) pair() (*sender, *receiver) {
	h.Helper()
	q := h.queue()
	r := h.subscribe(q)
	return h.connect().sender(q), r
}
