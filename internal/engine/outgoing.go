package engine

import (
	"context"

	"github.com/brokerpool/brokerpool/driver"
)

// outgoing is a parcel for the receiving side, which has its message on the
// heap already.
type outgoing struct {
	message *driver.Message
	tx      driver.Tx
}

func (out *outgoing) check(ctx context.Context) error { return newParcel(out.message).check(ctx) }

func (out *outgoing) queue(ctx context.Context, dp driver.Producer, lost *losses) (*waiter, error) {
	pc := newParcel(out.message)
	pc.Tx = out.tx
	return pc.queue(ctx, dp, lost)
}
