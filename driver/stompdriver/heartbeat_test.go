package stompdriver_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// piped connects, on synctest's clock, to a broker that answers with the given
// heart-beat header. The test plays the broker from there on.
func piped(t *testing.T, server, heartBeat string) (*client, net.Conn) {
	socket, broker := net.Pipe()
	t.Cleanup(func() { _ = broker.Close() })
	go func() {
		_, _ = bufio.NewReader(broker).ReadString(0)
		_, _ = io.WriteString(broker, "CONNECTED\nversion:1.2\nserver:"+server+"\nheart-beat:"+heartBeat+"\n\n\x00")
	}()
	dial := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	return openClient(t, "localhost", stompdriver.Config{HeartBeat: time.Second, Dial: dial}), broker
}

func say(t *testing.T, broker net.Conn, s string) {
	t.Helper()
	_, err := io.WriteString(broker, s)
	testkit.OK(t, err)
}

func TestLateBeatsAreToleratedAndSilenceIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The broker never reads, so this also shows that a blocked write does
		// not turn the check off.
		l, broker := piped(t, "other", "2000,1000")
		for range 5 {
			time.Sleep(4 * time.Second)
			say(t, broker, "\n")
		}
		start := time.Now()
		testkit.Says(t, l.awaitEnd(), "heart-beat")
		if silence := time.Since(start); silence != 6*time.Second {
			t.Errorf("noticed after %v; want three intervals", silence)
		}
	})
}

func TestABrokerThatWantsNoBeatsIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, broker := piped(t, "other", "0,0")
		testkit.OK(t, broker.SetReadDeadline(time.Now().Add(time.Hour)))
		if n, _ := broker.Read(make([]byte, 1)); n != 0 || l.conn.Err() != nil {
			t.Errorf("wrote %d bytes in an hour, and ended with %v", n, l.conn.Err())
		}
	})
}

func TestAnIdleConnectionBeatsWithinTheAgreedInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, broker := piped(t, "other", "0,4000")
		for range 10 {
			start := time.Now()
			_, err := broker.Read(make([]byte, 1))
			if gap := time.Since(start); err != nil || gap > 2*time.Second || gap < time.Second {
				t.Fatalf("a gap of %v, then %v", gap, err)
			}
		}
	})
}

func TestASlowFrameOrCommitIsNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, broker := piped(t, "other", "1000,1000")
		go io.Copy(io.Discard, broker) //nolint:errcheck // it ends with the pipe
		tx, err := l.session.(driver.Transactor).Begin(l.ctx, driver.TxOptions{})
		testkit.OK(t, err)
		committed := make(chan error)
		go func() { committed <- tx.Commit(l.ctx) }()
		for _, b := range []byte("\n\n\nRECEIPT\nreceipt-id:2\n\n\x00") {
			time.Sleep(1500 * time.Millisecond)
			say(t, broker, string(b))
		}
		testkit.OK(t, testkit.Next(t, committed))
	})
}

func TestWithoutQuickAckActiveMQGetsHeartBeatsWhileItOwesReceipts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, broker := piped(t, asActiveMQ, "0,0")
		var read atomic.Int64
		go func() {
			for buf := make([]byte, 4096); ; {
				n, err := broker.Read(buf)
				if read.Add(int64(n)); err != nil {
					return
				}
			}
		}()
		synctest.Wait()
		for range 2 {
			go l.conn.Ping(l.ctx) //nolint:errcheck // only its receipt matters
		}
		for _, step := range []struct {
			receipt string
			beats   int64
		}{{"1", 1}, {"2", 0}} {
			synctest.Wait()
			before := read.Load()
			say(t, broker, "RECEIPT\nreceipt-id:"+step.receipt+"\n\n\x00")
			synctest.Wait()
			if got := read.Load() - before; got != step.beats {
				t.Errorf("%d beats after receipt %s; want %d", got, step.receipt, step.beats)
			}
		}
	})
}
