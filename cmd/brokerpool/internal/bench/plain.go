package bench

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/pool"
)

// A plainClient is the protocol's usual Go client with no pool: the baseline.
type plainClient struct {
	name string
	// senderName is the client's word for what a sender opens at the broker, if
	// it opens anything.
	senderName string
	// dial returns a connection that lasts no longer than its context.
	dial func(context.Context) (plainConn, error)
}

type plainConn interface {
	sender(ctx context.Context, destination string, g pool.Guarantee) (plainSender, error)
	receiver(ctx context.Context, queue string, prefetch int) (plainReceiver, error)
	// close returns once the broker has read everything.
	close(context.Context) error
}

type plainSender interface {
	// send meets the sender's guarantee. A BestEffort body must never change.
	send(ctx context.Context, body []byte) error
	close(context.Context) error
}

// A plainReceiver returns the next message. Several goroutines may call it.
type plainReceiver func(context.Context) (body []byte, ack func() error, err error)

var errSubscriptionEnded = errors.New("the subscription ended")

func plainClientFor(t *target.Target) plainClient {
	switch t.Protocol() {
	case dial.AMQP091:
		return amqp091Client(t)
	case dial.AMQP10:
		return amqp10Client(t)
	default:
		return stompClient(t)
	}
}

// withConns lends f that many connections, made and closed side by side.
func (c plainClient) withConns(ctx context.Context, n int, f func([]plainConn) error) error {
	ctx, cancel := target.Linger(ctx, grace)
	defer cancel()
	conns := make([]plainConn, n)
	var dialing errgroup.Group
	for i := range conns {
		dialing.Go(func() (err error) {
			conns[i], err = c.dial(ctx)
			return err
		})
	}
	err := dialing.Wait()
	if err == nil {
		err = f(conns)
	}
	failures := make([]error, n)
	var closing sync.WaitGroup
	for i, conn := range conns {
		if conn != nil {
			closing.Go(func() { failures[i] = conn.close(ctx) })
		}
	}
	closing.Wait()
	return cmp.Or(err, cmp.Or(failures...))
}

// sendersOn opens a sender on each connection.
func sendersOn(ctx context.Context, conns []plainConn, destination string, g pool.Guarantee) ([]plainSender, error) {
	senders := make([]plainSender, len(conns))
	var opening errgroup.Group
	for i, conn := range conns {
		opening.Go(func() (err error) {
			senders[i], err = conn.sender(ctx, destination, g)
			return err
		})
	}
	return senders, opening.Wait()
}

// each handles and then acknowledges messages, until intake ends.
func (receive plainReceiver) each(intake context.Context, handle func(body []byte) error) error {
	for intake.Err() == nil {
		body, ack, err := receive(intake)
		if err != nil && intake.Err() != nil {
			break
		}
		if err == nil {
			err = handle(body)
		}
		if err == nil {
			err = ack()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
