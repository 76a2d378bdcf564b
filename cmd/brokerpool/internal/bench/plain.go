package bench

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
)

// plainClient names the protocol's usual Go client, which with no pool is the baseline.
func (r *run) plainClient() string { return r.broker.Plain().Client() }

// withPlainConns lends f that many of the plain client's connections.
func (r *run) withPlainConns(ctx context.Context, n int, f func([]load.Conn) error) error {
	ctx, cancel := target.WithGrace(ctx, grace)
	defer cancel()
	conns := make([]load.Conn, n)
	err := inParallel(n, func(i int) (err error) {
		conns[i], err = r.broker.Plain().Connect(ctx)
		return err
	})
	if err == nil {
		err = f(conns)
	}
	return cmp.Or(err, inParallel(n, func(i int) error {
		if conns[i] == nil {
			return nil
		}
		return conns[i].Close(ctx)
	}))
}

// sendersOn opens a sender on each connection.
func sendersOn(ctx context.Context, conns []load.Conn, destination string, g pool.Guarantee) ([]load.Sender, error) {
	senders := make([]load.Sender, len(conns))
	return senders, inParallel(len(conns), func(i int) (err error) {
		senders[i], err = conns[i].Sender(ctx, destination, g)
		return err
	})
}

// inParallel calls f with 0 to n-1 at once, and returns the first error when all have returned.
func inParallel(n int, f func(i int) error) error {
	var g errgroup.Group
	for i := range n {
		g.Go(func() error { return f(i) })
	}
	return g.Wait()
}
