package testbroker

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"github.com/go-stomp/stomp/v3/frame"
)

const headerRequeue = "requeue"

// ackResult is what an ACK or NACK asks for.
type ackResult uint8

const (
	accepted ackResult = iota
	requeued
	rejected
)

type delivery struct {
	number uint64 // within its subscription
	msg    *message
}

// unacked is a subscription's open deliveries, in order. One settled out of
// turn leaves a gap, with a nil message, until gaps are most of the list.
type unacked struct {
	list  fifo[delivery]
	count int
}

func (u *unacked) add(d delivery) {
	u.list.push(d)
	u.count++
}

func (u *unacked) search(number uint64) (int, bool) {
	list := u.list.items()
	if len(list) > 0 && list[0].number == number {
		return 0, true
	}
	return slices.BinarySearchFunc(list, number, func(d delivery, n uint64) int { return cmp.Compare(d.number, n) })
}

// indexOfNumber and indexOfMessage return -1 if the delivery is not open.
func (u *unacked) indexOfNumber(number uint64) int {
	if i, ok := u.search(number); ok && u.list.items()[i].msg != nil {
		return i
	}
	return -1
}

func (u *unacked) indexOfMessage(id uint64) int {
	return slices.IndexFunc(u.list.items(), func(d delivery) bool { return d.msg != nil && d.msg.id == id })
}

// take removes the deliveries from index first to index last, and passes each to settle.
func (u *unacked) take(first, last int, settle func(delivery)) {
	for i, list := first, u.list.items(); i <= last; i++ {
		if list[i].msg != nil {
			settle(list[i])
			list[i].msg = nil
			u.count--
		}
	}
	for u.list.len() > 0 && u.list.items()[0].msg == nil {
		u.list.pop()
	}
	if u.list.len() > 2*u.count+64 {
		u.list.replace(slices.DeleteFunc(u.list.items(), func(d delivery) bool { return d.msg == nil }))
	}
}

// restore undoes take.
func (u *unacked) restore(d delivery) {
	if i, gap := u.search(d.number); gap {
		u.list.items()[i] = d
	} else {
		u.list.replace(slices.Insert(u.list.items(), i, d))
	}
	u.count++
}

func (u *unacked) messages() []*message {
	messages := make([]*message, 0, u.count)
	for _, d := range u.list.items() {
		if d.msg != nil {
			messages = append(messages, d.msg)
		}
	}
	return messages
}

// acknowledge carries out an ACK or NACK.
func (c *Conn) acknowledge(req *request) error {
	var tx *transaction
	if id := req.Get(frame.Transaction); id != nil {
		if tx = c.transactions[string(id)]; tx == nil {
			return unknownTransaction(id)
		}
	}
	s, last, err := c.findDelivery(req)
	if s == nil {
		return err
	}
	result := accepted
	if req.Command == frame.NACK {
		if result = requeued; string(req.Get(headerRequeue)) == "false" {
			result = rejected
		}
	}
	first := last
	if s.ackMode == frame.AckClient {
		first = 0
	}
	s.unacked.take(first, last, func(d delivery) {
		if tx != nil {
			tx.acks = append(tx.acks, transactedAck{s, d, result})
		} else {
			s.queue.settle(d.msg, result)
		}
	})
	s.queue.dispatch()
	return nil
}

// findDelivery returns the subscription and index of the delivery that req names.
// Like ActiveMQ, it ignores one whose subscription has ended: it returns nil and no error.
func (c *Conn) findDelivery(req *request) (*subscription, int, error) {
	id := req.Get(frame.Id)
	if id == nil {
		return c.findDeliveryByMessage(req)
	}
	rest, ours := bytes.CutPrefix(id, c.ackPrefix)
	before, after, _ := bytes.Cut(rest, []byte{'-'})
	serial, number := parseID(before), parseID(after)
	if !ours || serial == 0 || serial > c.lastSub || number == 0 {
		return nil, 0, refusef("%s of %q, which was not delivered on this connection", req.Command, id)
	}
	for _, s := range c.subs {
		if s.serial != serial {
			continue
		}
		if i := s.unacked.indexOfNumber(number); i >= 0 {
			return s, i, nil
		}
		return nil, 0, refusef("%s of %q, which is not awaiting one", req.Command, id)
	}
	return nil, 0, nil
}

// findDeliveryByMessage serves STOMP 1.0 and 1.1.
func (c *Conn) findDeliveryByMessage(req *request) (*subscription, int, error) {
	id, subID := req.Get(frame.MessageId), req.Get(frame.Subscription)
	if subID != nil && c.findSubscription(subID) == nil {
		return nil, 0, nil
	}
	for _, s := range c.subs {
		if subID == nil || s.id == string(subID) {
			if i := s.unacked.indexOfMessage(parseID(id)); i >= 0 {
				return s, i, nil
			}
		}
	}
	return nil, 0, refusef("%s of message-id %q, which is not awaiting one", req.Command, id)
}

// parseID returns 0, which is never issued, unless b is a number.
func parseID(b []byte) uint64 {
	n, err := strconv.ParseUint(string(b), 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// settle applies an ACK or NACK to a delivered message. The caller dispatches afterwards.
func (q *queue) settle(m *message, result ackResult) {
	if result == accepted {
		q.b.stats.Acked++
		q.dest.acked++
	} else {
		q.b.stats.Nacked++
	}
	if result == requeued {
		q.putBack(m)
	} else {
		q.remove(m)
	}
}
