package target

import (
	"context"
	"time"
)

// WithGrace returns a context that ends d later than ctx, so that interrupted work can finish.
func WithGrace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return later, func() { stop(); cancel() }
}
