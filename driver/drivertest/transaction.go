package drivertest

import (
	"context"
	"errors"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/pool"
)

var transactionChecks = []check{
	{"UnclaimedTransactionIsUnsupported", func(h *harness) {
		if h.Transactions && h.TransactedAcks {
			h.Skip("both kinds of transaction are claimed")
		}
		c, q := h.client(), h.queue().String()
		if !h.Transactions {
			h.mustBe("Session.Begin", c.borrow().Begin(h.ctx), driver.ErrUnsupported)
		}
		if !h.TransactedAcks {
			_, err := c.consume(pool.ConsumerConfig{Destination: q}).Begin(h.ctx)
			h.mustBe("Consumer.Begin", err, driver.ErrUnsupported)
			handler, _ := h.collect()
			l, err := consumer.New(c.factory, consumer.Config{Destination: q, Transacted: true}, handler)
			h.must("consumer.New", err)
			h.mustBe("Run of a Transacted listener", l.Run(h.ctx), driver.ErrUnsupported)
		}
	}},

	{"OpenTransactionsEndIndependently", func(h *harness) {
		l := h.connect()
		kept, dropped := l.begin(), l.begin()
		q1, q2 := h.queue(), h.queue()
		r1, r2, s1, s2 := h.subscribe(q1), h.subscribe(q2), l.sender(q1), l.sender(q2)
		for _, body := range numbers(3) {
			s1.sendIn(kept, body)
			s1.sendIn(dropped, "dropped")
			s2.sendIn(kept, body)
		}
		s1.put("outside")
		r1.expect("outside")

		h.must("Rollback", dropped.Rollback(h.ctx))
		h.must("Commit", kept.Commit(h.ctx))
		r1.expect(numbers(3)...)
		r2.expect(numbers(3)...)
		for _, ended := range []driver.Tx{kept, dropped} {
			h.mustFail("Send in an ended transaction", s1.Send(h.ctx, driver.Transfer{Message: message("late", driver.Durable), Tx: ended}))
			h.mustBeClass("Commit of an ended transaction", ended.Commit(h.ctx), driver.ErrNotSent)
		}
		h.must("Commit of an empty transaction", l.begin().Commit(h.ctx))
		s1.put("afterwards")
		r1.expect("afterwards")
	}},

	{"LoanCommitsOrRollsBack", func(h *harness) {
		h.needs("Transactions", h.Transactions)
		h.eachLevel(func(h *harness, level cachelevel.Level) {
			q := h.queue()
			r, c := h.subscribe(q), h.clientWith(Options{}, level)
			s := c.borrow()
			for _, step := range []struct {
				body string
				end  func(context.Context) error
			}{{"rolled back", s.Rollback}, {"committed", s.Commit}, {"left open", s.Close}} {
				h.must("Begin", s.Begin(h.ctx))
				h.sendOn(s, q, message(step.body, driver.Durable))
				h.must(step.body, step.end(h.ctx))
			}
			h.sendOn(c.borrow(), q, message("next loan", driver.Durable))
			r.expect("committed", "next loan")
		})
	}},

	{"LostConnectionRollsBack", func(h *harness) {
		n, q := h.network(), h.queue()
		l := h.connectWith(n.options())
		tx := l.begin()
		l.sender(q).sendIn(tx, "uncommitted")
		h.must("Ping", l.conn.Ping(h.ctx))
		n.cut()
		await(h, "Done", l.conn.Done())
		h.mustBeClass("Commit", tx.Commit(h.ctx), driver.ErrNotSent)
		h.mustHold(q)
	}},

	{"AckIsAtomicWithSends", func(h *harness) {
		h.needs("TransactedAcks", h.TransactedAcks)
		in, out := h.queue(), h.queue()
		r, c := h.subscribe(out), h.client()
		h.put(in, "input")
		k := c.consume(pool.ConsumerConfig{Destination: in.String()})
		process := func(output string) *pool.Tx {
			d := h.receiveFrom(k, "input")
			tx, err := k.Begin(h.ctx)
			h.must("Begin", err)
			h.must("Tx.Send", tx.Send(h.ctx, out.String(), message(output, driver.Durable)))
			h.must("Tx.Ack", tx.Ack(h.ctx, d))
			return tx
		}
		h.must("Rollback", process("rolled back").Rollback(h.ctx))
		process("left open")
		h.must("Consumer.Close", k.Close(h.ctx))
		k = c.consume(pool.ConsumerConfig{Destination: in.String()})
		h.must("Commit", process("committed").Commit(h.ctx))
		h.must("Consumer.Close", k.Close(h.ctx))
		r.expect("committed")
		r.expectEnd(out)
		h.mustHold(in)
	}},

	{"TransactedListenerSendsOnce", func(h *harness) {
		h.needs("TransactedAcks", h.TransactedAcks)
		h.eachLevel(func(h *harness, level cachelevel.Level) {
			in, out := h.queue(), h.queue()
			r := h.subscribe(out)
			cfg := consumer.Config{Destination: in.String(), Transacted: true, CacheLevel: level, RetryDelay: 1}
			stop := h.client().listen(cfg, func(ctx context.Context, d *consumer.Delivery) error {
				err := d.Send(ctx, out.String(), driver.Message{Body: d.Body})
				if d.Attempt == 1 {
					return errors.New("the first attempt fails")
				}
				return err
			})
			h.put(in, numbers(3)...)
			r.expect(numbers(3)...)
			stop()
			r.expectEnd(out)
			h.mustHold(in)
		})
	}},
}

func (l *rawSession) begin() driver.Tx {
	l.h.Helper()
	l.h.needs("Transactions", l.h.Transactions)
	t, ok := l.session.(driver.Transactor)
	if !ok {
		l.h.Fatalf("%T is not a driver.Transactor", l.session)
	}
	tx, err := t.Begin(l.h.ctx, driver.TxOptions{})
	l.h.must("Begin", err)
	return tx
}

func (s *sender) sendIn(tx driver.Tx, body string) {
	s.h.Helper()
	s.h.must("Send in a transaction", s.Send(s.h.ctx, driver.Transfer{Message: message(body, driver.Durable), Tx: tx}))
}
