package testbroker

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/stomp"
)

const (
	headerPrefetchSize  = "activemq.prefetchSize"
	headerPrefetchCount = "prefetch-count"
	headerDurableName   = "activemq.subscriptionName"
	headerSelector      = "selector"

	defaultPrefetch = 1000
)

// subscription is one SUBSCRIBE. Broker.mu guards it.
type subscription struct {
	conn     *Conn
	queue    *queue
	id       string // the client's
	serial   uint64 // the broker's, never reused on this connection
	ackMode  string
	prefetch int
	prefix   []byte // how each MESSAGE begins
	ackField []byte // its ack header, up to the delivery's number

	deliveries uint64
	unacked    unacked
	cancelled  bool
}

type durableKey struct {
	clientID, name string
	conn           int64 // stands in for an absent client-id
}

func (c *Conn) durableKey(name []byte) durableKey {
	if c.clientID == "" {
		return durableKey{name: string(name), conn: c.id}
	}
	return durableKey{clientID: c.clientID, name: string(name)}
}

// subscriptionID falls back on the destination, as STOMP 1.0 allows.
func (c *Conn) subscriptionID(req *request) []byte {
	if id := req.Get(frame.Id); id != nil || c.escaping != stomp.NoEscaping {
		return id
	}
	return req.Get(frame.Destination)
}

func (c *Conn) findSubscription(id []byte) *subscription {
	for _, s := range c.subs {
		if s.id == string(id) {
			return s
		}
	}
	return nil
}

func (c *Conn) subscribe(req *request) error {
	id := c.subscriptionID(req)
	switch {
	case id == nil:
		return refusef("SUBSCRIBE has no id")
	case c.findSubscription(id) != nil:
		return refusef("duplicate subscription id %q", id)
	case len(req.Get(headerSelector)) > 0:
		return refusef("the test broker does not support selectors")
	}
	s := &subscription{conn: c, id: string(id), ackMode: string(req.Get(frame.Ack))}
	switch s.ackMode {
	case "":
		s.ackMode = frame.AckAuto
	case frame.AckAuto, frame.AckClient, frame.AckClientIndividual:
	default:
		return refusef("unknown ack mode %q", s.ackMode)
	}
	var err error
	if s.prefetch, err = parsePrefetch(req); err != nil {
		return err
	}
	if s.queue, err = c.queueFor(req); err != nil {
		return err
	}

	c.lastSub++
	s.serial = c.lastSub
	c.ackPrefix = fmt.Appendf(c.ackPrefix[:0], "%d-", c.id)
	s.ackField = fmt.Appendf(nil, "%s:%s%d-", frame.Ack, c.ackPrefix, s.serial)
	s.prefix = stomp.AppendField(stomp.AppendCommand(nil, frame.MESSAGE), c.escaping, frame.Subscription, id)
	c.subs = append(c.subs, s)
	c.out.delivering = true
	c.b.stats.Subscriptions++
	s.queue.subs = append(s.queue.subs, s)
	s.queue.dispatch()
	return nil
}

func parsePrefetch(req *request) (int, error) {
	for _, name := range []string{headerPrefetchSize, headerPrefetchCount} {
		value := req.Get(name)
		if value == nil {
			continue
		}
		n, err := strconv.Atoi(string(value))
		if err != nil || n < 0 {
			return 0, refusef("invalid %s %q", name, value)
		}
		if n == 0 && name == headerPrefetchCount {
			return math.MaxInt, nil
		}
		return n, nil
	}
	return defaultPrefetch, nil
}

// queueFor returns the queue that a SUBSCRIBE reads from.
func (c *Conn) queueFor(req *request) (*queue, error) {
	d, err := c.resolve(string(req.Get(frame.Destination)))
	name := req.Get(headerDurableName)
	switch {
	case err != nil:
		return nil, err
	case d.owner != nil && d.owner != c:
		return nil, refusef("%s belongs to another connection", d.name)
	case !d.topic && name != nil:
		return nil, refusef("a durable subscription needs a topic, not %s", d.name)
	case !d.topic:
		return d.queues[0], nil
	case name == nil:
		return d.addQueue(c.b), nil
	}
	key := c.durableKey(name)
	if q := c.b.durables[key]; q != nil {
		if q.dest == d && len(q.subs) == 0 {
			return q, nil
		}
		if err := c.b.deleteDurable(key); err != nil {
			return nil, err
		}
	}
	q := d.addQueue(c.b)
	q.durable, c.b.durables[key] = true, q
	return q, nil
}

func (b *Broker) deleteDurable(key durableKey) error {
	q := b.durables[key]
	switch {
	case q == nil:
		return refusef("no durable subscription %q", key.name)
	case len(q.subs) > 0:
		return refusef("durable subscription %q is in use", key.name)
	}
	delete(b.durables, key)
	q.dest.removeQueue(q)
	return nil
}

func (c *Conn) unsubscribe(req *request) error {
	if name := req.Get(headerDurableName); name != nil {
		return c.b.deleteDurable(c.durableKey(name))
	}
	id := c.subscriptionID(req)
	s := c.findSubscription(id)
	if s == nil {
		return refusef("no subscription %q", id)
	}
	s.cancel()
	return nil
}

// cancel ends the subscription and gives back what it has not acknowledged.
func (s *subscription) cancel() {
	q, c := s.queue, s.conn
	isThis := func(other *subscription) bool { return other == s }
	c.subs, q.subs = slices.DeleteFunc(c.subs, isThis), slices.DeleteFunc(q.subs, isThis)
	s.cancelled = true
	c.b.stats.Subscriptions--
	if q.dest.topic && !q.durable {
		q.dest.removeQueue(q)
	}
	q.putBack(s.unacked.messages()...)
	s.unacked = unacked{}
	q.dispatch()
}

func (s *subscription) hasRoom() bool {
	return (s.unacked.count < s.prefetch || s.ackMode == frame.AckAuto) && s.conn.out.hasRoom() && !s.conn.ended.Load()
}

// deliver puts a MESSAGE in the outbox. Its ack header is "<connection>-<serial>-<delivery number>".
func (s *subscription) deliver(m *message, again bool) {
	c, q := s.conn, s.queue
	c.b.stats.Delivered++
	q.dest.delivered++
	q.unacked++
	s.deliveries++

	buf := c.out.buf
	buf = append(buf, s.prefix...)
	buf = stomp.AppendIntField(buf, frame.MessageId, int64(m.id))
	if s.ackMode == frame.AckAuto {
		q.settle(m, accepted)
	} else {
		s.unacked.add(delivery{s.deliveries, m})
		buf = append(strconv.AppendUint(append(buf, s.ackField...), s.deliveries, 10), '\n')
	}
	if again {
		c.b.stats.Redelivered++
		buf = append(buf, headerRedelivered+":true\n"...)
	}
	buf = m.appendHead(buf, c.escaping)
	if len(m.body) < largeBody {
		c.out.buf = stomp.AppendBody(buf, m.body)
	} else {
		buf = append(buf, '\n')
		c.out.buf = buf
		c.out.insert(bodyInsert, m.body)
		c.out.buf = append(c.out.buf, 0)
	}
	c.scheduleWrite()
}

// resumeDeliveries refills the outbox. The subscriptions take turns at going
// first, or one with a backlog would starve the others.
func (c *Conn) resumeDeliveries() {
	if len(c.subs) > 1 {
		first := c.subs[0]
		c.subs[copy(c.subs, c.subs[1:])] = first
	}
	for _, s := range c.subs {
		s.queue.dispatch()
	}
}
