package target

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool"
)

// A QueueType is one of RabbitMQ's types of queue. It serves as a flag's value. The zero
// value is whatever the broker makes of a queue that is first used.
type QueueType string

// The types that can be asked for.
const (
	Classic QueueType = "classic"
	Quorum  QueueType = "quorum"
)

// Set reads a type's name.
func (q *QueueType) Set(name string) error {
	known := QueueType(strings.ToLower(name))
	if known != Classic && known != Quorum {
		return fmt.Errorf("want %s or %s", Classic, Quorum)
	}
	*q = known
	return nil
}

// String returns the type's name.
func (q QueueType) String() string { return string(q) }

// Type names the value in a flag's help.
func (QueueType) Type() string { return "TYPE" }

// arguments returns nil for the zero value.
func (q QueueType) arguments() *pool.Header {
	if q == "" {
		return nil
	}
	return &pool.Header{amqp.QueueTypeArg: string(q)}
}

// QueueOfType is like Queue, for a queue of that type. Only RabbitMQ has other types than
// the zero value.
func (t *Target) QueueOfType(ctx context.Context, purpose string, kind QueueType) (string, error) {
	switch {
	case kind == "":
		return t.Queue(purpose), nil
	case t.Plain.Product != stomp.RabbitMQ:
		return "", fmt.Errorf("--queue-type is only for RabbitMQ, and this is %v", t)
	case ctx.Err() != nil:
		return "", ctx.Err()
	}
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	q := ownQueue{name: t.prefix + purpose, kind: kind}
	if err := t.declare(ctx, q); err != nil {
		_ = t.delete(ctx, q) // in case only the answer was lost
		return "", fmt.Errorf("declare the %v queue %s: %w", kind, q.name, err)
	}
	return t.own(q), nil
}

// Empty is Drain for a caller that needs no message to come back. A quorum queue forgets the
// acknowledgements that it has not written when their channel closes. So a queue that
// was declared here is replaced, and any other on RabbitMQ is drained until it has nothing.
func (t *Target) Empty(ctx context.Context, queue string) error {
	t.mu.Lock()
	queues := t.queues
	t.mu.Unlock()
	if i := slices.IndexFunc(queues, func(q ownQueue) bool { return q.kind != "" && q.destination() == queue }); i >= 0 {
		ctx, cancel := uninterrupted(ctx)
		defer cancel()
		err := t.delete(ctx, queues[i])
		if err == nil {
			err = t.declare(ctx, queues[i])
		}
		if err != nil {
			return fmt.Errorf("replace the queue %s: %w", queues[i].name, err)
		}
		return nil
	}
	for {
		if n, err := t.Drain(ctx, queue, nil); err != nil || n == 0 || t.Plain.Product != stomp.RabbitMQ {
			return err
		}
	}
}

// uninterrupted returns the context for a declaration. One that was given up could reach
// the broker after the clean-up.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), stallTimeout)
}

func (t *Target) declare(ctx context.Context, q ownQueue) error {
	if t.Plain.Protocol == dial.STOMP {
		return t.subscribeAnd(ctx, pool.ConsumerConfig{Destination: "/queue/" + q.name, Arguments: q.kind.arguments()}, (*pool.Consumer).Close)
	}
	return t.onChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.name, true, false, false, false, amqp.Table(*q.kind.arguments()))
		return err
	})
}

func (t *Target) delete(ctx context.Context, q ownQueue) error {
	switch {
	case t.Plain.Product != stomp.RabbitMQ:
		return errors.ErrUnsupported
	case t.Plain.Protocol == dial.STOMP:
		// STOMP has one way to delete a queue: a durable subscription is a queue of its
		// name, and can be removed.
		return t.subscribeAnd(ctx, pool.ConsumerConfig{Destination: t.Topic("unused"), DurableName: q.name, Arguments: q.kind.arguments()}, (*pool.Consumer).Unsubscribe)
	}
	return t.onChannel(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(q.name, false, false, false)
		return err
	})
}

// subscribeAnd subscribes on a connection of its own, and ends the subscription with end.
func (t *Target) subscribeAnd(ctx context.Context, cfg pool.ConsumerConfig, end func(*pool.Consumer, context.Context) error) error {
	f, err := pool.New(t.Connector, pool.Config{AcquireTimeout: load.ConnectTimeout})
	if err != nil {
		return err
	}
	cfg.Prefetch = 1
	c, err := f.Consumer(ctx, cfg)
	if err == nil {
		err = end(c, ctx)
	}
	return errors.Join(err, f.Close(ctx))
}

// onChannel calls f with an AMQP 0-9-1 channel. RabbitMQ speaks 0-9-1 wherever it speaks 1.0.
func (t *Target) onChannel(ctx context.Context, f func(*amqp.Channel) error) error {
	conn, err := t.Plain.DialAMQP091(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	return f(ch)
}
