package amqpbase

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/inflight"
)

const (
	// windowBytes is below the size at which RabbitMQ 4 closes a channel. A
	// larger message fills its window and so travels alone, where its refusal
	// harms no other and cannot be mistaken for another's.
	windowBytes     = rabbitmq.MaxMessageSize / 2
	connectionBytes = 4 * windowBytes
	// transferOverhead stands for a transfer's bookkeeping, here and in the
	// client library.
	transferOverhead = 2 << 10
)

// A Window bounds the unsettled transfers of one ordered stream.
type Window struct {
	scope *Scope
	room  *semaphore.Weighted
}

// NewWindow returns an empty window.
func (s *Scope) NewWindow() *Window {
	return &Window{scope: s, room: semaphore.NewWeighted(windowBytes)}
}

// A Slot is a transfer's place in a Window. It must be settled, once.
type Slot struct {
	window     *Window
	outcome    driver.Outcome
	bestEffort bool
	weight     int64

	unsettled, unflushed, owed inflight.Ticket
}

// Admit waits for room for a transfer that holds size bytes of memory.
func (w *Window) Admit(ctx context.Context, t *driver.Transfer, size int) (Slot, error) {
	s := w.scope
	if t.Tx != nil {
		return Slot{}, ErrNoTransactions
	}
	weight := min(int64(size)+transferOverhead, windowBytes)
	if err := w.room.Acquire(ctx, weight); err != nil {
		return Slot{}, err
	}
	if err := s.life.room.Acquire(ctx, weight); err != nil {
		w.room.Release(weight)
		return Slot{}, err
	}
	s.life.slots.Add(1)
	slot := Slot{window: w, bestEffort: t.Message.Guarantee == driver.BestEffort, weight: weight, unsettled: s.unsettled.Begin()}
	if slot.bestEffort || t.Pipelined {
		slot.unflushed = s.unflushed.Begin()
	}
	// Checked after Begin, so that a concurrent Close either is seen or waits.
	if err := s.Err(); err != nil {
		slot.Settle(err)
		return Slot{}, err
	}
	slot.outcome = t.Outcome
	return slot, nil
}

// FillsWindow reports whether the transfer is so large that its window holds no other.
func (s *Slot) FillsWindow() bool { return s.weight == windowBytes }

// Owe starts the clock of ConfirmTimeout.
func (s *Slot) Owe() {
	if s.owed == 0 {
		s.owed = s.window.scope.life.owed.Begin()
	}
}

// Settle reports the transfer's fate and frees its place.
func (s *Slot) Settle(err error) {
	scope := s.window.scope
	if s.owed != 0 {
		scope.life.owed.End(s.owed)
	}
	scope.life.slots.Add(-1)
	scope.life.room.Release(s.weight)
	s.window.room.Release(s.weight)
	if s.outcome != nil && (err != nil || !s.bestEffort) {
		s.outcome.Settle(err)
	}
	scope.unsettled.End(s.unsettled)
	if s.unflushed != 0 {
		scope.unflushed.End(s.unflushed)
	}
}
