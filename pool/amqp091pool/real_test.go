package amqp091pool

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

var rabbits = []realbroker.Kind{realbroker.RabbitMQ, realbroker.RabbitMQ4}

// eachRabbit runs test on both versions, beside the other tests.
func eachRabbit(t *testing.T, test func(*testing.T, realbroker.Kind)) {
	t.Parallel()
	for _, kind := range rabbits {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// sendDurable dials, has one persistent message confirmed, and closes.
func sendDurable(f *Factory, url, queue, body string) error {
	conn, err := f.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := ch.Confirm(false); err != nil {
		return err
	}
	confirmation, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{Body: []byte(body), DeliveryMode: amqp.Persistent})
	if err == nil && !confirmation.Wait() {
		err = errors.New("not confirmed")
	}
	return err
}

func TestRealARefusedLoginGetsNoPooledConnection(t *testing.T) {
	eachRabbit(t, func(t *testing.T, kind realbroker.Kind) {
		good, f := realbroker.Get(t, kind).AMQP091URL(), newFactory(t, Config{})
		testkit.OK(t, testkit.Must(f.Dial(good)).Close())
		var dials sync.WaitGroup // RabbitMQ takes seconds to refuse
		for _, bad := range []string{strings.Replace(good, ":"+realbroker.Password, ":wrong", 1), strings.TrimSuffix(good, "/") + "/missing"} {
			var got, want error
			dials.Go(func() { _, got = f.Dial(bad) })
			dials.Go(func() { _, want = amqp.Dial(bad) })
			t.Cleanup(func() {
				testkit.Says(t, got, "Exception")
				testkit.Equal(t, "error", got, want)
			})
		}
		dials.Wait()
	})
}

func TestRealTLSConnectionsAreKeptByIdentity(t *testing.T) {
	b := realbroker.Get(t, realbroker.RabbitMQ4)
	f, address := newFactory(t, Config{}), b.AMQP091TLSURL()
	files := "?auth_mechanism=external&" + realbroker.TLSOptions(t)
	for i, dial := range []func() (*amqp.Connection, error){
		func() (*amqp.Connection, error) { return f.DialTLS(address, b.TLSConfig(t)) },
		func() (*amqp.Connection, error) { return f.Dial(address + files) },
	} {
		for range 3 {
			conn := testkit.Must(dial())
			testkit.Equal(t, "the broker is verified", len(conn.ConnectionState().VerifiedChains) > 0, true)
			publish(t, openConfirming(t, conn), realbroker.Name(t), "")
			testkit.OK(t, conn.Close())
		}
		testkit.Equal(t, "connections", f.Stats().Connections.Opens, int64(i+1))
	}

	anonymous, untrusting := b.TLSConfig(t), b.TLSConfig(t)
	anonymous.Certificates, untrusting.RootCAs = nil, nil
	testkit.Says(t, second(f.DialTLS(address, anonymous)), "Exception")
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](second(f.DialTLS(address, untrusting)))
	testkit.Equal(t, "the broker's certificate is refused", isUntrusted, true)
}

func TestRealAnIdleConnectionOutlivesItsHeartBeatsAndAnswersAPing(t *testing.T) {
	const heartBeat = 3 * time.Second
	f := newFactory(t, Config{Pool: pool.Config{PingAfterIdle: heartBeat, PingTimeout: testkit.Patience}})
	sendToEach := func() {
		for _, kind := range rabbits {
			url := fmt.Sprintf("%s?heartbeat=%d", realbroker.Get(t, kind).AMQP091URL(), heartBeat/time.Second)
			testkit.OK(t, sendDurable(f, url, realbroker.Name(t), ""))
		}
	}
	sendToEach()
	time.Sleep(3*heartBeat + time.Second/2) // by when RabbitMQ has closed a silent connection
	sendToEach()
	testkit.Equal(t, "connections", f.Stats().Connections.Opens, int64(len(rabbits)))
}

func TestRealAnAlarmAKillAndAShutdown(t *testing.T) {
	eachRabbit(t, func(t *testing.T, kind realbroker.Kind) {
		b := realbroker.Start(t, kind, realbroker.Options{})
		url, queue := b.AMQP091URL(), realbroker.Name(t)
		args := testkit.OfType(map[realbroker.Kind]string{realbroker.RabbitMQ: "classic", realbroker.RabbitMQ4: "quorum"}[kind])
		declareUntilEnd(t, adminChannel(t, url), queue, args)
		if kind == realbroker.RabbitMQ {
			b.Stop(t) // which writes the declaration to disk
			b.Restart(t)
		}
		t.Run("an alarm blocks a publisher and its close", func(t *testing.T) { testAlarm(t, b) })
		t.Run("a kill loses no confirmed message", func(t *testing.T) { testKill(t, b, queue) })
		t.Run("a shutdown gives its reason", func(t *testing.T) {
			f := newFactory(t, Config{})
			closed := closes(testkit.Must(f.Dial(url)))
			testkit.OK(t, sendDurable(f, url, queue, ""))
			b.Stop(t)
			testkit.Equal(t, "code", testkit.Next(t, closed).Code, amqp.ConnectionForced)
			testkit.Until(t, "no connection is left", func() bool { return f.Stats().Connections.Open == 0 })
		})
	})
}

func testAlarm(t *testing.T, b *realbroker.Broker) {
	url, f := b.AMQP091URL(), newFactory(t, Config{})
	warm := testkit.Must(f.Dial(url))
	publish(t, openChannel(t, warm), "nowhere", "")
	testkit.OK(t, warm.Close())
	b.Block(t)
	var closing []chan error
	for _, dial := range []dialFunc{amqp.DialConfig, f.DialConfig} {
		conn := testkit.Must(dial(url, amqp.Config{}))
		blocks := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		ch := openChannel(t, conn)
		testkit.Until(t, "the connection is blocked", func() bool { // the alarm takes a moment to reach it
			publish(t, ch, "nowhere", "")
			return len(blocks) > 0
		})
		testkit.Equal(t, "notice", <-blocks, amqp.Blocking{Active: true, Reason: "low on memory"})
		done := make(chan error, 1)
		go func() { done <- conn.Close() }()
		closing = append(closing, done)
	}
	// The next borrower is not held up, unless it publishes too.
	other := testkit.Must(f.Dial(url))
	testkit.OK(t, errors.Join(openChannel(t, other).Flow(true), other.Close()))
	testkit.Equal(t, "closes that have returned", len(closing[0])+len(closing[1]), 0)
	b.Unblock(t)
	testkit.OK(t, errors.Join(testkit.Next(t, closing[0]), testkit.Next(t, closing[1])))
}

func testKill(t *testing.T, b *realbroker.Broker, queue string) {
	url, f := b.AMQP091URL(), newFactory(t, Config{})
	var (
		senders   sync.WaitGroup
		numbers   atomic.Int64
		confirmed sync.Map
	)
	for range 16 {
		senders.Go(func() {
			for {
				body := strconv.FormatInt(numbers.Add(1), 10)
				if sendDurable(f, url, queue, body) != nil {
					return
				}
				confirmed.Store(body, true)
			}
		})
	}
	testkit.Until(t, "enough has been sent", func() bool { return numbers.Load() > 2000 })
	b.Kill(t)
	senders.Wait()
	testkit.Equal(t, "each sender took one connection", f.Stats().Connections.Opens <= 16, true)
	b.Restart(t)

	const last = "last"
	testkit.Until(t, "the queue takes messages again", func() bool { return sendDurable(f, url, queue, last) == nil })
	ch := adminChannel(t, url)
	testkit.OK(t, ch.Qos(500, 0, false))
	deliveries := testkit.Must(ch.Consume(queue, "", false, false, false, false, nil))
	found := 0
	for d := testkit.Next(t, deliveries); string(d.Body) != last; d = testkit.Next(t, deliveries) {
		testkit.OK(t, d.Ack(false))
		if _, ok := confirmed.LoadAndDelete(string(d.Body)); ok {
			found++
		}
	}
	for body := range confirmed.Range {
		t.Errorf("message %s was confirmed and is lost", body)
	}
	t.Logf("%d confirmed messages were found", found)
}
