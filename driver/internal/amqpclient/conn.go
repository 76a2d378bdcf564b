package amqpclient

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/brokerpool/brokerpool/driver/internal/base"
)

// GracePeriod is how long a broker is given for a step that no message depends on.
const GracePeriod = base.DisconnectTimeout

// A Conn is a base.Conn with the goroutines that call into its client library.
type Conn struct {
	*base.Conn
	workers

	calls    chan struct{}       // a token for each running Call
	bytes    *semaphore.Weighted // the room that all Windows share
	inFlight atomic.Int64        // unsettled sends, over all Windows

	sessions Set[*Session]
}

// NewConn returns the state of a new connection. abort shuts its socket without blocking,
// and is called once. A confirmTimeout that is not positive is none.
func NewConn(abort func(), confirmTimeout time.Duration) *Conn {
	c := &Conn{calls: make(chan struct{}, maxCalls), bytes: semaphore.NewWeighted(connBytes)}
	c.exited.L = &c.mu
	abort = sync.OnceFunc(abort)
	c.Conn = base.NewConn(func(error) {
		c.stop()
		abort()
	})
	c.StartConfirmTimeout(confirmTimeout)
	return c
}

// Sleep waits for d. It returns false at once if the connection ends.
func (c *Conn) Sleep(d time.Duration) bool {
	select {
	case <-c.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Close is driver.Conn's Close. closeClient is the client library's, which closes the
// connection in good order.
func (c *Conn) Close(ctx context.Context, closeClient func() error) error {
	err := c.Conn.Close(ctx, func(ctx context.Context) {
		if c.Err() != nil {
			return
		}
		for _, s := range c.sessions.All() {
			s.closeConsumers(ctx)
			_ = s.unsettled.Wait(ctx)
		}
		c.End(base.ErrConnClosed)
		_ = c.Cleanup(ctx, func() { _ = closeClient() })
	})
	for _, s := range c.sessions.All() {
		_ = s.unsettled.Wait(context.Background())
	}
	c.wait()
	return err
}
