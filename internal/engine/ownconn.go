package engine

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
)

// An ownConn is a connection outside the shared set.
type ownConn struct {
	driver.Conn
	pool   *Pool
	unhook func() bool
}

// dialOwn keeps dialling until the limit. retrying, unless it is nil, sees
// each failure that is followed by another dial.
func (p *Pool) dialOwn(ctx context.Context, limit *waitLimit, opts driver.ConnectOptions, retrying func(error)) (*ownConn, error) {
	bounded, cancel := limit.bound(ctx)
	defer cancel()
	var cause error
	for delays := p.NewBackOff(); ; {
		dc, err := p.connect(bounded, opts)
		if err == nil {
			p.counts.consumerConnections.Add(1)
			unhook := context.AfterFunc(p.aborting, func() { _ = dc.Close(p.aborting) })
			return &ownConn{Conn: dc, pool: p, unhook: unhook}, nil
		}
		if Permanent(err) {
			return nil, err
		}
		if bounded.Err() == nil || cause == nil {
			cause = err
		}
		if retrying != nil {
			retrying(cause)
		}
		if Sleep(bounded, delays.NextBackOff()) != nil {
			return nil, noConnection(limit.reason(ctx, bounded), cause)
		}
	}
}

func (c *ownConn) close(ctx context.Context) error {
	defer c.pool.counts.consumerConnections.Add(-1)
	defer c.unhook()
	return c.Close(ctx)
}
