package compare

import (
	"context"
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

// failOnce runs a listener whose handler fails on the one message that awaits it, and returns
// that message. The listener is stopped once it has dead-lettered the message or found that it cannot.
func failOnce(t *testing.T, c driver.Connector, cfg consumer.Config) (seen pool.Message) {
	t.Helper()
	ctx, stop := context.WithCancel(testkit.Context(t))
	defer stop()
	// The log is the only event that follows both outcomes.
	logger := zaptest.NewLogger(t, zaptest.WrapOptions(zap.Hooks(func(e zapcore.Entry) error {
		if strings.Contains(e.Message, "to the dead-letter queue") {
			stop()
		}
		return nil
	})))
	f := testkit.Must(pool.New(c, pool.Config{Logger: logger}))
	defer func() { testkit.OK(t, f.Close(t.Context())) }()

	l := testkit.Must(consumer.New(f, cfg, func(_ context.Context, d *consumer.Delivery) error {
		seen = d.Message
		return consumer.Permanent(errors.New("out of stock"))
	}))
	testkit.OK(t, l.Run(ctx))
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Fatalf("the listener did not try to dead-letter a message: %+v", l.Stats())
	}
	return seen
}
