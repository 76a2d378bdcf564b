package amqpbase

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// queueAnswerTime is less than a node takes to restart, so a queue that answers within it
	// did not lose its node.
	queueAnswerTime = 2 * time.Second
	// maxQueueQuestions bounds the channels or sessions that wait for queues to answer. RabbitMQ
	// can take a minute to give up on one.
	maxQueueQuestions = 8
	// questionShare is the part of a connection's channels that may wait so: one in this many.
	questionShare = 8
)

var errQueueSilent = fmt.Errorf("it did not answer within %v", queueAnswerTime)

// Nacks finds out what RabbitMQ meant by a negative confirmation of a message for one queue. It
// sends the same one when the queue is full, and when the queue has failed, perhaps after storing
// the message. Only a full queue answers a question that is asked afterwards.
type Nacks struct {
	life      *Life
	find      func(queue string) error
	questions chan struct{} // a token for each call of find

	mu sync.Mutex
	// waiting has an entry for each queue that is being asked, with the nacks that came since.
	waiting map[rabbitmq.Route][]func(error)
	// overdue has the queues whose answer is late.
	overdue map[rabbitmq.Route]bool
}

// NewNacks returns one for a connection that may have channelMax channels or sessions. find takes
// one of them, and returns nil if the named queue answers.
func NewNacks(l *Life, channelMax int, find func(queue string) error) *Nacks {
	questions := min(max(channelMax/questionShare, 1), maxQueueQuestions)
	return &Nacks{
		life: l, find: find, questions: make(chan struct{}, questions),
		waiting: make(map[rabbitmq.Route][]func(error)), overdue: make(map[rabbitmq.Route]bool),
	}
}

// Explain passes the fate of a message that was nacked on its way to r to settle, and does not
// wait. The nacks that come while a queue is being asked share the next question. If the queue is a
// requester's and has gone, the error matches driver.ErrDestinationGone.
func (n *Nacks) Explain(r rabbitmq.Route, settle func(error)) {
	n.mu.Lock()
	if n.overdue[r] {
		n.mu.Unlock()
		settle(nackResult(r, errQueueSilent))
		return
	}
	earlier, asking := n.waiting[r]
	n.waiting[r] = append(earlier, settle)
	n.mu.Unlock()
	if !asking {
		n.life.Go(func() { n.drain(r) })
	}
}

func (n *Nacks) drain(r rabbitmq.Route) {
	for {
		n.mu.Lock()
		batch, overdue := n.waiting[r], n.overdue[r]
		if len(batch) == 0 {
			delete(n.waiting, r)
			n.mu.Unlock()
			return
		}
		n.waiting[r] = nil
		n.mu.Unlock()

		answer := errQueueSilent
		if !overdue {
			answer = n.ask(r)
		}
		result := nackResult(r, answer)
		for _, settle := range batch {
			settle(result)
		}
	}
}

// ask returns find's answer, or errQueueSilent if that comes late.
func (n *Nacks) ask(r rabbitmq.Route) error {
	late := time.After(queueAnswerTime)
	select {
	case n.questions <- struct{}{}:
	case <-late:
		return errQueueSilent
	}
	answer := make(chan error, 1)
	n.life.Go(func() {
		err := n.find(r.Key)
		<-n.questions
		n.mu.Lock()
		defer n.mu.Unlock()
		answer <- err
		delete(n.overdue, r)
	})
	select {
	case err := <-answer:
		return err
	case <-late:
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(answer) == 0 {
		n.overdue[r] = true
	}
	return errQueueSilent
}

func nackResult(r rabbitmq.Route, answer error) error {
	switch {
	case answer == nil:
		return fault.Rejected(fmt.Errorf("queue %q is full, or takes no messages now", r.Key))
	case r.Kind == rabbitmq.Reply && errors.Is(answer, driver.ErrDestinationGone):
		return fault.Rejected(answer)
	}
	return Bystander(fmt.Errorf("queue %q is full, or has failed and may have the message; asking it which: %w", r.Key, answer))
}

// Bystander returns the fate of a message that cause left unconfirmed, where cause may be about
// another destination. The result does not match driver.ErrDestinationGone, even if cause does.
func Bystander(cause error) error { return fault.Unknown(notGone{cause}) }

type notGone struct{ cause error }

func (e notGone) Error() string      { return e.cause.Error() }
func (e notGone) As(target any) bool { return errors.As(e.cause, target) }

func (e notGone) Is(target error) bool {
	return target != driver.ErrDestinationGone && errors.Is(e.cause, target)
}
