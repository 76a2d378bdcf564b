package amqp10driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver/internal/base"
)

// By default RabbitMQ allows 64 sessions on a connection and 256 links on a session.
// One more ends them all, and the client does not reveal a broker's limits.
const (
	maxSessions = 64
	// reservedSessions is how many of a connection's sessions are left to consumers,
	// WithSession and temporary sessions, which cannot be shared.
	reservedSessions = 24
	maxLinks         = 240
	// linkWait is how long a producer waits for another to be closed.
	linkWait = 30 * time.Second
	// sessionWait is how long a consumer or WithSession waits for a native session.
	sessionWait = 30 * time.Second
)

// A senderSession is the AMQP session that holds a driver session's sender links. Each driver
// session has its own while the connection has room beside reservedSessions, and further ones share.
type senderSession struct {
	conn  *conn
	users int           // guarded by conn.mu
	links chan struct{} // a token for each link

	// mu is held while a native session is begun or ended.
	mu     sync.Mutex
	native *amqp.Session
	ended  bool // its last user has left
}

// beginLongLived waits for room for a session that its caller may keep for long. Its result
// goes to endLongLived, once.
func (c *conn) beginLongLived() (*amqp.Session, error) {
	select {
	case c.longLived <- struct{}{}:
	case <-c.Done():
		return nil, c.Err()
	case <-time.After(sessionWait):
		return nil, fmt.Errorf("the connection had no AMQP session to spare for %v; it may have %d (channel_max, at most %d), and each consumer takes one",
			sessionWait, cap(c.sessions), maxSessions)
	}
	s, err := c.beginNative()
	if err != nil {
		<-c.longLived
	}
	return s, err
}

func (c *conn) endLongLived(s *amqp.Session) error {
	defer func() { <-c.longLived }()
	return c.endNative(s)
}

func (c *conn) discardLongLived(s *amqp.Session) { _ = c.endLongLived(s) }

// beginNative waits for room for one more session, which at worst comes when a
// temporary session ends. Its result goes to endNative, once.
func (c *conn) beginNative() (*amqp.Session, error) {
	select {
	case c.sessions <- struct{}{}:
	case <-c.Done():
		return nil, c.Err()
	}
	s, err := c.client.NewSession(forever, nil)
	if err != nil {
		<-c.sessions
	}
	return s, c.translate(err)
}

func (c *conn) endNative(s *amqp.Session) error {
	defer func() { <-c.sessions }()
	return s.Close(forever)
}

// reserveSenderSessionLocked takes the room for one more senderSession, if there is any now.
func (c *conn) reserveSenderSessionLocked() bool {
	switch len(c.senderSessions) {
	case 0:
		return true
	case max(1, cap(c.sessions)-reservedSessions):
		return false
	}
	select {
	case c.longLived <- struct{}{}:
		return true
	default:
		return false
	}
}

func (c *conn) joinSenderSession() (*senderSession, error) {
	c.mu.Lock()
	var ss *senderSession
	if c.reserveSenderSessionLocked() {
		ss = &senderSession{conn: c, links: make(chan struct{}, maxLinks)}
		c.senderSessions = append(c.senderSessions, ss)
	} else {
		ss = slices.MinFunc(c.senderSessions, func(a, b *senderSession) int { return a.users - b.users })
	}
	ss.users++
	c.mu.Unlock()
	if _, err := ss.current(nil); err != nil {
		ss.leave()
		return nil, err
	}
	return ss, nil
}

// leave undoes joinSenderSession. The last user ends the native session and its links.
func (ss *senderSession) leave() {
	c := ss.conn
	c.mu.Lock()
	ss.users--
	last := ss.users == 0
	if last {
		c.senderSessions = slices.DeleteFunc(c.senderSessions, func(other *senderSession) bool { return other == ss })
		if len(c.senderSessions) > 0 {
			<-c.longLived
		}
	}
	c.mu.Unlock()
	if !last {
		return
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.ended = true
	if ss.native != nil {
		_ = c.endNative(ss.native)
	}
}

// current returns the native session, after replacing it if it is dead.
func (ss *senderSession) current(dead *amqp.Session) (_ *amqp.Session, err error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.ended {
		return nil, base.ErrSessionClosed
	}
	if dead != nil && ss.native == dead {
		_ = ss.conn.endNative(dead)
		ss.native = nil
	}
	if ss.native == nil {
		ss.native, err = ss.conn.beginNative()
	}
	return ss.native, err
}

// reserveLink waits for room for one more link.
func (ss *senderSession) reserveLink(ctx context.Context) error {
	select {
	case ss.links <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-ss.conn.Done():
		return ss.conn.Err()
	case <-time.After(linkWait):
		return fmt.Errorf("all %d links of the AMQP session stayed in use for %v; lower MaxProducersPerSession", maxLinks, linkWait)
	}
}

func (ss *senderSession) freeLink() { <-ss.links }

// attach opens a link that has been reserved. If that could end the session under
// other links, it is tried on a temporary session first.
func (ss *senderSession) attach(t *target) (*amqp.Sender, error) {
	c := ss.conn
	unchecked := t.permission != "" && !c.permitted.Has(t.permission)
	if unchecked && len(ss.links) > 1 {
		if err := c.probe(t); err != nil {
			return nil, err
		}
	}
	// The client does not say that a session has ended until it is used.
	var dead *amqp.Session
	for {
		native, err := ss.current(dead)
		if err != nil {
			return nil, err
		}
		sender, err := native.NewSender(forever, t.address, &t.options)
		var ended *amqp.SessionError
		if errors.As(err, &ended) && dead == nil {
			dead = native
			// Others are about to attach to the new session, so it must not die too.
			if unchecked {
				if err := c.probe(t); err != nil {
					return nil, err
				}
			}
			continue
		}
		if err == nil && unchecked {
			c.permitted.Add(t.permission)
		}
		return sender, c.translate(err)
	}
}
