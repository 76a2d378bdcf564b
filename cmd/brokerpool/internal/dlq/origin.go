package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inspect"
	"github.com/brokerpool/brokerpool/pool"
)

// An origin is where a replay sends some of the messages.
type origin struct {
	to    driver.Destination
	queue string // empty for a topic or an exchange
	// proven says that it has confirmed a message. Until then messages go one at a time, since a
	// refusal may leave the outcome of all in flight unknown.
	proven bool
	// closed, if set, is why it gets no further message, which would overtake one that has failed.
	closed error
}

// originOf returns the same origin for each spelling of a destination.
func (r *replay) originOf(l *letter) *origin {
	destination := r.canonical(cmp.Or(r.To, l.origin()))
	o := r.origins[destination]
	if o == nil {
		o = new(origin)
		o.closed = r.resolve(o, destination)
		r.origins[strings.Clone(destination)] = o
	}
	return o
}

// resolve fills in o, or returns why no message can safely go there.
func (r *replay) resolve(o *origin, destination string) (err error) {
	const useTo = "; name a queue with --to"
	if destination == "" {
		return errors.New("it has no " + pool.DeadLetterOrigin + useTo)
	}
	if r.product == activeMQ {
		destination, _, _ = strings.Cut(destination, "?") // the listener's options
	}
	if o.to, err = driver.ParseDestination(destination); err != nil {
		return fmt.Errorf("its origin is %w%s", err, useTo)
	}
	name, isQueue := r.queueName(o.to)
	switch {
	case r.several(o.to):
		return errors.New("its origin is a list or a wildcard" + useTo)
	case o.to.Temporary():
		return errors.New("its origin was temporary" + useTo)
	case isQueue && name == r.name:
		return errors.New("it would go back to this queue")
	case isQueue:
		o.queue, o.to = name, r.address(name)
		return r.checkExists(o)
	case r.confirmsUnrouted():
		return errors.New("RabbitMQ confirms a STOMP message for a topic or an exchange even if no queue takes it; use amqp://" + useTo)
	case !r.Topics:
		return errors.New("its origin is a topic or an exchange, whose subscribers would all get it again; allow that with --topics, or name a queue with --to")
	}
	return nil
}

// checkExists returns an error if o's queue is known to be missing, or if it may be and a send would not show it.
func (r *replay) checkExists(o *origin) error {
	describer, ok := r.session.(inspect.Describer)
	if !ok || r.product != rabbitMQ {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.work, r.Timeout)
	defer cancel()
	switch err := describer.FindQueue(ctx, o.queue); {
	case errors.Is(err, driver.ErrDestinationGone):
		return explainMissing(o.queue, err)
	case err != nil && r.confirmsUnrouted():
		return fmt.Errorf("cannot tell over STOMP whether the queue %q exists; use amqp://: %w", o.queue, err)
	}
	return nil
}
