package amqpclient

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// withConn runs test on a fake clock, with a connection that is closed afterwards.
func withConn(t *testing.T, confirmTimeout time.Duration, test func(*testing.T, *Conn)) {
	synctest.Test(t, func(t *testing.T) {
		c := NewConn(func() {}, confirmTimeout)
		test(t, c)
		if err := c.Close(t.Context(), func() error { <-c.Done(); return nil }); err != nil {
			t.Error(err)
		}
	})
}

func forASecond(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestTasksInTurnShareAGoroutineAndFewAreKept(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		run := func(n int) int {
			release := make(chan struct{})
			for range n {
				c.Go(func() { <-release })
			}
			close(release)
			synctest.Wait()
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.running
		}
		if first, second, burst := run(1), run(1), run(100); first != 1 || second != 1 || burst != maxIdleWorkers {
			t.Errorf("kept %d, %d and %d goroutines", first, second, burst)
		}
	})
}

type closeRecorder struct {
	driver.Consumer
	closed bool
}

func (r *closeRecorder) Close(context.Context) error {
	r.closed = true
	return nil
}

func TestConsumerThatOpensAfterItsSessionClosedIsClosed(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		s, late := c.NewSession(), new(closeRecorder)
		_ = s.Close(t.Context(), func() {})
		if _, err := s.AddConsumer(t.Context(), late); !errors.Is(err, driver.ErrClosed) || !late.closed {
			t.Errorf("got %v, closed %v", err, late.closed)
		}
	})
}

func TestAbandonedCallsAreBoundedAndDiscarded(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		answer, discarded := make(chan struct{}), make(chan int, 2*maxCalls)
		for range cap(discarded) {
			_, err := Call(forASecond(t), c, func() (int, error) { <-answer; return 1, nil }, func(n int) { discarded <- n })
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
		}
		close(answer)
		synctest.Wait()
		if len(discarded) != maxCalls {
			t.Errorf("%d calls ran; want %d", len(discarded), maxCalls)
		}
	})
}

func TestOnlyAnOverdueConfirmationFailsTheConnection(t *testing.T) {
	withConn(t, time.Minute, func(t *testing.T, c *Conn) {
		w := c.NewSession().NewWindow()
		confirmAfter := func(d time.Duration) {
			send, err := w.Reserve(t.Context(), new(driver.Transfer), 0)
			if err != nil {
				t.Fatal(err)
			}
			send.StartConfirmTimeout()
			time.Sleep(d)
			send.Settle(nil)
		}
		for range 10 {
			confirmAfter(59 * time.Second)
		}
		if confirmAfter(2 * time.Minute); c.Err() == nil {
			t.Error("the connection lives on")
		}
	})
}

func TestSessionIsReleasedOnlyAfterItsTransfers(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		s := c.NewSession()
		w := s.NewWindow()
		send, _ := w.Reserve(t.Context(), new(driver.Transfer), 0)
		if _, err := w.Reserve(forASecond(t), new(driver.Transfer), windowBytes); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a large message did not wait for an empty window: %v", err)
		}
		released := make(chan struct{}, 1)
		err := s.Close(t.Context(), func() { released <- struct{}{} })
		if synctest.Wait(); err != nil || len(released) > 0 {
			t.Fatalf("Close: %v, released %d", err, len(released))
		}
		send.Settle(nil)
		<-released
		if _, err := w.Reserve(t.Context(), new(driver.Transfer), 0); !errors.Is(err, driver.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestNativeCallThatCannotBeInterruptedFailsTheConnection(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		stuck := func(int) error { <-c.Done(); return c.Err() }
		err := Lend(forASecond(t), c.NewSession(), func() (int, error) { return 0, nil }, func(n int) { _ = stuck(n) }, stuck)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

type outcomeFunc func(error)

func (f outcomeFunc) Settle(err error) { f(err) }

func TestTransferThatIsTurnedAwayLeavesNothingBehind(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		s := c.NewSession()
		w := s.NewWindow()
		_ = s.Close(t.Context(), func() {})
		transfer := &driver.Transfer{Pipelined: true, Outcome: outcomeFunc(func(err error) { t.Errorf("the outcome got %v", err) })}
		for range 2 * connBytes / windowBytes {
			if _, err := w.Reserve(forASecond(t), transfer, windowBytes); !errors.Is(err, driver.ErrClosed) {
				t.Fatal(err)
			}
		}
		if err := s.Flush(forASecond(t)); err != nil || c.inFlight.Load() != 0 {
			t.Errorf("Flush: %v, with %d in flight", err, c.inFlight.Load())
		}
	})
}

func TestCloseReleasesASessionBeforeItReturnsOnceEveryResultIsReported(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		s := c.NewSession()
		reported, resume := make(chan struct{}), make(chan struct{})
		defer close(resume)
		send, _ := s.NewWindow().Reserve(t.Context(), &driver.Transfer{Outcome: outcomeFunc(func(error) {
			close(reported)
			<-resume
		})}, 0)
		c.Go(func() { send.Settle(nil) })
		<-reported
		wantReleasedByClose(t, s)
	})
}

func TestCloseThatFlushesASessionReleasesItBeforeItReturns(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		for i := 0; i < 20000 && !t.Failed(); i++ {
			s := c.NewSession()
			send, _ := s.NewWindow().Reserve(t.Context(), &driver.Transfer{Pipelined: true}, 0)
			c.Go(func() { send.Settle(nil) })
			wantReleasedByClose(t, s)
		}
	})
}

func wantReleasedByClose(t *testing.T, s *Session) {
	t.Helper()
	released := make(chan struct{}, 1)
	if err := s.Close(t.Context(), func() { released <- struct{}{} }); err != nil || len(released) == 0 {
		t.Errorf("Close returned %v, with the session not yet released", err)
	}
}

func TestCloseOfAConnectionWaitsForAnOutcomeThatIsBeingReported(t *testing.T) {
	withConn(t, 0, func(t *testing.T, c *Conn) {
		reported := false
		send, _ := c.NewSession().NewWindow().Reserve(t.Context(), &driver.Transfer{Outcome: outcomeFunc(func(error) {
			time.Sleep(time.Minute)
			reported = true
		})}, 0)
		time.AfterFunc(time.Minute, func() { c.Go(func() { send.Settle(nil) }) })
		if err := c.Close(t.Context(), func() error { return nil }); err != nil || !reported {
			t.Errorf("Close returned %v, reported %v", err, reported)
		}
	})
}
