package stompdriver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
)

var errWorn = errors.New("the connection has had so many subscriptions that it is replaced, to free what the broker keeps for each")

// subscribeFields returns the headers of w's SUBSCRIBE, apart from its id.
func (k *consumer) subscribeFields(w *prefetch.Window) ([]field, error) {
	d, sub := k.conn.dialect, k.sub
	sub.Prefetch = w.Size
	fields, err := d.subscribe(sub)
	if err == nil {
		fields, err = k.conn.appendArguments(append(fields, field{queueNameHeader, k.queue}), sub)
	}
	if err != nil {
		return nil, err
	}
	if w.Size == 0 {
		fields = slices.DeleteFunc(fields, func(f field) bool {
			return slices.ContainsFunc(d.receiveNothing, func(other field) bool { return other.name == f.name })
		})
		fields = append(fields, d.receiveNothing...)
	}
	if !sub.StreamStart.IsZero() {
		fields = append(fields, d.streamStart(sub.StreamStart))
	}
	for _, f := range fields {
		if !k.conn.escaping.CanCarry(f.value, false) {
			return nil, invalid("the subscription's %s holds a character that this version of STOMP cannot carry", f.name)
		}
		if err := k.conn.checkCarriageReturn(f.name, f.value); err != nil {
			return nil, err
		}
	}
	if err := k.conn.checkHeaderCount(len(fields) + 3); err != nil { // with id, ack and receipt
		return nil, err
	}
	ack := frame.AckClientIndividual
	if sub.Replies {
		ack = frame.AckAuto
	}
	return append(fields, field{frame.Ack, ack}), nil
}

// subscribeLocked queues w's SUBSCRIBE.
func (k *consumer) subscribeLocked(w *prefetch.Window, fields []field) answer {
	c := k.conn
	c.subscriptions++
	w.ID = strconv.FormatUint(c.nextIDLocked(), 10)
	k.live = append(k.live, w)
	k.windows.Store(new(append(slices.Clone(*k.windows.Load()), w)))
	return c.requestLocked(kindSubscribe, func(b []byte, receipt uint64) []byte {
		return c.appendSubscription(b, frame.SUBSCRIBE, w.ID, fields, receipt)
	})
}

// window returns the subscription with the given id, or nil.
func (k *consumer) window(id []byte) *prefetch.Window {
	for _, w := range *k.windows.Load() {
		if w.ID == string(id) {
			return w
		}
	}
	return nil
}

// requeueStray reports whether an ERROR stands for a message that was on its way to a window
// as that was cancelled, and if so requeues it. Ending the connection would do too, but
// would delete an auto-delete queue.
func (c *conn) requeueStray(errorText string) bool {
	k, d := c.consumer.Load(), c.dialect
	if k == nil || d.nextAck == nil || k.lastAck.id == "" || k.sub.Once || k.inbox.isClosed() || !strings.Contains(errorText, d.strayDelivery) {
		return false
	}
	k.lastAck.id = d.nextAck(k.lastAck.id)
	return c.post(func(b []byte) []byte { return k.appendAck(b, frame.NACK, k.lastAck, 0) }) == nil
}

func (c *conn) wornLocked() bool {
	return c.dialect.maxSubscriptions > 0 && c.subscriptions >= c.dialect.maxSubscriptions
}

// stopResizing has the consumer, if there is one, send the acknowledgements that it holds.
func (c *conn) stopResizing() {
	if k := c.consumer.Load(); k != nil {
		k.resizer.Close()
	}
}

// subscriber is a consumer as a prefetch.Subscriber.
type subscriber struct{ *consumer }

func (s subscriber) Subscribe(w *prefetch.Window) error {
	fields, err := s.subscribeFields(w)
	c := s.conn
	c.mu.Lock()
	defer c.unlockAndWake()
	if w.Size == 0 && c.wornLocked() {
		return errWorn // no message is in hand, so this is the time for it
	}
	if err = cmp.Or(err, c.Err()); err == nil {
		s.adding.Store(true)
		s.answers = append(s.answers, s.subscribeLocked(w, fields))
	}
	return err
}

func (s subscriber) Cancel(w *prefetch.Window) {
	c := s.conn
	c.mu.Lock()
	defer c.unlockAndWake()
	if c.Err() != nil {
		return
	}
	s.live = slices.DeleteFunc(s.live, func(other *prefetch.Window) bool { return other == w })
	s.answers = append(s.answers, c.requestLocked(kindRequest, func(b []byte, receipt uint64) []byte {
		return c.appendSubscription(b, frame.UNSUBSCRIBE, w.ID, nil, receipt)
	}))
}

func (s subscriber) Sync(ctx context.Context) error {
	c := s.conn
	c.mu.Lock()
	answers := s.answers
	s.answers = nil
	c.mu.Unlock()
	for _, a := range answers {
		if err := a.wait(ctx); err != nil {
			return err
		}
	}
	s.adding.Store(false)
	// Until its receipt, a subscription that has ended may have had a message on its way.
	c.mu.Lock()
	defer c.mu.Unlock()
	s.windows.Store(new(slices.Clone(s.live)))
	return c.Err()
}

func (s subscriber) Fail(err error) { s.inbox.stall(err) }
