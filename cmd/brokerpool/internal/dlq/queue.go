// Package dlq lists and replays the messages of a dead-letter queue.
//
// It reads with a driver's own consumer. A pool's would subscribe again after a lost
// connection, and would move a message that has been delivered too often.
package dlq

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inspect"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// The defaults of Options.
const (
	DefaultWait    = time.Second
	DefaultTimeout = 30 * time.Second
)

// grace is how long the sends and acknowledgements that are under way may take after Ctrl-C.
const grace = 10 * time.Second

// Options say which messages to read, and how. Errors call the fields by the names of their flags.
type Options struct {
	Filter Filter
	// Limit, if positive, is the most messages to list or to send.
	Limit int

	// Wait is how long a queue must be silent to count as read to its end.
	Wait time.Duration
	// Timeout is how long the broker may take over one request.
	Timeout time.Duration
	// DeliveryLimit, if positive, is that of a RabbitMQ policy, which no client can see.
	DeliveryLimit int

	// Warn is told what the user should know, one sentence at a time.
	Warn     func(string)
	Progress *report.Progress
}

// A Queue is a dead-letter queue, as it was when it was opened. It serves one call of List or Replay.
type Queue struct {
	Options
	broker
	name    string
	opened  time.Time
	state   inspect.Queue
	warning sync.Once // of what reading costs

	connector driver.Connector
	control   driver.Conn // for questions about queues
	session   driver.Session
	factory   *pool.Factory // for sends
	template  *producer.Template
}

// Open finds out what the broker says about the queue, and takes no message. The caller must call Close.
func Open(ctx context.Context, t *target.Target, queue string, o Options) (_ *Queue, err error) {
	o.Wait, o.Timeout = cmp.Or(o.Wait, DefaultWait), cmp.Or(o.Timeout, DefaultTimeout)
	q := &Queue{Options: o, connector: t.Connector, opened: time.Now()}
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	if q.factory, err = pool.New(t.Connector, pool.Config{AcquireTimeout: o.Timeout}); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			q.Close(ctx)
		}
	}()
	if q.template, err = producer.New(q.factory, producer.Config{}); err != nil {
		return nil, err
	}
	if q.control, q.session, err = q.connect(ctx); err != nil {
		return nil, err
	}
	q.protocol = t.Plain.Protocol
	if id, ok := q.control.(driver.Identifier); ok {
		q.product = id.Product()
	}
	if q.name, err = q.parseQueue(queue); err != nil {
		return nil, err
	}
	if err := q.describe(ctx); err != nil {
		return nil, err
	}
	return q, nil
}

func (q *Queue) connect(ctx context.Context) (driver.Conn, driver.Session, error) {
	conn, err := q.connector.Connect(ctx, driver.ConnectOptions{})
	if err != nil {
		return nil, nil, err
	}
	session, err := conn.OpenSession(ctx)
	if err != nil {
		_ = conn.Close(ctx) // nothing was sent on it
		return nil, nil, err
	}
	return conn, session, nil
}

// describe sets q.state, and refuses a queue that cannot be read safely.
func (q *Queue) describe(ctx context.Context) (err error) {
	q.state = inspect.Queue{Depth: inspect.Unknown, DeliveryLimit: inspect.NoLimit}
	describer, ok := q.session.(inspect.Describer)
	if !ok || q.product != rabbitMQ {
		return nil
	}
	if q.state, err = describer.DescribeQueue(ctx, q.name); err != nil {
		return explainMissing(q.name, err)
	}
	if q.DeliveryLimit > 0 && q.state.Type != "classic" && (!q.limited() || q.DeliveryLimit < q.state.DeliveryLimit) {
		q.state.DeliveryLimit = q.DeliveryLimit
	}
	switch {
	case q.state.Type == "stream":
		return fmt.Errorf("%s is a stream, from which no message can be removed", q.name)
	case q.limited() && q.state.DeliveryLimit < minDeliveryLimit:
		return fmt.Errorf("%s has a delivery limit of %d, so reading it could drop messages; raise that to %d or more",
			q.name, q.state.DeliveryLimit, minDeliveryLimit)
	}
	return nil
}

// limited reports whether the broker drops a message that has been handed back too often.
func (q *Queue) limited() bool { return q.state.DeliveryLimit != inspect.NoLimit }

// Close ends the connections. It does not wait long for a send that the broker never
// confirmed, which has been reported already.
func (q *Queue) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if q.control != nil {
		_ = q.control.Close(ctx)
	}
	_ = q.factory.Close(ctx)
}
