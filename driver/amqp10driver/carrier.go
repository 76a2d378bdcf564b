package amqp10driver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver/internal/amqpbase"
)

// By default RabbitMQ allows 64 sessions on a connection and 256 links on a session.
// One more ends them all, and the client does not reveal a broker's limits.
const (
	maxSessions = 64
	// nonCarriers is how many of a connection's sessions are left to consumers,
	// WithSession and spare sessions, which cannot share as carriers can.
	nonCarriers = 24
	maxLinks    = 240
	// linkWait is how long a producer waits for another to be closed.
	linkWait = 30 * time.Second
	// sessionWait is how long a consumer or WithSession waits for a native session.
	sessionWait = 30 * time.Second
)

// A carrier is the AMQP session under a driver session. Each has its own until a
// connection has maxCarriers or is full, and further ones share.
type carrier struct {
	conn  *conn
	users int           // guarded by conn.mu
	links chan struct{} // a token for each link

	// mu is held while a native session is begun or ended.
	mu     sync.Mutex
	native *amqp.Session
	over   bool
}

// begin waits for room for a session that its caller may keep for long. Its result
// goes to end, once.
func (c *conn) begin() (*amqp.Session, error) {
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

func (c *conn) end(s *amqp.Session) error {
	defer func() { <-c.longLived }()
	return c.endNative(s)
}

func (c *conn) discard(s *amqp.Session) { _ = c.end(s) }

// beginNative waits for room for one more session, which takes no longer than a
// spare session lasts. Its result goes to endNative, once.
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
	return s, c.explain(err)
}

func (c *conn) endNative(s *amqp.Session) error {
	defer func() { <-c.sessions }()
	return s.Close(forever)
}

// reserveCarrierLocked takes the room for one more carrier, if there is any now.
func (c *conn) reserveCarrierLocked() bool {
	switch len(c.carriers) {
	case 0:
		return true
	case c.maxCarriers:
		return false
	}
	select {
	case c.longLived <- struct{}{}:
		return true
	default:
		return false
	}
}

func (c *conn) joinCarrier() (*carrier, error) {
	c.mu.Lock()
	var k *carrier
	if c.reserveCarrierLocked() {
		k = &carrier{conn: c, links: make(chan struct{}, maxLinks)}
		c.carriers = append(c.carriers, k)
	} else {
		k = slices.MinFunc(c.carriers, func(a, b *carrier) int { return a.users - b.users })
	}
	k.users++
	c.mu.Unlock()
	if _, err := k.current(nil); err != nil {
		k.leave()
		return nil, err
	}
	return k, nil
}

// leave undoes joinCarrier. The last user ends the native session and its links.
func (k *carrier) leave() {
	c := k.conn
	c.mu.Lock()
	k.users--
	last := k.users == 0
	if last {
		c.carriers = slices.DeleteFunc(c.carriers, func(other *carrier) bool { return other == k })
		if len(c.carriers) > 0 {
			<-c.longLived
		}
	}
	c.mu.Unlock()
	if !last {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.over = true
	if k.native != nil {
		_ = c.endNative(k.native)
	}
}

// current returns the native session, after replacing it if it is dead.
func (k *carrier) current(dead *amqp.Session) (_ *amqp.Session, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.over {
		return nil, amqpbase.ErrSessionClosed
	}
	if dead != nil && k.native == dead {
		_ = k.conn.endNative(dead)
		k.native = nil
	}
	if k.native == nil {
		k.native, err = k.conn.beginNative()
	}
	return k.native, err
}

// reserveLink waits for room for one more link.
func (k *carrier) reserveLink(ctx context.Context) error {
	select {
	case k.links <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-k.conn.Done():
		return k.conn.Err()
	case <-time.After(linkWait):
		return fmt.Errorf("all %d links of the AMQP session stayed in use for %v; lower MaxProducersPerSession", maxLinks, linkWait)
	}
}

func (k *carrier) freeLink() { <-k.links }

// attach opens a link that has been reserved. If that could end the session under
// other links, it is tried on a spare session first.
func (k *carrier) attach(t *target) (*amqp.Sender, error) {
	c := k.conn
	unproven := t.permission != "" && !c.permitted.Has(t.permission)
	if unproven && len(k.links) > 1 {
		if err := c.probe(t); err != nil {
			return nil, err
		}
	}
	// The client does not say that a session has ended until it is used.
	var dead *amqp.Session
	for {
		native, err := k.current(dead)
		if err != nil {
			return nil, err
		}
		sender, err := native.NewSender(forever, t.address, &t.options)
		var ended *amqp.SessionError
		if errors.As(err, &ended) && dead == nil {
			dead = native
			// Others are about to attach to the new session, so it must not die too.
			if unproven {
				if err := c.probe(t); err != nil {
					return nil, err
				}
			}
			continue
		}
		if err == nil && unproven {
			c.permitted.Add(t.permission)
		}
		return sender, c.explain(err)
	}
}
