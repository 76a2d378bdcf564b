package stomppool

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// maxLeaseTries is how many connections in a row may die just as they are lent.
const maxLeaseTries = 3

// A lease is a client's exclusive use of a connection.
type lease struct {
	from *keyedPool
	loan *engine.Loan
	conn *brokerConn
}

// newLease borrows a connection from p and attaches b to it.
func newLease(ctx context.Context, p *keyedPool, b borrower) (l lease, err error) {
	l.from = p
	for range maxLeaseTries {
		l.loan = new(engine.Loan)
		if err = p.pool.Acquire(ctx, l.loan); err != nil {
			break
		}
		err = l.loan.Raw(func(s driver.Session) error {
			l.conn = s.(session).conn
			return l.conn.attach(b)
		})
		if err == nil {
			return l, nil
		}
		_ = l.loan.Close(ctx)
	}
	return lease{}, err
}

// end hands the connection back. The pool keeps it if it is still alive.
func (l lease) end() {
	l.conn.detach()
	_ = l.loan.Close(context.Background()) // it waits for no broker, and has no sends of its own to report
}

// A session stands for a whole connection, since sessions are what the engine
// lends. Each connection has one, which has no state of its own.
type session struct{ conn *brokerConn }

func (session) OpenProducer(context.Context, driver.Destination) (driver.Producer, error) {
	return nil, driver.ErrUnsupported
}

func (session) OpenConsumer(context.Context, driver.Subscription) (driver.Consumer, error) {
	return nil, driver.ErrUnsupported
}

func (session) Flush(context.Context) error { return nil }
func (session) Close(context.Context) error { return nil }
func (s session) Err() error                { return s.conn.Err() }
