package testkit

import (
	"path"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Channel returns a plain client's channel to the rig's RabbitMQ.
func (r *Rig) Channel() *amqp.Channel {
	r.Helper()
	conn, err := amqp.Dial(r.Real.AMQP091URL())
	OK(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	OK(r, err)
	return ch
}

// A RabbitQueue is a queue that a plain client has declared on RabbitMQ.
type RabbitQueue struct {
	Name string

	rig     *Rig
	channel *amqp.Channel
}

// Declare makes r.Queue a RabbitMQ queue with these arguments, until the test ends.
func (r *Rig) Declare(args amqp.Table) RabbitQueue { return r.declare(false, args) }

// DeclareAutoDelete makes r.Queue a RabbitMQ queue that is deleted when its last consumer leaves.
func (r *Rig) DeclareAutoDelete() RabbitQueue { return r.declare(true, nil) }

// OfType returns the arguments of a classic queue, a quorum queue or a stream.
func OfType(queueType string) amqp.Table { return amqp.Table{"x-queue-type": queueType} }

func (r *Rig) declare(autoDelete bool, args amqp.Table) RabbitQueue {
	r.Helper()
	q := RabbitQueue{Name: QueueName(r.NewQueue()), rig: r, channel: r.Channel()}
	_, err := q.channel.QueueDeclare(q.Name, true, autoDelete, false, false, args)
	OK(r, err)
	r.Cleanup(func() { _, _ = q.channel.QueueDelete(q.Name, false, false, false) })
	r.Queue, r.DeadLetters = "/amq/queue/"+q.Name, "/queue/"+q.Name+".DLQ"
	return q
}

// State returns the queue's number of consumers, and of messages that are ready for delivery.
func (q RabbitQueue) State() amqp.Queue {
	q.rig.Helper()
	state, err := q.channel.QueueDeclarePassive(q.Name, true, false, false, false, nil)
	OK(q.rig, err)
	return state
}

// Publish sends p to a RabbitMQ exchange with a plain client, and waits for its confirmation.
func (r *Rig) Publish(exchange, key string, p amqp.Publishing) {
	r.Helper()
	ch := r.Channel()
	OK(r, ch.Confirm(false))
	confirmation, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
	OK(r, err)
	Equal(r, "confirmed", confirmation.Wait(), true)
}

// GetAMQP091 removes the next message from a RabbitMQ queue with a plain client.
func (r *Rig) GetAMQP091(queue string) (d amqp.Delivery) {
	r.Helper()
	ch := r.Channel()
	Until(r, queue+" has a message", func() (ok bool) {
		var err error
		d, ok, err = ch.Get(QueueName(queue), true)
		OK(r, err)
		return ok
	})
	return d
}

// AwaitReplyQueueDeleted waits until RabbitMQ has deleted the reply queue of a
// requester that has left. It drops a STOMP connection whose message reaches a queue
// during its deletion. On other brokers this returns at once.
func (r *Rig) AwaitReplyQueueDeleted(replyTo string) {
	r.Helper()
	if !r.IsRabbitMQ() {
		return
	}
	Until(r, "the reply queue is deleted", func() bool {
		_, err := r.Channel().QueueDeclarePassive(path.Base(replyTo), false, false, false, false, nil)
		return err != nil && strings.Contains(err.Error(), "NOT_FOUND")
	})
}
