package stomppool

import (
	"context"
	"errors"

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

// lend attaches t to a connection that was opened with the given CONNECT frame.
func (f *Factory) lend(ctx context.Context, t *transport, connect *rawHead) (l lease, err error) {
	l.from, err = f.pools.use(keyOf(t.addr, connect), func() (*engine.Pool, error) { return f.newPool(t.addr, connect) })
	if err != nil {
		return lease{}, err
	}
	for range maxLeaseTries {
		l.loan = new(engine.Loan)
		if err = l.from.pool.Acquire(ctx, l.loan); err != nil {
			break
		}
		err = l.loan.Raw(func(s driver.Session) error {
			l.conn = s.(session).conn
			return l.conn.attach(t)
		})
		if err == nil {
			return l, nil
		}
		_ = l.loan.Close(ctx)
	}
	// Dropping the pool keeps wrong passwords from piling up and from being tried
	// again for MinConnections, and ends a dial that nobody waits for.
	_, refused := errors.AsType[*brokerError](err)
	f.pools.release(l.from, refused || ctx.Err() != nil)
	return lease{}, err
}

// takeBack undoes lend. The pool keeps the connection if it is still alive.
func (f *Factory) takeBack(l lease) {
	l.conn.detach()
	_ = l.loan.Close(context.Background()) // it waits for no broker, and has no sends of its own to report
	f.pools.release(l.from, false)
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
