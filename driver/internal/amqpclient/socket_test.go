package amqpclient

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/internal/dial"
)

func TestSocketGathersWritesAndBoundsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s := newSocket(near)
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
		if written > 2*dial.BufferLimit {
			t.Errorf("took %d bytes for a peer that does not read", written)
		}
		buffer := make([]byte, 4*dial.BufferLimit)
		_, _ = far.Read(buffer)
		if n, _ := far.Read(buffer); n != dial.BufferLimit {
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
	s := newSocket(near)
	go func() {
		_, _ = io.WriteString(s, "connection.close")
		s.Close()
	}()
	if got, _ := io.ReadAll(far); string(got) != "connection.close" {
		t.Errorf("got %q", got)
	}
}

func TestWriteOfTheOnlyMessageInFlightKeepsItsPlaceAndEndsWithTheSocket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		s := newSocket(near)
		s.NewConn(0).inFlight.Store(1)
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
