package e2e

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// A sender sends in rounds, each in a random way and with a random guarantee.
// It has a template to itself, so that a Flush covers only its messages; the
// connections under it are shared.
type sender struct {
	ledger   *ledger
	factory  *pool.Factory
	template *producer.Template
	sequence int
	queue    string
	rand     *rand.Rand
}

func newSender(b *ledger, f *pool.Factory, queue string, r *rand.Rand) *sender {
	return &sender{ledger: b, factory: f, template: testkit.Must(producer.New(f, producer.Config{})), sequence: b.newSequence(), queue: queue, rand: r}
}

// A round is a few messages with one guarantee.
type round struct {
	*sender
	ctx       context.Context
	guarantee pool.Guarantee
	count     int
	unflushed []int
}

func (s *sender) round() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*testkit.Patience)
	defer cancel()
	r := &round{sender: s, ctx: ctx, count: 1 + s.rand.IntN(12)}
	r.guarantee = []pool.Guarantee{pool.Durable, pool.Durable, pool.Confirmed, pool.BestEffort}[s.rand.IntN(4)]
	[]func(){r.send, r.send, r.sendAsync, r.sendOnLoan, r.transact}[s.rand.IntN(5)]()
	if ctx.Err() != nil {
		s.ledger.problem("a round of %v messages hung", r.guarantee)
	}
}

func (r *round) newMessage(sequence int) (int, pool.Message) {
	size := r.rand.IntN(200)
	if r.rand.IntN(500) == 0 {
		size = r.rand.IntN(300 << 10)
	}
	return r.ledger.newMessage(sequence, r.guarantee, size)
}

// call runs f, now and then with a context that ends while f is at work.
func (r *round) call(f func(context.Context) error) error {
	if r.rand.IntN(100) > 0 {
		return f(r.ctx)
	}
	ctx, cancel := context.WithTimeout(r.ctx, time.Duration(r.rand.IntN(1000))*time.Microsecond)
	defer cancel()
	return f(ctx)
}

func (r *round) returned(number int, err error) {
	if err == nil && r.guarantee == pool.BestEffort {
		r.unflushed = append(r.unflushed, number)
	} else {
		r.ledger.returned(number, err)
	}
}

func (r *round) flush(flush func(context.Context) error) {
	if r.guarantee == pool.BestEffort {
		r.ledger.flushed(r.unflushed, flush(r.ctx))
	}
}

func (r *round) send() {
	for range r.count {
		n, m := r.newMessage(r.sequence)
		r.returned(n, r.call(func(ctx context.Context) error {
			if r.rand.IntN(50) == 0 {
				return r.template.SendStream(ctx, r.queue, pool.Message{Guarantee: m.Guarantee}, bytes.NewReader(m.Body), int64(len(m.Body)))
			}
			return r.template.Send(ctx, r.queue, m)
		}))
	}
	r.flush(r.template.Flush)
}

func (r *round) sendAsync() {
	numbers, confirmations := make([]int, r.count), make([]*producer.Confirmation, r.count)
	for i := range r.count {
		var m pool.Message
		numbers[i], m = r.newMessage(r.sequence)
		_ = r.call(func(ctx context.Context) error {
			confirmations[i] = r.template.SendAsync(ctx, r.queue, m)
			return nil
		})
	}
	for i, c := range confirmations {
		r.returned(numbers[i], c.Wait(r.ctx))
	}
	r.flush(r.template.Flush)
}

// borrow calls use unless the broker is out of reach.
func (r *round) borrow(use func(s *pool.Session, p *pool.Producer, sequence int)) {
	s, err := r.factory.Session(r.ctx)
	if err != nil {
		return
	}
	defer s.Close(r.ctx) // every message has its outcome by then
	if p, err := s.Producer(r.ctx, r.queue); err == nil {
		use(s, p, r.ledger.newSequence())
	}
}

func (r *round) sendOnLoan() {
	r.borrow(func(s *pool.Session, p *pool.Producer, sequence int) {
		for range r.count {
			n, m := r.newMessage(sequence)
			r.returned(n, r.call(func(ctx context.Context) error { return p.Send(ctx, m) }))
		}
		r.flush(s.Flush)
	})
}

var errRolledBack = errors.New("rolled back")

func (r *round) transact() {
	r.borrow(func(s *pool.Session, p *pool.Producer, sequence int) {
		if s.Begin(r.ctx) != nil { // this broker has no transactions, or is gone
			return
		}
		var numbers []int
		commit := r.rand.IntN(5) > 0
		for range r.count {
			n, m := r.newMessage(sequence)
			numbers = append(numbers, n)
			if err := r.call(func(ctx context.Context) error { return p.Send(ctx, m) }); r.ledger.outcomeOf(err) != succeeded {
				commit = false
				break
			}
		}
		if commit {
			r.ledger.committed(numbers, r.call(s.Commit))
			return
		}
		if r.rand.IntN(2) == 0 { // or else it is left to Close
			_ = r.call(s.Rollback)
		}
		r.ledger.record(rolledBack, errRolledBack, numbers...)
	})
}

// sendLast sends until a Confirmed and a Durable message have succeeded. Their
// arrival shows that the queue has been read to its end.
func (s *sender) sendLast(ctx context.Context) error {
	for _, g := range []pool.Guarantee{pool.Confirmed, pool.Durable} {
		for {
			n, m := s.ledger.newMessage(s.sequence, g, 0)
			err := s.template.Send(ctx, s.queue, m)
			if s.ledger.returned(n, err); err == nil {
				break
			}
			if ctx.Err() != nil {
				return err
			}
		}
	}
	return nil
}
