package stompdriver

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inflight"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

var errSessionClosed = fmt.Errorf("session is %w", driver.ErrClosed)

// A session is a scope on a shared connection. STOMP has none of its own, so
// opening one is free, and closing one costs the wait for its messages.
type session struct {
	conn        *conn
	unattended  inflight.Barrier // its BestEffort and pipelined sends
	closed      atomic.Bool
	deadLetters deadLetterQueues
}

func (s *session) Err() error {
	if s.closed.Load() {
		return errSessionClosed
	}
	return s.conn.Err()
}

func (s *session) Flush(ctx context.Context) error { return s.unattended.Wait(ctx) }

func (s *session) Close(ctx context.Context) error {
	s.closed.Store(true)
	return s.Flush(ctx)
}

// Declare implements driver.Declarer. A confirmed SEND creates its queue on all
// of these brokers, except where it only refers to one.
func (s *session) Declare(_ context.Context, d driver.Destination) error {
	if check := s.conn.dialect.checkDeclare; check != nil {
		if err := check(d); err != nil {
			return err
		}
	}
	return s.Err()
}

// appendFields appends the fields.
func (c *conn) appendFields(b []byte, fields []field) []byte {
	for _, f := range fields {
		b = stomp.AppendField(b, c.escaping, f.name, f.value)
	}
	return b
}

// withValues drops the fields that have no value.
func withValues(fields []field) []field {
	return slices.DeleteFunc(fields, func(f field) bool { return f.value == "" })
}

func appendID(b []byte, name string, id uint64) []byte {
	return stomp.AppendIntField(b, name, int64(id))
}
