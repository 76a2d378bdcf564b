package rabbitmq

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
)

const (
	// probeTimeout is less than a node takes to restart, so a queue that answers within it
	// did not lose its node.
	probeTimeout = 2 * time.Second
	// maxProbes bounds the channels or sessions that wait for queues to answer. RabbitMQ
	// can take a minute to give up on one.
	maxProbes = 8
	// probeShare is the part of a connection's channels that may wait so: one in this many.
	probeShare = 8
)

var errProbeTimeout = fmt.Errorf("it did not answer within %v", probeTimeout)

// A NackResolver finds out what RabbitMQ meant by a nack of a message for one queue. It sends
// the same nack when the queue is full, and when the queue has failed, perhaps after storing
// the message. So the queue is probed after the nack: only one that is merely full answers.
type NackResolver struct {
	spawn  func(func())
	find   func(queue string) error
	probes chan struct{} // a token for each call of find

	mu sync.Mutex
	// waiting has an entry for each queue that is being probed, with the nacks that came since.
	waiting map[Route][]func(error)
	// overdue has the queues whose answer is late.
	overdue map[Route]bool
}

// NewNackResolver returns one for a connection that may have channelMax channels or sessions.
// spawn starts a goroutine. find is the probe: it takes a channel, and returns nil if the named
// queue answers.
func NewNackResolver(spawn func(func()), channelMax int, find func(queue string) error) *NackResolver {
	probes := min(max(channelMax/probeShare, 1), maxProbes)
	return &NackResolver{
		spawn: spawn, find: find, probes: make(chan struct{}, probes),
		waiting: make(map[Route][]func(error)), overdue: make(map[Route]bool),
	}
}

// Resolve passes the result of a message that was nacked on its way to r to settle, and does not
// wait. The nacks that come during a probe share the next one. If the queue is a requester's
// and has gone, the error matches driver.ErrDestinationGone.
func (n *NackResolver) Resolve(r Route, settle func(error)) {
	n.mu.Lock()
	if n.overdue[r] {
		n.mu.Unlock()
		settle(nackResult(r, errProbeTimeout))
		return
	}
	earlier, probing := n.waiting[r]
	n.waiting[r] = append(earlier, settle)
	n.mu.Unlock()
	if !probing {
		n.spawn(func() { n.drain(r) })
	}
}

func (n *NackResolver) drain(r Route) {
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

		answer := errProbeTimeout
		if !overdue {
			answer = n.probe(r)
		}
		result := nackResult(r, answer)
		for _, settle := range batch {
			settle(result)
		}
	}
}

// probe returns find's answer, or errProbeTimeout if that comes late.
func (n *NackResolver) probe(r Route) error {
	late := time.After(probeTimeout)
	select {
	case n.probes <- struct{}{}:
	case <-late:
		return errProbeTimeout
	}
	answer := make(chan error, 1)
	n.spawn(func() {
		err := n.find(r.Key)
		<-n.probes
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
	return errProbeTimeout
}

func nackResult(r Route, answer error) error {
	switch {
	case answer == nil:
		return fault.Rejected(fmt.Errorf("queue %q is full, or takes no messages now", r.Key))
	case r.Kind == Reply && errors.Is(answer, driver.ErrDestinationGone):
		return fault.Rejected(answer)
	}
	return base.Unattributed(fmt.Errorf("queue %q is full, or has failed and may have the message; asking it which: %w", r.Key, answer))
}
