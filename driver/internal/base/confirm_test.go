package base_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

const timeout = time.Minute

// withTimeout runs test on a fake clock, with a connection whose ConfirmTimeout is d.
func withTimeout(t *testing.T, d time.Duration, test func(*testing.T, *base.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn()
		c.StartConfirmTimeout(d)
		defer c.Close(t.Context(), func(context.Context) {})
		test(t, c)
	})
}

func TestConfirmTimeoutIsNeverEarlyAndAtMostAQuarterLate(t *testing.T) {
	for offset := time.Duration(0); offset < 3*timeout; offset += 7 * time.Second {
		withTimeout(t, timeout, func(t *testing.T, c *base.Conn) {
			testkit.Pass(offset)
			c.Confirms.Expect()
			testkit.Pass(timeout - 1)
			testkit.OK(t, c.Err())
			testkit.Pass(timeout/4 + 1)
			testkit.Says(t, c.Err(), "ConfirmTimeout", "1m0s")
		})
	}
}

func TestOverlappingConfirmationsThatComeInTimeKeepTheConnection(t *testing.T) {
	withTimeout(t, timeout, func(t *testing.T, c *base.Conn) {
		var previous base.Stamp
		for range 50 {
			next := c.Confirms.Expect()
			testkit.Pass(time.Second)
			c.Confirms.Confirm(previous)
			testkit.Pass(timeout - 3*time.Second)
			previous = next
		}
		testkit.OK(t, c.Err())
	})
}

func TestLaterConfirmationsDoNotExcuseAnOverdueOne(t *testing.T) {
	withTimeout(t, timeout, func(t *testing.T, c *base.Conn) {
		c.Block("low on disk")
		c.Confirms.Expect()
		for range 75 {
			c.Confirms.Confirm(c.Confirms.Expect())
			testkit.Pass(time.Second)
		}
		testkit.Is(t, c.Err(), driver.ErrBlocked)
	})
}

func TestConfirmTimeoutThatIsNotPositiveIsOff(t *testing.T) {
	for _, off := range []time.Duration{0, -1} {
		withTimeout(t, off, func(t *testing.T, c *base.Conn) {
			c.Confirms.Expect()
			testkit.Pass(time.Hour)
			testkit.OK(t, c.Err())
		})
	}
}

func TestConfirmTimerEndsWithItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		aborts := 0
		c := base.NewConn(func(error) { aborts++ })
		c.StartConfirmTimeout(timeout)
		c.Confirms.Expect()
		_ = c.Fail(driver.ErrClosed)
		c.StartConfirmTimeout(timeout)
		testkit.Pass(time.Hour)
		testkit.Equal(t, "aborts", aborts, 1)
	})
}
