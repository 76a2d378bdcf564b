package amqp091driver

import (
	"errors"
	"hash/maphash"
	"strconv"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A publisher writes a session's messages for one exchange and routing key in order, whichever
// producers they come from, and waits for their confirmations. What it waits for holds up no
// other publisher.
type publisher struct {
	session              *session
	key                  publisherKey
	users                atomic.Int32 // producers and transfers; see session.publisherOf
	window               *amqpclient.Window
	toPublish, toConfirm *amqpclient.Queue[*transfer]

	mu      sync.Mutex
	settled sync.Cond
	// channel is set while any transfer is unconfirmed. Changing it then could reorder them.
	channel     *channel
	unconfirmed int
}

type publisherKey struct{ exchange, routingKey string }

func newPublisher(s *session, key publisherKey) *publisher {
	p := &publisher{session: s, key: key, window: s.NewWindow()}
	p.toPublish, p.toConfirm = amqpclient.NewQueue(s.conn.Conn, p.publish), amqpclient.NewQueue(s.conn.Conn, (*transfer).await)
	p.settled.L = &p.mu
	return p
}

// publish writes a transfer, on a new channel if the broker has closed the old.
func (p *publisher) publish(t *transfer) {
	t.StartConfirmTimeout()
	c := p.session.conn
	for {
		err := c.Err()
		var alone bool
		if err == nil {
			alone, err = p.joinChannel(t)
		}
		if err != nil {
			t.finish(fault.NotSent(err))
			return
		}
		if err = amqp.ErrClosed; !t.channel.native.IsClosed() {
			t.confirmation, err = t.channel.native.PublishWithDeferredConfirm(p.key.exchange, p.key.routingKey, t.mandatory, false, t.message)
		}
		if err == nil {
			t.message.Body, t.message.Headers = nil, nil
			if p.toConfirm.Push(t); alone {
				p.awaitConfirms()
			}
			return
		}
		p.leaveChannel(t)
		if !errors.Is(err, amqp.ErrClosed) { // a write failed part of the way
			t.finish(fault.Unknown(c.translate(err)))
			return
		}
		p.awaitConfirms()
	}
}

// joinChannel sets t's channel and key, and reports whether t must be confirmed before the next is
// published. Unless it fails, leaveChannel must follow.
func (p *publisher) joinChannel(t *transfer) (alone bool, err error) {
	if t.needsOwnChannel() || p.session.channels.starved.Load() > 0 {
		p.awaitConfirms()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unconfirmed++; p.channel == nil { // so nothing else wants p.mu while take waits
		if p.channel, alone, err = p.session.channels.take(t); err != nil {
			p.unconfirmed--
			return false, err
		}
	}
	t.channel = p.channel
	if t.message.MessageId == "" {
		var id [40]byte
		t.message.MessageId = string(strconv.AppendUint(append(id[:0], t.channel.idPrefix...), t.channel.lastID.Add(1), 10))
	}
	t.key = returnKey{p.key.exchange, p.key.routingKey, t.message.MessageId, maphash.Bytes(bodySeed, t.message.Body)}
	for !t.channel.add(t) {
		p.settled.Wait()
	}
	return alone, nil
}

func (p *publisher) leaveChannel(t *transfer) {
	t.channel.remove(t)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unconfirmed--; p.unconfirmed == 0 {
		p.session.channels.release(p.channel)
		p.channel = nil
	}
	p.settled.Signal()
}

// awaitConfirms waits until no transfer is unconfirmed, which is so at the latest when the connection ends.
func (p *publisher) awaitConfirms() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.unconfirmed > 0 {
		p.settled.Wait()
	}
}
