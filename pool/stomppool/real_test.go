package stomppool_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// The broker is killed while senders are at work, so that some Disconnect has
// only just returned.
func TestRealWhatDisconnectConfirmedSurvivesAKill(t *testing.T) {
	for _, kind := range []realbroker.Kind{realbroker.ActiveMQ, realbroker.RabbitMQ} {
		t.Run(string(kind), func(t *testing.T) {
			b := realbroker.Start(t, kind, realbroker.Options{})
			f := newFactory(t, stomppool.Config{})
			queue := "/queue/" + realbroker.Name(t)
			b.PrepareForKill(t, queue)
			var (
				senders   sync.WaitGroup
				mu        sync.Mutex
				confirmed = map[string]bool{}
			)
			// batch sends 10 messages on a Conn of their own, and is false once the broker is gone.
			batch := func(name string, transacted bool) bool {
				conn, err := f.Dial("tcp", b.STOMPAddr(), append([]connOpt{stomp.ConnOpt.DisconnectReceiptTimeout(0)}, guest...)...)
				if err != nil {
					return false
				}
				failures := f.Stats().BestEffortFailures
				send, commit := conn.Send, func() error { return nil }
				if transacted {
					tx := conn.Begin()
					send, commit = tx.Send, tx.Commit
				}
				for i := range 10 {
					err = errors.Join(err, send(queue, "", []byte(name+strconv.Itoa(i)), persistent))
				}
				// go-stomp's Disconnect returns nil for a Conn that has already ended.
				if errors.Join(err, commit(), conn.Disconnect()) != nil || f.Stats().BestEffortFailures > failures {
					return false
				}
				mu.Lock()
				defer mu.Unlock()
				for i := range 10 {
					confirmed[name+strconv.Itoa(i)] = true
				}
				return true
			}
			restartProgram(t, b.STOMPAddr(), func() {
				sending := t.Context() // stops the senders of a test that fails before the kill
				for s := range 4 {
					senders.Go(func() {
						for n := 0; batch(strconv.Itoa(s)+"-"+strconv.Itoa(n)+"-", s%2 == 0); n++ {
							if sending.Err() != nil {
								return
							}
						}
					})
				}
				testkit.Until(t, "1000 messages are confirmed", func() bool {
					mu.Lock()
					defer mu.Unlock()
					return len(confirmed) >= 1000
				})
				b.Kill(t)
				testkit.OK(t, testkit.Next(t, inBackground(func() error { senders.Wait(); return nil })))
			}, func() { b.Restart(t) })

			total := len(confirmed)
			conn := dial(t, stomp.Dial, b.STOMPAddr())
			testkit.OK(t, conn.Send(queue, "", []byte("end"), persistent, stomp.SendOpt.Receipt))
			sub, err := conn.Subscribe(queue, stomp.AckAuto)
			testkit.OK(t, err)
			for m := testkit.Next(t, sub.C); string(m.Body) != "end"; m = testkit.Next(t, sub.C) {
				testkit.OK(t, m.Err)
				delete(confirmed, string(m.Body))
			}
			testkit.OK(t, conn.Disconnect())
			t.Logf("%d confirmed, %d lost", total, len(confirmed))
			testkit.Equal(t, "confirmed messages lost", len(confirmed), 0)
		})
	}
}

// A pausableConn hands over what it has read only while pause is not locked.
type pausableConn struct {
	net.Conn
	pause *sync.RWMutex
}

func (c pausableConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.pause.RLock()
	defer c.pause.RUnlock()
	return n, err
}

// The broker's ERROR is held back until Disconnect is under way, since one that
// comes long before is not Disconnect's to report.
func TestRealARefusalIsNotLostOrInherited(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		var pause sync.RWMutex
		f := newFactory(t, stomppool.Config{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
			c, err := new(net.Dialer).DialContext(ctx, network, addr)
			return pausableConn{c, &pause}, err
		}})
		login := stomp.ConnOpt.Login(realbroker.LimitedUser, realbroker.LimitedPassword)
		bad, good, reason := "denied."+realbroker.Name(t), realbroker.AllowedPrefix+realbroker.Name(t), "denied."
		switch b.Kind {
		case realbroker.ActiveMQ:
			bad, good = "/queue/"+bad, "/topic/"+good
		case realbroker.RabbitMQ, realbroker.RabbitMQ4:
			login, bad, good, reason = nil, "/exchange/"+bad, "/topic/"+good, "not_found"
		}
		for i := range int64(10) {
			conn, disconnecting, err := stomppool.DialWatched(f, b.STOMPAddr(), append(slices.Clone(guest), login)...)
			testkit.OK(t, err)
			pause.Lock()
			resume := sync.OnceFunc(pause.Unlock)
			t.Cleanup(resume)
			testkit.OK(t, conn.Send(bad, "", []byte("x")))
			done := inBackground(conn.Disconnect)
			testkit.Until(t, "DISCONNECT is written", disconnecting)
			resume()
			err = testkit.Next(t, done)
			if e, _ := errors.AsType[stomp.Error](err); e.Frame == nil || !strings.Contains(e.Frame.Header.Get(frame.Message), reason) {
				t.Errorf("Disconnect returned %v, with the frame %+v", err, e.Frame)
			}
			testkit.Equal(t, "failures", f.Stats().BestEffortFailures, i+1)

			conn = dial(t, f.Dial, b.STOMPAddr(), login)
			testkit.OK(t, conn.Send(good, "", []byte("x")))
			testkit.OK(t, conn.Disconnect())
		}
	})
}

// The last message but one is refused, and the last is not.
func TestRealARefusalAtTheEndOfALongLoanIsNotLost(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		f, to := newFactory(t, stomppool.Config{}), "/topic/"+realbroker.Name(t)
		body, header := "", stomp.SendOpt.Header("AMQ_SCHEDULED_REPEAT", "x")
		switch b.Product() {
		case realbroker.RabbitMQ:
			rig := testkit.Real(t, b, realbroker.STOMP)
			rig.Declare(amqp.Table{"x-max-length-bytes": 1000, "x-overflow": "reject-publish"})
			to, body, header = rig.Queue, strings.Repeat("x", 2000), nil
		case realbroker.Artemis:
			header = stomp.SendOpt.Header("priority", "x")
		}
		for i := range int64(10) {
			conn := dial(t, f.Dial, b.STOMPAddr())
			for range 200 {
				testkit.OK(t, conn.Send(to, "", nil))
			}
			// These fail only if go-stomp hears of the refusal in time.
			_, _, _ = conn.Send(to, "", []byte(body), header), conn.Send(to, "", nil), conn.Disconnect()
			testkit.Equal(t, "failures", f.Stats().BestEffortFailures, i+1)
		}
	}, realbroker.ActiveMQ, realbroker.RabbitMQ, realbroker.RabbitMQ4, realbroker.Artemis, realbroker.Artemis257)
}

func TestRealConnectionsAreReusedOverTLSAndAfterAPing(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		cfg := stomppool.Config{TLS: b.TLSConfig(t)}
		cfg.Pool.PingAfterIdle, cfg.Pool.PingTimeout = time.Millisecond, testkit.Patience
		f := newFactory(t, cfg)
		testkit.Until(t, "a connection was pinged", func() bool {
			conn := dial(t, f.Dial, b.STOMPTLSAddr())
			testkit.OK(t, conn.Send("/topic/"+realbroker.Name(t), "", []byte("x")))
			testkit.OK(t, conn.Disconnect())
			<-time.After(5 * time.Millisecond) // the idleness under test
			return f.Stats().Connections.Waits > 2
		})
		testkit.Equal(t, "connections opened", f.Stats().Connections.Opens, 1)

		untrusting := cfg.TLS.Clone()
		untrusting.RootCAs = nil
		if _, err := newFactory(t, stomppool.Config{TLS: untrusting}).Dial("tcp", b.STOMPTLSAddr(), guest...); err == nil || !strings.Contains(err.Error(), "certificate") {
			t.Errorf("without the CA, Dial returned %v", err)
		}
	})
}

func TestRealRequestAndReplyOverATemporaryQueue(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		f := newFactory(t, stomppool.Config{})
		queue := "/queue/" + realbroker.Name(t)
		const temp = "/temp-queue/replies"
		responder := dial(t, f.Dial, b.STOMPAddr())
		requests, err := responder.Subscribe(queue, stomp.AckAuto)
		testkit.OK(t, err)
		for _, body := range []string{"first", "second"} {
			conn := dial(t, f.Dial, b.STOMPAddr())
			var opts []frameOpt
			if b.Kind != realbroker.ActiveMQ {
				opts = append(opts, stomp.SubscribeOpt.Header(stomp.ReplyToHeader, temp))
			}
			replies, err := conn.Subscribe(temp, stomp.AckAuto, opts...)
			testkit.OK(t, err)
			testkit.OK(t, conn.Send(queue, "", []byte(body), stomp.SendOpt.Header(stomp.ReplyToHeader, temp)))
			m := testkit.Next(t, requests.C)
			testkit.OK(t, responder.Send(m.Header.Get(stomp.ReplyToHeader), "", m.Body))
			testkit.Equal(t, "reply", string(testkit.Next(t, replies.C).Body), body)
			testkit.OK(t, conn.Disconnect())
		}
		testkit.OK(t, responder.Disconnect())
		testkit.Equal(t, "connections opened", f.Stats().Connections.Opens, 3)
	}, realbroker.ActiveMQ, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

// neverDisconnect leaves a Conn with an unacknowledged message to the factory's
// Close. TestMain finds any goroutine that remains.
func neverDisconnect(t *testing.T, addr string) {
	f, err := stomppool.New(stomppool.Config{})
	testkit.OK(t, err)
	r := &run{T: t, dialer: f.Dial, addr: addr, queue: "/queue/" + realbroker.Name(t)}
	r.fill()
	r.dial()
	sub := r.subscribe(r.dial(), stomp.AckClient)
	r.next(sub)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := testkit.Next(t, inBackground(func() error { return f.Close(ctx) })); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Close returned %v", err)
	}
	if testkit.Next(t, sub.C).Err == nil {
		t.Error("the subscription did not end")
	}
	testkit.Equal(t, "loans", f.Stats().Loans, 0)
	testkit.Equal(t, "connections", f.Stats().Connections.Open, 0)
	r.dialer = stomp.Dial
	r.drain(1)
	testkit.Equal(t, "left", r.saw[0], "queue [end]")
}

func TestRealCloseCutsAConnThatIsNeverDisconnected(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) { neverDisconnect(t, b.STOMPAddr()) })
}
