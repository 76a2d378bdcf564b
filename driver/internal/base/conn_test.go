package base_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newConn() *base.Conn { return base.NewConn(func(error) {}) }

func TestFailKeepsTheFirstReasonAndEndsTheConnectionBeforeItAborts(t *testing.T) {
	var c *base.Conn
	aborts := 0
	c = base.NewConn(func(error) {
		aborts++
		testkit.Is(t, c.Err(), io.EOF)
	})
	testkit.Is(t, c.Fail(io.EOF), io.EOF)
	testkit.Is(t, c.Fail(io.ErrClosedPipe), io.EOF)
	testkit.Is(t, c.NewSession().Err(), io.EOF)
	testkit.Equal(t, "aborts", aborts, 2)
}

func TestCloseFlushesEverySessionThenDisconnectsThenAborts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps []string
		c := base.NewConn(func(error) { steps = append(steps, "abort") })
		first, second := c.NewSession().Begin(bestEffort(nil)), c.NewSession().Begin(pipelined(nil))
		c.NewSession().Begin(confirmed(nil)) // its caller waits for it, so Close does not
		closed := testkit.Go(func() error {
			return c.Close(t.Context(), func(context.Context) { steps = append(steps, "disconnect") })
		})
		for _, send := range []base.Send{first, second} {
			testkit.Pending(t, closed)
			steps = append(steps, "settle")
			send.Settle(nil)
			synctest.Wait()
		}
		testkit.OK(t, <-closed)
		testkit.Equal(t, "steps", steps, []string{"settle", "settle", "disconnect", "abort"})
		testkit.Is(t, c.Err(), driver.ErrClosed)
	})
}

func TestCloseWaitsOnlyBrieflyForADisconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		testkit.OK(t, newConn().Close(t.Context(), func(ctx context.Context) { <-ctx.Done() }))
		testkit.Equal(t, "wait", time.Since(start), base.DisconnectTimeout)
	})
}

func TestCloseThatRunsOutOfTimeAbortsWithoutADisconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn()
		c.NewSession().Begin(pipelined(nil))
		err := c.Close(testkit.Within(t, time.Second), func(context.Context) { t.Error("disconnected") })
		testkit.Is(t, err, context.DeadlineExceeded)
		testkit.Is(t, c.Err(), driver.ErrClosed)
	})
}

func TestCloseOfAStalledConnectionGivesThatReason(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(fmt.Errorf("no answer: %w", fault.ErrStalled))
	c := newConn()
	_ = c.Close(ctx, func(context.Context) { t.Error("disconnected") })
	testkit.Is(t, c.Err(), fault.ErrStalled)
}

func TestBlockIsAddedToAnErrorOnlyWhileItLasts(t *testing.T) {
	c := newConn()
	c.Block("low on memory")
	testkit.Is(t, c.WithBlock(io.EOF), io.EOF, driver.ErrBlocked)
	testkit.Says(t, c.Blocked(), "low on memory")
	c.Unblock()
	testkit.OK(t, c.Blocked())
	if err := c.WithBlock(io.EOF); errors.Is(err, driver.ErrBlocked) {
		t.Error(err)
	}
}
