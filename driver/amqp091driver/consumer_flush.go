package amqp091driver

import (
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
)

const (
	// softLimit is how many settlements a channel sends to a quorum queue that has not yet written
	// them. It keeps further ones back until the queue catches up, and drops those if it closes.
	softLimit = 32
	// maxWriteTime is how long a quorum queue is given to write a settlement.
	maxWriteTime = 2 * time.Second
	// depthInterval is the pause between two looks at a queue's depth.
	depthInterval = 5 * time.Millisecond
)

// A burst is the latest run of settlements with no pause of maxWriteTime.
type burst struct {
	size int
	last time.Time
}

func (b *burst) add(now time.Time) {
	if now.Sub(b.last) > maxWriteTime {
		b.size = 0
	}
	b.size, b.last = b.size+1, now
}

// mayBeKeptBack reports whether the channel may still have some of the settlements.
func (b *burst) mayBeKeptBack() bool { return b.size > softLimit && time.Since(b.last) <= maxWriteTime }

// flushSettlements has the channel pass on the settlements that it keeps back. It runs as a step,
// just before the channel closes.
//
// It adds a consumer that gets no message, since a quorum queue answers basic.consume only after
// it has written what came before. A cancellation would do that too, but it starts the next
// single active consumer early, and returns the messages in flight ahead of older ones.
func (c *consumer) flushSettlements() {
	if c.sub.Prefetch <= softLimit || !c.burst.mayBeKeptBack() || len(c.consumes) == 0 || !c.mayBeQuorum() {
		return
	}
	args := amqp.Table{"x-credit": amqp.Table{"credit": int64(0), "drain": false}}
	if !c.conn.isVersion3() {
		// Version 4 has no consumer without credit. One that ranks last gets a message only
		// if all the others are full.
		if !c.emptiesBeforeRefill() {
			return
		}
		args = amqp.Table{rabbitmq.PriorityArgument: int32(math.MinInt32)}
	}
	if c.channel.Qos(1, 0, false) == nil { // a failure closes the channel, which Close reports
		_, _ = c.channel.Consume(c.queue, "brokerpool-last", false, false, false, false, args)
	}
}

// mayBeQuorum reports false for a queue that is known to be classic or a stream.
func (c *consumer) mayBeQuorum() bool {
	temporary := c.sub.Replies || c.route.Kind == rabbitmq.Exchange && c.sub.DurableName == ""
	return !temporary && !c.sub.Exclusive && !c.onStream.Load()
}

// emptiesBeforeRefill waits until the queue has no message ready, and reports true, or until it has
// filled the windows again, which shows that it has written their settlements.
func (c *consumer) emptiesBeforeRefill() (empty bool) {
	_ = c.conn.withTempChannel(func(ch *amqp.Channel) error { // a refusal must not close c.channel
		for c.burst.mayBeKeptBack() {
			q, err := ch.QueueDeclarePassive(c.queue, false, false, false, false, nil)
			// A queue that is slow to answer is reported with no messages and no consumers.
			if empty = err == nil && q.Messages == 0 && q.Consumers > 0; empty || err != nil || c.refilled() {
				return err
			}
			time.Sleep(depthInterval)
		}
		return nil
	})
	return empty
}

// refilled reports whether every window that has had a settlement is full.
func (c *consumer) refilled() bool {
	for w, b := range c.consumes {
		if b.settled && int(b.unsettled.Load()) < w.Size {
			return false
		}
	}
	return true
}
