package load

import (
	"context"
	"errors"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

// A Conn is a plain client's connection. Its destinations start with /queue/ or /topic/.
type Conn interface {
	Sender(ctx context.Context, destination string, g driver.Guarantee) (Sender, error)
	// Receiver subscribes. It may be called once.
	Receiver(ctx context.Context, queue string, prefetch int) (Receiver, error)
	// Close returns once the broker has read everything.
	Close(context.Context) error
}

// A Sender sends to one destination with one guarantee.
type Sender interface {
	// Send returns once the guarantee is met. A BestEffort body must never change.
	Send(ctx context.Context, body []byte) error
	Close(context.Context) error
}

// A Receiver handles and then acknowledges one message after another, until ctx
// ends, which is no error. Several goroutines may call it at once.
type Receiver func(ctx context.Context, handle func(body []byte) error) error

// receiveAll calls process for each message, until ctx ends.
func receiveAll[M any](ctx context.Context, messages <-chan M, process func(M) error) error {
	for ctx.Err() == nil {
		var m M
		var open bool
		select {
		case m, open = <-messages: // a message that is ready costs what a plain receive does
		default:
			select {
			case m, open = <-messages:
			case <-ctx.Done():
			}
		}
		if !open {
			return unlessEnded(ctx, errors.New("the subscription ended"))
		}
		if err := process(m); err != nil {
			return err
		}
	}
	return nil
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func splitDestination(destination string) (name string, topic bool) {
	name, topic = strings.CutPrefix(destination, "/topic/")
	return strings.TrimPrefix(name, "/queue/"), topic
}
