package pool

import (
	"context"
	"io"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// A Producer sends to one destination, for as long as its [Session] is on loan.
// It needs no closing.
type Producer struct{ producer engine.LoanProducer }

// Send returns nil once m's Guarantee is met. It never repeats a message.
func (p *Producer) Send(ctx context.Context, m Message) error {
	return p.producer.Send(ctx, &m)
}

// SendStream is Send with the next size bytes of body in place of m.Body. If
// body fails or ends early, nothing is delivered.
//
// Over STOMP it takes constant memory, and has the connection to itself
// meanwhile. The AMQP clients need the whole body in memory.
func (p *Producer) SendStream(ctx context.Context, m Message, body io.Reader, size int64) error {
	return p.producer.SendStream(ctx, &m, body, size)
}
