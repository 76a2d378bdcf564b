package stompdriver_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func limitedURL(b *realbroker.Broker) string {
	return fmt.Sprintf("stomp://%s:%s@%s", realbroker.LimitedUser, realbroker.LimitedPassword, b.STOMPAddr())
}

// drainUntil has go-stomp, as an independent client, read a queue up to and
// including the body "end", which it sends first.
func drainUntil(t *testing.T, b *realbroker.Broker, queue string) []*stomp.Message {
	t.Helper()
	return drainAs(t, b, queue, driver.Durable)
}

// drainAs is drainUntil for messages of any one guarantee, which an "end" of another could pass.
func drainAs(t *testing.T, b *realbroker.Broker, queue string, g driver.Guarantee) (got []*stomp.Message) {
	t.Helper()
	if g == driver.BestEffort {
		g = driver.Confirmed
	}
	testkit.OK(t, openClient(t, b.STOMPURL(), stompdriver.Config{}).send(queue, text("end", g)))
	conn, err := stomp.Dial("tcp", b.STOMPAddr(), stomp.ConnOpt.Login(realbroker.User, realbroker.Password), stomp.ConnOpt.Host("/"))
	testkit.OK(t, err)
	defer conn.Disconnect() //nolint:errcheck // the messages have been read
	if b.Product() != realbroker.Artemis {
		queue = "/queue/" + queue
	}
	sub, err := conn.Subscribe(queue, stomp.AckAuto)
	testkit.OK(t, err)
	for ctx := testkit.Context(t); ; {
		select {
		case m := <-sub.C:
			if testkit.OK(t, m.Err); string(m.Body) == "end" {
				return got
			}
			got = append(got, m)
		case <-ctx.Done():
			t.Fatalf("only %d messages came", len(got))
		}
	}
}

func TestRealGoStompReadsWhatWeSend(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		const awkward = "a:b\\c\nd\re "
		queue, l := realbroker.Name(t), openClient(t, b.STOMPURL(), stompdriver.Config{})
		testkit.OK(t, l.send(queue, driver.Message{
			Body: []byte("a\x00b"), Header: driver.Header{"k": awkward}, ContentType: "a/b", CorrelationID: "c:d", Priority: new(4), TTL: time.Hour,
		}))
		got := drainUntil(t, b, queue)
		if len(got) != 1 || string(got[0].Body) != "a\x00b" {
			t.Fatalf("got %d messages", len(got))
		}
		for name, want := range map[string]string{"k": awkward, "content-type": "a/b", "correlation-id": "c:d", "priority": "4", "persistent": "true"} {
			if value := got[0].Header.Get(name); value != want {
				t.Errorf("%s is %q; want %q", name, value, want)
			}
		}
	})
}

func TestRealAWrongPasswordIsARefusedLogin(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		_, err := connect(t, "stomp://guest:s3cret@"+b.STOMPAddr(), stompdriver.Config{})
		if !errors.Is(err, driver.ErrLoginRefused) || strings.Contains(err.Error(), "s3cret") {
			t.Error(err)
		}
	})
}

func TestRealAnUnknownVirtualHostIsARefusedLogin(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		if _, err := connect(t, b.STOMPURL(), stompdriver.Config{VirtualHost: "missing"}); !errors.Is(err, driver.ErrLoginRefused) {
			t.Error(err)
		}
	}, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

func TestRealAnotherProtocolsPortIsNamed(t *testing.T) {
	url := realbroker.Get(t, realbroker.RabbitMQ).AMQP091URL()
	_, err := connect(t, strings.Replace(url, "amqp://", "stomp://", 1), stompdriver.Config{})
	testkit.Says(t, err, "does not speak STOMP")
}

func TestRealActiveMQRefusesOneMessageOfAGroupAlone(t *testing.T) {
	b := realbroker.Get(t, realbroker.ActiveMQ)
	allowed, denied := realbroker.AllowedPrefix+realbroker.Name(t), realbroker.Name(t)
	l := openHeld(t, limitedURL(b))
	var good, bad []result
	release := l.hold()
	for i := range 10 {
		good = append(good, l.pipeline(allowed, text(strconv.Itoa(i), driver.Durable)))
		bad = append(bad, l.pipeline(denied, text("denied", driver.Durable)))
		if i == 4 {
			bad = append(bad, l.pipeline(allowed, driver.Message{Header: driver.Header{"amq-msg-type": "unheard-of"}}))
		}
	}
	release()
	for _, r := range good {
		testkit.OK(t, l.await(r))
	}
	for _, r := range bad {
		wantFailure(t, l.await(r), driver.ErrRejected)
	}
	var order string
	for _, m := range drainUntil(t, b, allowed) {
		order += string(m.Body)
	}
	if order != "0123456789" {
		t.Errorf("the queue held %q", order)
	}
}

func TestRealARefusedBestEffortMessageIsKnownByFlush(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		url, good, bad := limitedURL(b), "/topic/"+realbroker.AllowedPrefix+realbroker.Name(t), realbroker.Name(t)
		if b.AMQP091URL() != "" {
			url, bad = b.STOMPURL(), "/exchange/"+bad+"/key"
		}
		l := openHeld(t, url)
		release := l.hold()
		refused := []result{l.pipeline(bad, text("1", driver.BestEffort)), l.pipeline(bad, text("2", driver.BestEffort))}
		l.pipeline(good, text("3", driver.BestEffort))
		release()
		testkit.OK(t, l.session.Flush(l.ctx))
		reason := strings.Trim(strings.TrimSuffix(strings.TrimPrefix(bad, "/exchange"), "key"), "/")
		// Now and then RabbitMQ's plugin ends the connection with this in place of the reason.
		if _, first, _ := strings.Cut(l.bytesRead(), "ERROR\n"); strings.HasPrefix(first, "message:Processing error") {
			reason = "Processing error"
		}
		for _, r := range refused {
			if len(r) == 0 {
				t.Fatal("Flush returned before the refusal was reported")
			}
			if err := <-r; !errors.Is(err, driver.ErrRejected) && !errors.Is(err, driver.ErrOutcomeUnknown) {
				t.Error(err)
			} else {
				testkit.Says(t, err, reason)
			}
		}
	})
}

func TestRealARefusedSendVoidsItsTransaction(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		allowed := realbroker.AllowedPrefix + realbroker.Name(t)
		testkit.OK(t, openClient(t, b.STOMPURL(), stompdriver.Config{}).send(allowed, text("first", driver.Durable)))
		l := openClient(t, limitedURL(b), stompdriver.Config{})
		if err := l.begin(allowed, realbroker.Name(t), allowed).Commit(l.ctx); err == nil {
			t.Error("the commit succeeded")
		}
		if got := drainUntil(t, b, allowed); len(got) != 1 {
			t.Errorf("%d messages of the transaction were stored", len(got)-1)
		}
	}, realbroker.ActiveMQ, realbroker.Artemis)
}

func TestRealHeartBeatsKeepAnIdleConnectionUp(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		l := openClient(t, b.STOMPURL(), stompdriver.Config{HeartBeat: time.Second})
		select {
		case <-l.conn.Done():
		case <-time.After(5 * time.Second): // by when each side would have given up on a silent peer
		}
		testkit.OK(t, l.conn.Ping(l.ctx))
	})
}
