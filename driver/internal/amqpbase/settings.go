package amqpbase

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// Settings are the fields of a driver's Config that outlast the dial.
type Settings struct {
	HeartBeat      time.Duration
	MaxMessageSize int
	ConfirmTimeout time.Duration
	DeclareQueues  bool
}

// WithDefaults checks s and fills in what is unset.
func (s Settings) WithDefaults() (Settings, error) {
	if s.MaxMessageSize < 0 {
		return s, fmt.Errorf("%w: MaxMessageSize %d is negative", driver.ErrInvalid, s.MaxMessageSize)
	}
	s.HeartBeat = cmp.Or(s.HeartBeat, 10*time.Second)
	s.MaxMessageSize = cmp.Or(s.MaxMessageSize, driver.DefaultMaxMessageSize)
	if s.ConfirmTimeout = cmp.Or(s.ConfirmTimeout, time.Minute); s.ConfirmTimeout > 0 {
		s.ConfirmTimeout = max(s.ConfirmTimeout, time.Millisecond) // its timer would spin
	}
	return s, nil
}

// CheckSize refuses a body of n bytes if that is above the limit.
func (s *Settings) CheckSize(n int) error {
	if n > s.MaxMessageSize {
		return fmt.Errorf("%w: the body has %d bytes, and MaxMessageSize is %d", driver.ErrTooLarge, n, s.MaxMessageSize)
	}
	return nil
}

// CheckWrap refuses the settings that an application's own dial function would
// silently bypass.
func CheckWrap(hasDial bool, cfg dial.DialerConfig, heartBeat time.Duration) error {
	switch {
	case !hasDial:
		return fmt.Errorf("%w: Wrap needs a dial function", driver.ErrInvalid)
	case cfg.TLS != nil, cfg.Dial != nil, cfg.Credentials != nil, heartBeat != 0:
		return fmt.Errorf("%w: TLS, Dial, Credentials and HeartBeat do not apply to Wrap; set them in the dial function", driver.ErrInvalid)
	}
	return nil
}

// DialWrapped calls an application's dial function within ConnectTimeout. A
// connection that comes too late goes to discard.
func DialWrapped[C any](ctx context.Context, timeout time.Duration, open func(context.Context) (*C, error), discard func(*C)) (*C, error) {
	attempt := ctx
	if timeout = cmp.Or(timeout, dial.DefaultConnectTimeout); timeout > 0 {
		var cancel context.CancelFunc
		attempt, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	c, err := dial.Await(attempt, open, func(late *C) {
		if late != nil {
			discard(late)
		}
	})
	var badURL *url.Error
	switch {
	case err == nil && c == nil:
		return nil, fmt.Errorf("%w: the dial function returned neither a connection nor an error", driver.ErrInvalid)
	case err == nil:
		return c, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("cannot connect: %w", ctx.Err())
	case attempt.Err() != nil:
		return nil, fmt.Errorf("cannot connect: timed out after %v (ConnectTimeout)", timeout)
	case errors.As(err, &badURL) && badURL.Op == "parse": // it quotes the password
		return nil, fmt.Errorf("%w: the dial function's URL does not parse", driver.ErrInvalid)
	}
	return nil, fmt.Errorf("cannot connect: %w", err)
}

// CheckSubscription refuses a subscription that contradicts itself.
func CheckSubscription(sub driver.Subscription) error {
	switch {
	case sub.Prefetch < 1:
		return fmt.Errorf("%w: Prefetch %d is below 1", driver.ErrInvalid, sub.Prefetch)
	case sub.DurableName != "" && (sub.Replies || sub.Destination.Kind == driver.Queue):
		return fmt.Errorf("%w: only a topic has durable subscriptions", driver.ErrInvalid)
	case !sub.StreamStart.IsZero() && (sub.Replies || sub.Destination.Kind == driver.Topic):
		return fmt.Errorf("%w: a topic is no stream", driver.ErrUnsupported)
	}
	return nil
}

// ErrSettled refuses to settle a delivery twice.
var ErrSettled = fmt.Errorf("%w: the delivery is already settled", driver.ErrInvalid)

// A Settlement is how a delivery is settled.
type Settlement uint8

// The settlements.
const (
	Ack Settlement = iota
	Requeue
	Reject // for the broker to dead-letter
)
