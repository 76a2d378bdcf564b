package dropin

import (
	"context"
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// maxLeaseTries is how many connections in a row may die just as they are lent.
const maxLeaseTries = 3

// ErrNotReused ends a connection without a warning in the pool's log.
var ErrNotReused = fmt.Errorf("connection is %w", driver.ErrClosed)

// A Lease is a client's exclusive use of a connection.
type Lease struct {
	table *Table
	from  *keyedPool
	loan  *engine.Loan
}

// Lend calls attach with a connection from k's pool, which newPool makes if there is none.
// attach returns an error if the connection has ended, and is then given another.
func (t *Table) Lend(ctx context.Context, k Key, newPool func() (*engine.Pool, error), attach func(driver.Conn) error) (Lease, error) {
	from, err := t.use(k, newPool)
	if err != nil {
		return Lease{}, err
	}
	for range maxLeaseTries {
		loan := new(engine.Loan)
		if err = from.pool.Acquire(ctx, loan); err != nil {
			break
		}
		if err = loan.Raw(func(s driver.Session) error { return attach(s.(session).conn) }); err == nil {
			return Lease{t, from, loan}, nil
		}
		_ = loan.Close(ctx)
	}
	// Dropping the pool keeps wrong passwords from piling up and from being tried
	// again for MinConnections, and ends a dial that nobody waits for.
	t.release(from, t.opts.Refused(err) || ctx.Err() != nil)
	return Lease{}, err
}

// Return ends the lease, and must be called once. The pool keeps the connection if it is
// still alive. At level None, Return waits for the connection's Close.
func (l Lease) Return() {
	_ = l.loan.Close(context.Background()) // it has no sends of its own to report
	l.table.release(l.from, false)
}

// OpenSession is what a drop-in's [driver.Conn] answers to the method of that name.
func OpenSession(conn driver.Conn) (driver.Session, error) { return session{conn}, conn.Err() }

// A session stands for a whole connection, since sessions are what the engine
// lends. Each connection has one, which has no state of its own.
type session struct{ conn driver.Conn }

func (session) OpenProducer(context.Context, driver.Destination) (driver.Producer, error) {
	return nil, driver.ErrUnsupported
}

func (session) OpenConsumer(context.Context, driver.Subscription) (driver.Consumer, error) {
	return nil, driver.ErrUnsupported
}

func (session) Flush(context.Context) error { return nil }
func (session) Close(context.Context) error { return nil }
func (s session) Err() error                { return s.conn.Err() }
