package testkit

import (
	"strconv"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// Message returns a message with nothing else set.
func Message(body string, g pool.Guarantee) pool.Message {
	return pool.Message{Body: []byte(body), Guarantee: g}
}

// Numbers returns the bodies "0" to "n-1".
func Numbers(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	return bodies
}

// Send sends body to r.Queue through the template.
func (r *Rig) Send(body string, g pool.Guarantee) error {
	return r.Template.Send(r.Ctx, r.Queue, Message(body, g))
}

// Put sends a Durable message with each body.
func (r *Rig) Put(destination string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		OK(r, r.Template.Send(r.Ctx, destination, pool.Message{Body: []byte(body)}))
	}
}

// Fill stores a Durable message with each body, without waiting for each in turn.
func (r *Rig) Fill(destination string, bodies ...string) {
	r.Helper()
	messages := make([]pool.Message, len(bodies))
	for i, body := range bodies {
		messages[i].Body = []byte(body)
	}
	if !r.IsRabbitMQ() {
		OK(r, r.Template.SendBatch(r.Ctx, destination, messages))
		return
	}
	// RabbitMQ 3.10's STOMP plugin can crash a connection that is under flow control.
	amqp := *r
	amqp.Protocol, amqp.URL = realbroker.AMQP091, r.Real.AMQP091URL()
	OK(r, r.NewTemplate(amqp.NewFactory(pool.Config{}, stompdriver.Config{})).SendBatch(r.Ctx, destination, messages))
}

// Borrow returns a session.
func (r *Rig) Borrow() *pool.Session {
	r.Helper()
	s, err := r.Factory.Session(r.Ctx)
	OK(r, err)
	return s
}

// Return closes the sessions.
func (r *Rig) Return(sessions ...*pool.Session) {
	r.Helper()
	for _, s := range sessions {
		OK(r, s.Close(r.Ctx))
	}
}

// Producer returns a producer of s.
func (r *Rig) Producer(s *pool.Session, destination string) *pool.Producer {
	r.Helper()
	p, err := s.Producer(r.Ctx, destination)
	OK(r, err)
	return p
}

// Use borrows a session, sends a Durable message to each destination, and
// returns the session.
func (r *Rig) Use(destinations ...string) {
	r.Helper()
	s := r.Borrow()
	for _, to := range destinations {
		OK(r, r.Producer(s, to).Send(r.Ctx, Message("x", pool.Durable)))
	}
	r.Return(s)
}

// Underlying returns the in-memory session behind a loan.
func Underlying(t testing.TB, s *pool.Session) (under *memdriver.Session) {
	t.Helper()
	OK(t, s.Raw(func(ds driver.Session) error {
		under = ds.(*memdriver.Session)
		return nil
	}))
	return under
}
