package stompdriver_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealActiveMQThatCommitsOverARefusalConfirmsNoRefusedMessage(t *testing.T) {
	t.Parallel()
	b := realbroker.Start(t, realbroker.ActiveMQ, realbroker.Options{NoAsyncRollback: true})

	t.Run("32 senders", func(t *testing.T) {
		l := openClient(t, limitedURL(b), stompdriver.Config{})
		var senders sync.WaitGroup
		for range 32 {
			senders.Go(func() {
				for range 25 {
					if err := l.sendAndWait("forbidden", text("x", driver.Durable)); !errors.Is(err, driver.ErrRejected) {
						t.Errorf("got %v; want a refusal", err)
						return
					}
				}
			})
		}
		senders.Wait()
	})

	t.Run("BestEffort", func(t *testing.T) {
		l := openHeld(t, limitedURL(b))
		for i := range 30 {
			release := l.hold()
			l.pipeline("forbidden."+strconv.Itoa(i), text("x", driver.BestEffort))
			last := l.pipeline("forbidden."+strconv.Itoa(i), text("x", driver.BestEffort))
			release()
			if testkit.OK(t, l.session.Flush(l.ctx)); len(last) == 0 {
				t.Fatal("Flush returned before the refusal was reported")
			}
		}
	})

	// The broker refuses a message for a temporary queue once its owner has left.
	t.Run("a queue that starts to refuse", func(t *testing.T) {
		owner, l := openClient(t, b.STOMPURL(), stompdriver.Config{}), openHeld(t, b.STOMPURL())
		queue := temporaryQueue(t, b, owner)
		testkit.OK(t, l.sendAndWait(queue, text("x", driver.Durable)))
		testkit.OK(t, owner.conn.Close(owner.ctx))
		other := openClient(t, b.STOMPURL(), stompdriver.Config{})
		testkit.Until(t, "the broker refuses the queue", func() bool { return other.sendAndWait(queue, text("x", driver.Durable)) != nil })
		for _, r := range burst(l, queue, driver.Durable, 8) {
			wantFailure(t, l.await(r), driver.ErrRejected)
		}
	})

	t.Run("a transaction", func(t *testing.T) {
		allowed, l := realbroker.AllowedPrefix+"tx", openClient(t, limitedURL(b), stompdriver.Config{})
		for range 30 {
			wantFailure(t, l.begin(allowed, "forbidden").Commit(l.ctx), driver.ErrRejected, "forbidden")
		}
		testkit.OK(t, l.begin(allowed).Commit(l.ctx))
		if got := drainUntil(t, b, allowed); len(got) != 1 {
			t.Errorf("%d messages of failed transactions were stored", len(got)-1)
		}
	})
}

// temporaryQueue returns the name under which other connections reach a temporary queue of owner's.
func temporaryQueue(t *testing.T, b *realbroker.Broker, owner *client) string {
	t.Helper()
	requests := realbroker.Name(t)
	testkit.OK(t, owner.send(requests, driver.Message{ReplyTo: "/temp-queue/replies"}))
	return drainUntil(t, b, requests)[0].Header.Get("reply-to")
}

func TestRealActiveMQWithLimits(t *testing.T) {
	t.Parallel()
	b := realbroker.Start(t, realbroker.ActiveMQ6, realbroker.Options{MaxUncommitted: 10, MaxFrameSize: 10 << 20})

	t.Run("takes the largest frame that the driver lets through", func(t *testing.T) {
		l, body := openClient(t, b.STOMPURL(), stompdriver.Config{}), make([]byte, 11<<20)
		err := l.send("/topic/large", driver.Message{Body: body})
		wantFailure(t, err, driver.ErrNotSent, "MaxMessageSize")
		for body = body[:10<<20+1]; errors.Is(err, driver.ErrTooLarge) && len(body) >= 10<<20-1024; {
			body = body[:len(body)-1]
			err = l.send("/topic/large", driver.Message{Body: body})
		}
		if testkit.OK(t, err); len(body) < 10<<20-1024 {
			t.Errorf("the largest body had %d bytes", len(body))
		}
	})

	t.Run("takes each Confirmed message of a group that is too large, once", func(t *testing.T) {
		l, queue := openHeld(t, b.STOMPURL()), realbroker.Name(t)
		l.prime(driver.Confirmed, queue)
		for _, r := range fromManySenders(l, queue, driver.Confirmed, 32) {
			testkit.OK(t, l.await(r))
		}
		testkit.Equal(t, "messages stored", len(drainAs(t, b, queue, driver.Confirmed)), 1+32)
	})

	for _, g := range []driver.Guarantee{driver.Durable, driver.Confirmed, driver.BestEffort} {
		t.Run("takes every pipelined "+g.String()+" message, in order", func(t *testing.T) {
			queue := realbroker.Name(t)
			want := sendNumbers(openClient(t, b.STOMPURL(), stompdriver.Config{}), queue, g, 640)
			var got []string
			for _, m := range drainAs(t, b, queue, g) {
				got = append(got, string(m.Body))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("the queue held %v", got)
			}
		})
	}
}

func TestRealARefusedBatchDoesNotFailAnotherSessionsTransaction(t *testing.T) {
	b := realbroker.Get(t, realbroker.ActiveMQ)
	for _, g := range []driver.Guarantee{driver.Durable, driver.BestEffort} {
		denied := realbroker.Name(t)
		allowed, l := realbroker.AllowedPrefix+denied, openHeld(t, limitedURL(b))
		tx := l.begin(allowed)
		results := burst(l, denied, g, 8)
		wantFailure(t, l.await(results[7]), driver.ErrRejected)
		testkit.OK(t, tx.Commit(l.ctx))
		if got := drainUntil(t, b, allowed); len(got) != 1 {
			t.Errorf("%v: the transaction stored %d messages", g, len(got))
		}
	}
}

func TestRealAFullQueueDoesNotStopALoneSenderToAnother(t *testing.T) {
	b := realbroker.Get(t, realbroker.ActiveMQ)
	full, other := realbroker.FlowPrefix+realbroker.Name(t), realbroker.Name(t)
	testkit.OK(t, openClient(t, b.STOMPURL(), stompdriver.Config{}).send(full, driver.Message{Body: make([]byte, 80<<10)}))
	l := openHeld(t, b.STOMPURL())
	unanswered := burst(l, full, driver.Durable, 8)
	for range 20 {
		testkit.OK(t, l.sendAndWait(other, text("x", driver.Durable)))
	}
	if len(unanswered[0]) > 0 {
		t.Errorf("the queue was not full: %v", <-unanswered[0])
	}
}
