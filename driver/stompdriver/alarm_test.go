package stompdriver_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func (l *client) blocked() error {
	l.t.Helper()
	b, ok := l.conn.(driver.Blocker)
	if !ok {
		l.t.Fatal("the connection is no driver.Blocker")
	}
	return b.Blocked()
}

// beatingPipe is piped, with a broker that sends two heart-beats a second as RabbitMQ does.
func beatingPipe(t *testing.T, server string) (*client, net.Conn) {
	l, broker := piped(t, server, "1000,0")
	var beats sync.WaitGroup
	t.Cleanup(beats.Wait)
	beats.Go(func() {
		for t.Context().Err() == nil {
			time.Sleep(500 * time.Millisecond)
			_, _ = io.WriteString(broker, "\n")
		}
	})
	return l, broker
}

// serve reads frames until the pipe closes. It sends the receipt that one asks for if answer, which
// may sleep, returns true.
func serve(in io.Reader, out io.Writer, answer func(frame string) bool) {
	for frames := bufio.NewReader(in); ; {
		f, err := frames.ReadString(0)
		if err != nil {
			return
		}
		if _, rest, asks := strings.Cut(f, "\nreceipt:"); asks && answer(f) {
			id, _, _ := strings.Cut(rest, "\n")
			_, _ = io.WriteString(out, "RECEIPT\nreceipt-id:"+id+"\n\n\x00")
		}
	}
}

func always(string) bool { return true }

// watchBlocked fails if, at any time during d, Blocked is not as wanted.
func (l *client) watchBlocked(want bool, d time.Duration) {
	l.t.Helper()
	for start := time.Now(); time.Since(start) < d; time.Sleep(50 * time.Millisecond) {
		if err := l.blocked(); errors.Is(err, driver.ErrBlocked) != want {
			l.t.Fatalf("after %v, Blocked returned %v", time.Since(start), err)
		}
	}
}

func TestRabbitMQIsBlockedFromSoonAfterItStopsReadingUntilItReadsAgain(t *testing.T) {
	for _, size := range []int{1, 3 << 20} {
		synctest.Test(t, func(t *testing.T) {
			l, broker := beatingPipe(t, asRabbitMQ)
			sent := make(chan error)
			go func() { sent <- l.send("q", text(strings.Repeat("x", size), driver.Durable)) }()
			time.Sleep(2 * time.Second)
			testkit.Says(t, l.blocked(), "memory or disk alarm")
			l.watchBlocked(true, 30*time.Second)
			go serve(broker, broker, always)
			testkit.OK(t, testkit.Next(t, sent))
			l.watchBlocked(false, 5*time.Second)
		})
	}
}

func TestConfirmTimeoutNamesTheBlock(t *testing.T) {
	for _, size := range []int{1, 3 << 20} {
		synctest.Test(t, func(t *testing.T) {
			l, _ := beatingPipe(t, asRabbitMQ)
			err := l.send("q", text(strings.Repeat("x", size), driver.Durable))
			if testkit.Says(t, err, "ConfirmTimeout", "alarm"); !errors.Is(err, driver.ErrBlocked) || !errors.Is(l.conn.Err(), driver.ErrBlocked) {
				t.Errorf("the send failed with %v, and the connection with %v", err, l.conn.Err())
			}
		})
	}
}

func TestABrokerThatIsOnlySlowIsNotBlocked(t *testing.T) {
	slowly := func(r io.Reader, bytesPerSecond int) io.Reader {
		return readFunc(func(p []byte) (int, error) {
			n, err := r.Read(p)
			time.Sleep(time.Duration(n) * time.Second / time.Duration(bytesPerSecond))
			return n, err
		})
	}
	for name, start := range map[string]func(*testing.T) *client{
		"one slow queue": func(t *testing.T) *client {
			l, broker := beatingPipe(t, asRabbitMQ)
			go serve(broker, broker, func(f string) bool { return !strings.HasPrefix(f, "SEND") })
			l.pipeline("q", text("x", driver.Durable))
			return l
		},
		"a large upload": func(t *testing.T) *client {
			l, broker := beatingPipe(t, asRabbitMQ)
			go serve(slowly(broker, 150<<10), broker, always)
			l.pipeline("q", text(strings.Repeat("x", 1<<20), driver.Durable))
			return l
		},
		"a stream whose reader pauses": func(t *testing.T) *client {
			l, broker := beatingPipe(t, asRabbitMQ)
			go serve(broker, broker, always)
			pause := readFunc(func([]byte) (int, error) {
				<-t.Context().Done()
				return 0, io.EOF
			})
			go l.stream(l.ctx, io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<20)), pause), 2<<20) //nolint:errcheck // it never ends well
			synctest.Wait()
			return l
		},
		"a moving backlog that is already in the broker's buffers": func(t *testing.T) *client {
			l, broker := beatingPipe(t, asRabbitMQ)
			go serve(slowly(bufio.NewReaderSize(broker, 1<<20), 25<<10), broker, always)
			p, lost := l.producer("q"), make(result, 100)
			for range 4000 {
				testkit.OK(t, p.Send(l.ctx, driver.Transfer{Message: text("x", driver.BestEffort), Outcome: lost}))
			}
			return l
		},
		"a large download ahead of the receipt": func(t *testing.T) *client {
			l, broker := piped(t, asRabbitMQ, "1000,0")
			subscription := make(chan string, 1)
			go serve(broker, broker, func(f string) bool {
				if _, rest, ok := strings.Cut(f, "\nid:"); ok {
					id, _, _ := strings.Cut(rest, "\n")
					subscription <- id
				}
				return strings.HasPrefix(f, "SUBSCRIBE")
			})
			_, err := l.session.OpenConsumer(l.ctx, driver.Subscription{Destination: driver.Destination{Kind: driver.Queue, Name: "in"}, Prefetch: 1})
			testkit.OK(t, err)
			l.pipeline("q", text("x", driver.Durable))
			say(t, broker, "MESSAGE\nsubscription:"+testkit.Next(t, subscription)+"\nmessage-id:1\nack:1\ncontent-length:1000000\n\n")
			var download sync.WaitGroup
			t.Cleanup(download.Wait)
			download.Go(func() {
				for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
					_, _ = broker.Write(make([]byte, 1000))
				}
			})
			return l
		},
		"a frozen broker": func(t *testing.T) *client {
			l, _ := piped(t, asRabbitMQ, "5000,0")
			l.pipeline("q", text("x", driver.Durable))
			return l
		},
		"a connection that has not published": func(t *testing.T) *client {
			l, _ := beatingPipe(t, asRabbitMQ)
			go l.conn.Ping(l.ctx) //nolint:errcheck // it gets no answer
			return l
		},
		"ActiveMQ with a full queue": func(t *testing.T) *client {
			l, _ := beatingPipe(t, asActiveMQ)
			l.pipeline("q", text("x", driver.Durable))
			return l
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { start(t).watchBlocked(false, 10*time.Second) })
		})
	}
}

func TestRealRabbitMQsMemoryAlarmIsReported(t *testing.T) {
	t.Parallel()
	b := realbroker.Start(t, realbroker.RabbitMQ4, realbroker.Options{})
	l, impatient := openClient(t, b.STOMPURL(), stompdriver.Config{}), openClient(t, b.STOMPURL(), stompdriver.Config{ConfirmTimeout: 5 * time.Second})
	b.Block(t)
	ctx, stop := context.WithCancel(l.ctx)
	defer stop()
	sent := make(chan error, 1)
	go func() {
		var err error
		for err == nil && ctx.Err() == nil {
			err = l.send("q", text("x", driver.Durable))
		}
		sent <- err
	}()

	var err error
	testkit.Until(t, "a send fails", func() bool { // the broker reads a connection's first SEND, and stops after it
		err = impatient.send("q", text("x", driver.Durable))
		return err != nil
	})
	if !errors.Is(err, driver.ErrBlocked) {
		t.Errorf("ConfirmTimeout gave %v", err)
	}
	testkit.Says(t, l.blocked(), "memory or disk alarm")
	stop()
	b.Unblock(t)
	testkit.OK(t, errors.Join(testkit.Next(t, sent), l.blocked()))
}
