package stompdriver

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
)

// A session is a scope on a shared connection. STOMP has none of its own, so
// opening one is free, and closing one costs the wait for its messages.
type session struct {
	*base.Session
	conn        *conn
	deadLetters deadLetterQueues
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
