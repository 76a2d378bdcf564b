package stomppool_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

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
				for s := range 4 {
					senders.Go(func() {
						for n := 0; batch(strconv.Itoa(s)+"-"+strconv.Itoa(n)+"-", s%2 == 0); n++ {
						}
					})
				}
				eventually(t, "1000 messages are confirmed", func() bool {
					mu.Lock()
					defer mu.Unlock()
					return len(confirmed) >= 1000
				})
				b.Kill(t)
				must(t, await(t, inBackground(func() error { senders.Wait(); return nil })))
			}, func() { b.Restart(t) })

			total := len(confirmed)
			conn := dial(t, stomp.Dial, b.STOMPAddr())
			must(t, conn.Send(queue, "", []byte("end"), persistent, stomp.SendOpt.Receipt))
			sub, err := conn.Subscribe(queue, stomp.AckAuto)
			must(t, err)
			for m := await(t, sub.C); string(m.Body) != "end"; m = await(t, sub.C) {
				must(t, m.Err)
				delete(confirmed, string(m.Body))
			}
			must(t, conn.Disconnect())
			t.Logf("%d confirmed, %d lost", total, len(confirmed))
			equal(t, "confirmed messages lost", len(confirmed), 0)
		})
	}
}

func TestRealARefusalIsNotLostOrInherited(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		f := newFactory(t, stomppool.Config{})
		login := stomp.ConnOpt.Login(realbroker.LimitedUser, realbroker.LimitedPassword)
		bad, good, words := "denied."+realbroker.Name(t), realbroker.AllowedPrefix+realbroker.Name(t), "denied."
		switch b.Kind {
		case realbroker.ActiveMQ:
			bad, good = "/queue/"+bad, "/topic/"+good
		case realbroker.RabbitMQ, realbroker.RabbitMQ4:
			login, bad, good, words = nil, "/exchange/"+bad, "/topic/"+good, "not_found"
		}
		told := 0
		for i := range int64(10) {
			conn := dial(t, f.Dial, b.STOMPAddr(), login)
			must(t, conn.Send(bad, "", []byte("x")))
			// Disconnect is nil only if this goroutine was held up before calling it.
			if err := conn.Disconnect(); err != nil {
				told++
				if e, _ := errors.AsType[stomp.Error](err); e.Frame == nil || !strings.Contains(e.Frame.Header.Get(frame.Message), words) {
					t.Errorf("Disconnect returned %v, with the frame %+v", err, e.Frame)
				}
			}
			equal(t, "failures", f.Stats().BestEffortFailures, i+1)

			conn = dial(t, f.Dial, b.STOMPAddr(), login)
			must(t, conn.Send(good, "", []byte("x")))
			must(t, conn.Disconnect())
		}
		if told == 0 {
			t.Error("Disconnect never reported the refusal")
		}
	})
}

func TestRealConnectionsAreReusedOverTLSAndAfterAPing(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		cfg := stomppool.Config{TLS: b.TLSConfig(t)}
		cfg.Pool.PingAfterIdle, cfg.Pool.PingTimeout = time.Millisecond, patience
		f := newFactory(t, cfg)
		eventually(t, "a connection was pinged", func() bool {
			conn := dial(t, f.Dial, b.STOMPTLSAddr())
			must(t, conn.Send("/topic/"+realbroker.Name(t), "", []byte("x")))
			must(t, conn.Disconnect())
			<-time.After(5 * time.Millisecond) // the idleness under test
			return f.Stats().Connections.Waits > 2
		})
		equal(t, "connections opened", f.Stats().Connections.Opens, 1)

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
		must(t, err)
		for _, body := range []string{"first", "second"} {
			conn := dial(t, f.Dial, b.STOMPAddr())
			var opts []frameOpt
			if b.Kind != realbroker.ActiveMQ {
				opts = append(opts, stomp.SubscribeOpt.Header(stomp.ReplyToHeader, temp))
			}
			replies, err := conn.Subscribe(temp, stomp.AckAuto, opts...)
			must(t, err)
			must(t, conn.Send(queue, "", []byte(body), stomp.SendOpt.Header(stomp.ReplyToHeader, temp)))
			m := await(t, requests.C)
			must(t, responder.Send(m.Header.Get(stomp.ReplyToHeader), "", m.Body))
			equal(t, "reply", string(await(t, replies.C).Body), body)
			must(t, conn.Disconnect())
		}
		must(t, responder.Disconnect())
		equal(t, "connections opened", f.Stats().Connections.Opens, 3)
	}, realbroker.ActiveMQ, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

// neverDisconnect leaves a Conn with an unacknowledged message to the factory's
// Close. TestMain finds any goroutine that remains.
func neverDisconnect(t *testing.T, addr string) {
	f, err := stomppool.New(stomppool.Config{})
	must(t, err)
	r := &run{T: t, dialer: f.Dial, addr: addr, queue: "/queue/" + realbroker.Name(t)}
	r.fill()
	r.dial()
	sub := r.subscribe(r.dial(), stomp.AckClient)
	r.next(sub)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := await(t, inBackground(func() error { return f.Close(ctx) })); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Close returned %v", err)
	}
	if await(t, sub.C).Err == nil {
		t.Error("the subscription did not end")
	}
	equal(t, "loans", f.Stats().Loans, 0)
	equal(t, "connections", f.Stats().Connections.Open, 0)
	r.dialer = stomp.Dial
	r.drain(1)
	equal(t, "left", r.saw[0], "queue [end]")
}

func TestRealCloseCutsAConnThatIsNeverDisconnected(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) { neverDisconnect(t, b.STOMPAddr()) })
}
