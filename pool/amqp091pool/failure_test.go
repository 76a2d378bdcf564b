package amqp091pool

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

var (
	blockedFrame   = appendMethod(nil, 0, connectionBlocked, appendString(nil, "low on memory")...)
	unblockedFrame = appendMethod(nil, 0, connectionUnblocked)
	forcedClose    = appendMethod(nil, 0, connectionClose, closeArgs(amqp.ConnectionForced, "CONNECTION_FORCED - shutdown", 0)...)
)

func TestACloseWaitsUntilTheBrokerHasReadEverything(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session} {
		onFakeBroker(t, Config{Pool: pool.Config{CacheLevel: level}}, func(b *fakeBroker) {
			conn := b.dial()
			for _, wholeConnection := range []bool{false, true} {
				ch := openChannel(b, conn)
				publish(b, ch, "q", "")
				synctest.Wait()
				resume, closeIt := b.dials(1).pause(), ch.Close
				if wholeConnection {
					closeIt = conn.Close
				}
				closing := testkit.Go(closeIt)
				testkit.Pending(b, closing)
				resume()
				testkit.OK(b, testkit.Next(b, closing))
			}
		})
	}
}

func TestAChannelsCloseReportsARefusedMessage(t *testing.T) {
	for _, open := range []func(testing.TB, *amqp.Connection) *amqp.Channel{openChannel, openConfirming} {
		onFakeBroker(t, Config{}, func(b *fakeBroker) {
			conn := b.dial()
			ch := open(b, conn)
			resume := b.dials(1).pause()
			testkit.OK(b, ch.Publish("missing", "", false, false, amqp.Publishing{}))
			closing := testkit.Go(ch.Close)
			resume()
			testkit.Says(b, testkit.Next(b, closing), "NOT_FOUND - no exchange")
			testkit.OK(b, conn.Close())
			b.sendOne()
			b.dials(1)
		})
	}
}

func TestCloseDeadlineGivesUpTheConnection(t *testing.T) {
	for _, left := range []time.Duration{-time.Second, time.Second} {
		onFakeBroker(t, Config{}, func(b *fakeBroker) {
			conn := b.dial()
			publish(b, openChannel(b, conn), "q", "")
			defer b.dials(1).pause()()
			start := time.Now()
			if err := conn.CloseDeadline(start.Add(left)); left > 0 {
				testkit.Says(b, err, "i/o timeout")
			} else if err == nil {
				b.Fatal("CloseDeadline succeeded after its deadline")
			}
			testkit.Equal(b, "the wait", time.Since(start), max(left, 0))
			b.sendOne()
			b.dials(2)
		})
	}
}

func TestADeadlineEndsWithItsLoan(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		testkit.OK(b, b.dial().CloseDeadline(time.Now().Add(time.Second)))
		ch := openConfirming(b, b.dial())
		testkit.Pass(2 * time.Second)
		publish(b, ch, "q", "")
		b.dials(1)
	})
}

func TestABlockedConnectionTellsItsBorrowerAndIsNotLentAgain(t *testing.T) {
	for _, unblocked := range []bool{false, true} {
		onFakeBroker(t, Config{}, func(b *fakeBroker) {
			conn := b.dial()
			blocks := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
			b.dials(1).push(blockedFrame)
			testkit.Equal(b, "notice", <-blocks, amqp.Blocking{Active: true, Reason: "low on memory"})
			testkit.Equal(b, "blocked connections", b.factory.Stats().BlockedConnections, 1)
			if unblocked {
				b.dials(1).push(unblockedFrame)
				testkit.Equal(b, "notice", <-blocks, amqp.Blocking{})
			}
			testkit.OK(b, conn.Close())
			testkit.Equal(b, "it is kept", b.open() == 1, unblocked)
			testkit.Equal(b, "blocked connections", b.factory.Stats().BlockedConnections, 0)
		})
	}
}

func TestFlowReachesTheBorrowerAndEndsWithTheChannel(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		b.sendOne()
		conn, broker := b.dial(), b.dials(1)
		ch := openConfirming(b, conn)
		flows := ch.NotifyFlow(make(chan bool, 1))
		broker.sent()
		broker.push(appendMethod(nil, broker.onlyChannel(b), channelFlow, 0))
		testkit.Equal(b, "active", <-flows, false)
		testkit.OK(b, ch.Close())
		testkit.Equal(b, "methods", broker.sent(), []method{channelFlowOK, channelClose})
	})
}

func TestAnIdleChannelThatTheBrokerStopsIsNotLent(t *testing.T) {
	for m, want := range map[method]method{channelFlow: channelClose, channelClose: channelCloseOK} {
		onFakeBroker(t, Config{}, func(b *fakeBroker) {
			b.sendOne()
			broker := b.dials(1)
			broker.sent()
			broker.push(appendMethod(nil, broker.onlyChannel(b), m, normalClose...))
			b.sendOne()
			testkit.Equal(b, "methods", b.dials(1).sent(), []method{want, channelOpen, confirmSelect, basicPublish})
		})
	}
}

// endings are the ways in which a connection ends, with the reason that its borrower is given.
var endings = map[string]struct {
	end  func(*fakeConn)
	code int
	says string
}{
	"closed by the broker": {func(c *fakeConn) { c.push(forcedClose) }, amqp.ConnectionForced, "shutdown"},
	"cut":                  {func(c *fakeConn) { _ = c.pipe.Close() }, amqp.FrameError, "EOF"},
	"not a frame":          {func(c *fakeConn) { c.push([]byte("HTTP/1.1 400")) }, amqp.FrameError, "not an AMQP 0-9-1 frame"},
	"a frame of 4 GiB":     {func(c *fakeConn) { c.push([]byte{bodyFrame, 0, 1, 255, 255, 255, 255}) }, amqp.FrameError, "above the limit of 8192"},
	"silence": {func(c *fakeConn) {
		defer c.pause()()
		testkit.Pass(16 * time.Second)
	}, amqp.FrameError, "no heart-beat for 15s"},
}

func TestABorrowerLearnsWhyItsConnectionEnded(t *testing.T) {
	for name, c := range endings {
		t.Run(name, func(t *testing.T) {
			onFakeBroker(t, Config{}, func(b *fakeBroker) {
				conn := b.dial()
				ch := openConfirming(b, conn)
				reasons := []chan *amqp.Error{closes(conn), closes(ch)}
				c.end(b.dials(1))
				for _, reason := range reasons {
					err := testkit.Next(b, reason)
					testkit.Says(b, err, c.says)
					testkit.Equal(b, "code", err.Code, c.code)
				}
				testkit.Equal(b, "open connections", b.open(), 0)
				testkit.Equal(b, "loans", b.factory.Stats().Loans, 0)
				testkit.Equal(b, "close-ok was sent", b.dials(1).closed, c.code == amqp.ConnectionForced)
			})
		})
	}
}

func TestAnIdleConnectionThatHasEndedIsNotLent(t *testing.T) {
	ends := map[string]func(*fakeConn){"blocked": func(c *fakeConn) { c.push(blockedFrame) }}
	for name, c := range endings {
		ends[name] = c.end
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			onFakeBroker(t, Config{}, func(b *fakeBroker) {
				b.sendOne()
				end(b.dials(1))
				testkit.Equal(b, "open connections", b.open(), 0)
				b.sendOne()
				b.dials(2)
			})
		})
	}
}

func TestHeartBeatsGoOnWhetherOrNotAConnectionIsLent(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		conn := b.dial()
		for range 2 {
			b.dials(1).heartBeats.Store(0)
			testkit.Pass(time.Minute)
			if n := b.dials(1).heartBeats.Load(); n < 11 || n > 13 {
				b.Fatalf("%d heart-beats in a minute, want one in 5 s", n)
			}
			if !conn.IsClosed() {
				testkit.OK(b, conn.Close())
			}
		}
		b.sendOne()
		b.dials(1)
	})
}

func TestAConnectionThatHasBeenIdleMustAnswerAPing(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.Connection, cachelevel.Session} {
		onFakeBroker(t, Config{Pool: pool.Config{CacheLevel: level, PingAfterIdle: time.Second}}, func(b *fakeBroker) {
			b.sendOne()
			broker := b.dials(1)
			broker.sent()
			testkit.Pass(2 * time.Second)
			testkit.OK(b, b.dial().Close())
			want := map[cachelevel.Level][]method{cachelevel.Connection: {channelOpen, channelClose}, cachelevel.Session: {channelFlow}}
			testkit.Equal(b, "the ping", broker.sent(), want[level])

			testkit.Pass(2 * time.Second)
			defer broker.pause()()
			b.sendOne()
			b.dials(2)
		})
	}
}

func TestAFrameThatIsTooLargeEndsTheLoanAfterThoseBeforeIt(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		conn := b.dial()
		closed, ch := closes(conn), openChannel(b, conn)
		publish(b, ch, "q", "")
		b.dials(1).sent()
		_ = ch.ExchangeDeclare("e", "direct", false, false, false, false, amqp.Table{"a": strings.Repeat("x", 100_000)})
		testkit.Says(b, testkit.Next(b, closed), "FRAME_ERROR", "above the limit of 8192")
		testkit.Equal(b, "methods", b.dials(1).sent(), []method{connectionClose})
	})
}

func TestAClientThatDoesNotReadHoldsTheBrokerBack(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		conn, broker := b.dial(), b.dials(1)
		blocks := conn.NotifyBlocked(make(chan amqp.Blocking))
		broker.push(blockedFrame) // at which the client's reader waits for its listener
		const chunks, perChunk = 20, 1366
		for range chunks {
			broker.push(bytes.Repeat(unblockedFrame, perChunk))
		}
		if taken := chunks - len(broker.out); taken > 12 {
			b.Errorf("the pool took %d chunks of 16 KB that nobody reads", taken)
		}
		testkit.NextN(b, blocks, 1+chunks*perChunk)
	})
}

func TestDialWaitsAtMaxConnections(t *testing.T) {
	onFakeBroker(t, Config{Pool: pool.Config{MaxConnections: 1}}, func(b *fakeBroker) {
		held := b.dial()
		err := second(b.factory.DialConfig(fakeURL, b.config))
		testkit.Is(b, err, pool.ErrExhausted)
		testkit.Says(b, err, "1 of 1 connections are on loan", "close connections sooner")
		waiting := testkit.Go(func() error { b.sendOne(); return nil })
		testkit.Pending(b, waiting)
		testkit.OK(b, errors.Join(held.Close(), testkit.Next(b, waiting)))
		b.dials(1)
	})
}

func TestCloseWaitsForLoansUntilItsContextEnds(t *testing.T) {
	for _, level := range []cachelevel.Level{cachelevel.None, cachelevel.Session} {
		onFakeBroker(t, Config{Pool: pool.Config{CacheLevel: level}}, func(b *fakeBroker) {
			returned, kept := b.dial(), b.dial()
			lost := closes(kept)
			closing := testkit.Go(func() error { return b.factory.Close(testkit.Within(b, time.Second)) })
			testkit.Is(b, second(b.factory.DialConfig(fakeURL, b.config)), driver.ErrClosed)
			publish(b, openConfirming(b, returned), "q", "")
			testkit.OK(b, returned.Close())
			testkit.Pending(b, closing)
			testkit.Is(b, testkit.Next(b, closing), context.DeadlineExceeded)
			testkit.Says(b, testkit.Next(b, lost), "closed")
			testkit.Equal(b, "closed by the protocol", []bool{b.conns[0].closed, b.conns[1].closed}, []bool{true, false})
		})
	}
}

func TestRecoveryBorrowsAnotherConnection(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		b.config.Recovery = &amqp.Recovery{}
		conn := b.dial()
		ch := openConfirming(b, conn)
		publish(b, ch, "q", "")
		_ = b.dials(1).pipe.Close()
		testkit.Pass(time.Minute)
		testkit.Equal(b, "tag", publish(b, ch, "q", ""), 1)
		testkit.Equal(b, "the broker's properties", conn.Properties, amqp.Table{"product": "fake"})
		testkit.OK(b, conn.Close())
		testkit.Equal(b, "it was closed", slices.Contains(b.dials(2).sent(), connectionClose), false)
	})
}

func TestAClientThatDoesNotReadDoesNotHoldUpTheNext(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		conn, broker := b.dial(), b.dials(1)
		blocks := conn.NotifyBlocked(make(chan amqp.Blocking))
		broker.push(unblockedFrame) // at which the client's reader waits for its listener
		broker.push(bytes.Repeat(unblockedFrame, dropin.BufferLimit/len(unblockedFrame)+1))
		closing, start := testkit.Go(conn.Close), time.Now()
		b.sendOne()
		testkit.Equal(b, "the wait", time.Since(start), 0)
		b.dials(1)
		for range blocks {
		}
		testkit.OK(b, testkit.Next(b, closing))
	})
}

func TestMaxLifetimeEndsTheUseOfARevokedLogin(t *testing.T) {
	onFakeBroker(t, Config{Pool: pool.Config{MaxLifetime: time.Minute}}, func(b *fakeBroker) {
		var revoked atomic.Bool
		b.config.Dial = func(network, address string) (net.Conn, error) {
			if revoked.Load() {
				return nil, amqp.ErrCredentials
			}
			return b.accept(network, address)
		}
		b.sendOne()
		revoked.Store(true)
		for range 61 {
			testkit.Pass(time.Second)
			if conn, err := b.factory.DialConfig(fakeURL, b.config); err == nil {
				testkit.OK(b, conn.Close())
			}
		}
		testkit.Is(b, second(b.factory.DialConfig(fakeURL, b.config)), amqp.ErrCredentials)
	})
}

// amqp091-go takes a socket that is lost after start-ok for a refused login.
func TestOneFailedHandshakeFailsOneDial(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		var attempts atomic.Int64
		b.config.Dial = func(network, address string) (net.Conn, error) {
			if attempts.Add(1) > 1 {
				time.Sleep(2 * time.Second)
				return b.accept(network, address)
			}
			client, server := net.Pipe()
			time.Sleep(time.Second)
			go func() {
				defer server.Close()
				_, _ = server.Read(make([]byte, protocolHeaderSize))
				_, _ = server.Write(startFrame)
				_, _ = server.Read(make([]byte, maxHandshakeFrame))
			}()
			return client, nil
		}
		var dials []<-chan error
		for range 20 {
			dials = append(dials, testkit.Go(func() error {
				conn, err := b.factory.DialConfig(fakeURL, b.config)
				if err != nil {
					return err
				}
				return conn.Close()
			}))
		}
		var failures []error
		for _, dial := range dials {
			if err := testkit.Next(b, dial); err != nil {
				failures = append(failures, err)
			}
		}
		testkit.Equal(b, "failures", failures, []error{amqp.ErrCredentials})
	})
}
