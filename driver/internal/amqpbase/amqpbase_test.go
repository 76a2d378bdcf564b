package amqpbase

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// inLife runs test on a fake clock, with a connection that is closed afterwards.
func inLife(t *testing.T, confirmTimeout time.Duration, test func(*testing.T, *Life)) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLife(func() {}, confirmTimeout)
		test(t, l)
		if err := l.Close(t.Context(), func() { <-l.Done() }); err != nil {
			t.Error(err)
		}
	})
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestSocketGathersWritesAndBoundsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s := NewSocket(near)
		written, failed := 0, make(chan error)
		go func() {
			for {
				n, err := s.Write(make([]byte, 1<<10))
				if err != nil {
					failed <- err
					return
				}
				written += n
			}
		}()
		synctest.Wait()
		if written > 2*socketBufferBytes {
			t.Errorf("took %d bytes for a peer that does not read", written)
		}
		buffer := make([]byte, 4*socketBufferBytes)
		_, _ = far.Read(buffer)
		if n, _ := far.Read(buffer); n != socketBufferBytes {
			t.Errorf("the second write had %d bytes", n)
		}
		_ = s.SetReadDeadline(time.Now())
		_, readErr := s.Read(buffer)
		if err := <-failed; !errors.Is(err, readErr) {
			t.Errorf("a blocked writer got %v after a read got %v", err, readErr)
		}
		s.Close()
	})
}

func TestSocketWritesItsLastBytesBeforeItCloses(t *testing.T) {
	near, far := net.Pipe()
	s := NewSocket(near)
	go func() {
		_, _ = io.WriteString(s, "farewell")
		s.Close()
	}()
	if got, _ := io.ReadAll(far); string(got) != "farewell" {
		t.Errorf("got %q", got)
	}
}

func TestLoneWriteKeepsItsPlaceAndEndsWithTheSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s := NewSocket(near)
		s.Bypass(func() bool { return true })
		returned := make(chan string, 3)
		write := func(text string) {
			go func() {
				_, _ = io.WriteString(s, text)
				returned <- text
			}()
			synctest.Wait()
		}
		write("first ")
		write("second")
		if got := <-returned; got != "second" {
			t.Errorf("%q was buffered, though it was alone", got)
		}
		got := make([]byte, 12)
		if _, _ = io.ReadFull(far, got); string(got) != "first second" {
			t.Errorf("got %q", got)
		}
		<-returned
		synctest.Wait()

		write("never read")
		_ = s.SetReadDeadline(time.Now())
		_, _ = s.Read(got)
		<-returned
		s.Close()
	})
}

func TestTasksInTurnShareAGoroutineAndFewAreKept(t *testing.T) {
	inLife(t, 0, func(t *testing.T, l *Life) {
		run := func(n int) int {
			release := make(chan struct{})
			for range n {
				l.Go(func() { <-release })
			}
			close(release)
			synctest.Wait()
			l.mu.Lock()
			defer l.mu.Unlock()
			return l.running
		}
		if first, second, burst := run(1), run(1), run(100); first != 1 || second != 1 || burst != maxSpares {
			t.Errorf("kept %d, %d and %d goroutines", first, second, burst)
		}
	})
}

type closeRecorder struct {
	driver.Consumer
	closed bool
}

func (c *closeRecorder) Close(context.Context) error {
	c.closed = true
	return nil
}

func TestConsumerThatOpensAfterItsSessionClosedIsClosed(t *testing.T) {
	inLife(t, 0, func(t *testing.T, l *Life) {
		s, late := l.NewScope(), new(closeRecorder)
		_ = s.Close(t.Context(), func() {})
		if _, err := s.Adopt(t.Context(), late); !errors.Is(err, driver.ErrClosed) || !late.closed {
			t.Errorf("got %v, closed %v", err, late.closed)
		}
	})
}

func TestAbandonedCallsAreBoundedAndDiscarded(t *testing.T) {
	inLife(t, 0, func(t *testing.T, l *Life) {
		answer, discarded := make(chan struct{}), make(chan int, 2*maxCalls)
		for range cap(discarded) {
			_, err := Call(within(t, time.Second), l, func() (int, error) { <-answer; return 1, nil }, func(n int) { discarded <- n })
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
	inLife(t, time.Minute, func(t *testing.T, l *Life) {
		w := l.NewScope().NewWindow()
		owe := func(d time.Duration) {
			slot, err := w.Admit(t.Context(), new(driver.Transfer), 0)
			if err != nil {
				t.Fatal(err)
			}
			slot.Owe()
			time.Sleep(d)
			slot.Settle(nil)
		}
		for range 10 {
			owe(59 * time.Second)
		}
		if owe(2 * time.Minute); l.Err() == nil {
			t.Error("the connection lives on")
		}
	})
}

func TestSessionIsReleasedOnlyAfterItsTransfers(t *testing.T) {
	inLife(t, 0, func(t *testing.T, l *Life) {
		s := l.NewScope()
		w := s.NewWindow()
		slot, _ := w.Admit(t.Context(), new(driver.Transfer), 0)
		if _, err := w.Admit(within(t, time.Second), new(driver.Transfer), windowBytes); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a large message did not wait to travel alone: %v", err)
		}
		released := make(chan struct{}, 1)
		err := s.Close(t.Context(), func() { released <- struct{}{} })
		if synctest.Wait(); err != nil || len(released) > 0 {
			t.Fatalf("Close: %v, released %d", err, len(released))
		}
		slot.Settle(nil)
		<-released
		if _, err := w.Admit(t.Context(), new(driver.Transfer), 0); !errors.Is(err, driver.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestNativeCallThatCannotBeInterruptedFailsTheConnection(t *testing.T) {
	inLife(t, 0, func(t *testing.T, l *Life) {
		stuck := func(int) error { <-l.Done(); return l.Err() }
		err := Lend(within(t, time.Second), l, func() (int, error) { return 0, nil }, func(n int) { _ = stuck(n) }, stuck)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}

func TestInboxLosesNothingToAnEndedContext(t *testing.T) {
	b := NewInbox()
	for range 3 {
		b.Put(&driver.Delivery{Message: driver.Message{Body: make([]byte, 400)}}, nil)
	}
	if _, _, err := b.Receive(within(t, 0)); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
	for range 3 {
		if _, _, err := b.Receive(t.Context()); err != nil {
			t.Error(err)
		}
	}
}
