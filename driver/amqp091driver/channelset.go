package amqp091driver

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// maxChannels is how many channels a session keeps for publishing.
	maxChannels = 8
	// extraChannelShare is the part of a connection's channel_max that its sessions may keep
	// beyond their first channels: one in this many.
	extraChannelShare = 8
)

// A channelSet holds the channels that a session publishes on.
//
// RabbitMQ holds up a whole channel for a queue that does not answer, and closes a whole channel
// over one bad message. So each route with unconfirmed messages gets a channel of its own, while
// there are enough. A session that sends one message at a time has only one.
type channelSet struct {
	conn *conn
	// starved counts the transfers that wait for a channel to themselves because the connection has
	// none free. Meanwhile publishers release their channel after each message.
	starved atomic.Int32

	mu      sync.Mutex
	changed sync.Cond
	idle    []*channel
	shared  []*channel // those in use that another publisher may join, oldest first
	open    int        // including those that are being opened
	extra   int        // tokens of conn.extraChannels
}

func newChannelSet(c *conn, first *channel) *channelSet {
	s := &channelSet{conn: c, idle: []*channel{first}, open: 1}
	s.changed.L = &s.mu
	return s
}

// take returns a channel for t's publisher, which must give it to release. If alone is true, no
// other publisher gets that channel meanwhile.
func (s *channelSet) take(t *transfer) (ch *channel, alone bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for exhausted := false; ch == nil; {
		alone = t.needsOwnChannel()
		mayOpen := !exhausted || s.open == 0
		switch last := len(s.shared) - 1; {
		case len(s.idle) > 0:
			ch, s.idle = s.idle[len(s.idle)-1], s.idle[:len(s.idle)-1]
			if ch.native.IsClosed() {
				ch = nil
				s.open--
			}
		case mayOpen && (s.open <= s.extra || s.growLocked()):
			ch, err = s.openLocked()
		case !alone && last >= 0 && s.starved.Load() == 0 && !s.shared[last].native.IsClosed():
			// The newest was idle a short while ago, so it is the least likely to be held up.
			s.shared[last].publishers++
			s.changed.Broadcast() // t may have been the starved one that kept others from joining
			return s.shared[last], false, nil
		case mayOpen && s.open == s.extra+1: // one more, which release closes
			ch, err = s.openLocked()
		case alone && exhausted:
			s.starved.Add(1)
			s.changed.Wait()
			s.starved.Add(-1)
		default:
			s.changed.Wait()
		}
		if errors.Is(err, amqp.ErrChannelMax) && s.open > 0 { // the channels that it has will do
			exhausted, err = true, nil
		}
		if err != nil {
			return nil, false, err
		}
	}
	if ch.publishers = 1; !alone {
		s.shared = append(s.shared, ch)
		s.changed.Broadcast()
	}
	return ch, alone, nil
}

// growLocked reports whether the set may keep one more channel.
func (s *channelSet) growLocked() bool {
	if s.extra == maxChannels-1 {
		return false
	}
	select {
	case s.conn.extraChannels <- struct{}{}:
		s.extra++
		return true
	default:
		return false
	}
}

// openLocked releases s.mu while it waits for the broker.
func (s *channelSet) openLocked() (*channel, error) {
	s.open++
	s.mu.Unlock()
	ch, err := s.conn.openConfirmChannel()
	s.mu.Lock()
	if err != nil {
		s.open--
		s.changed.Broadcast()
	}
	return ch, err
}

func (s *channelSet) release(ch *channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ch.publishers--; ch.publishers > 0 {
		return
	}
	s.shared = slices.DeleteFunc(s.shared, func(other *channel) bool { return other == ch })
	if s.open > s.extra+1 {
		s.open--
		s.conn.Go(ch.close)
	} else {
		s.idle = append(s.idle, ch)
	}
	s.changed.Broadcast()
}

// close closes the channels, which must all have been released.
func (s *channelSet) close() {
	s.mu.Lock()
	idle, extra := s.idle, s.extra
	s.mu.Unlock()
	for _, ch := range idle {
		ch.close()
	}
	for range extra {
		<-s.conn.extraChannels
	}
}
