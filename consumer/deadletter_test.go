package consumer_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestFailure(t *testing.T)     { failing().Run(t) }
func TestRealFailure(t *testing.T) { failing().RunOver(t, realbroker.STOMPAndOpenWire) }

func failing() testkit.Table {
	table := testkit.Table{
		"a permanent error goes to the chosen queue at once":               permanentError,
		"stopping leaves a failed message with the broker":                 stopDuringRetry,
		"a lost connection leaves a failed message with the broker":        cutDuringRetry,
		"a topic's failure is dead-lettered though the connection is lost": topicFailureAfterCut,
	}
	ends := []cachelevel.Level{cachelevel.Connection, cachelevel.Consumer}
	atLevels(table, "an error and a panic are retried in order", retriesInOrder, ends...)
	atLevels(table, "the last failure is dead-lettered as it was sent", deadLettersOriginal, ends...)
	return table
}

func retriesInOrder(r *testkit.Rig, level cachelevel.Level) {
	tries := make(chan string, 10)
	l := r.Listen(r.Factory, consumer.Config{CacheLevel: level, RetryDelay: time.Millisecond}, func(_ context.Context, d *consumer.Delivery) error {
		try := fmt.Sprintf("%s%d", d.Body, d.Attempt)
		tries <- try
		switch try {
		case "a1":
			return errBad
		case "a2":
			panic("boom")
		}
		return nil
	})
	r.Put(r.Queue, "a", "b")
	testkit.Equal(r, "attempts", testkit.NextN(r, tries, 4), []string{"a1", "a2", "a3", "b1"})
	l.Stop()
	testkit.Equal(r, "Stats", l.Stats(), consumer.Stats{Received: 2, Handled: 2, Failures: 2})
	r.Holds(r.Queue)
	r.Holds(r.DeadLetters)
}

func deadLettersOriginal(r *testkit.Rig, level cachelevel.Level) {
	l := r.Listen(r.Factory, consumer.Config{CacheLevel: level, RetryDelay: time.Millisecond}, func(_ context.Context, d *consumer.Delivery) error {
		if string(d.Body) != "or\x00der" || d.Header.Get("region") != "eu" {
			r.Errorf("attempt %d got %q with %v", d.Attempt, d.Body, d.Header)
		}
		clear(d.Body)
		clear(d.Header)
		return fmt.Errorf("line:\n%w", errBad)
	})
	testkit.OK(r, r.Template.Send(r.Ctx, r.Queue, pool.Message{
		Body: []byte("or\x00der"), Header: pool.Header{"region": "eu"}, CorrelationID: "c1", ContentType: "a/b", Guarantee: pool.Confirmed,
	}))
	l.Await("it is moved", func(s consumer.Stats) bool { return s.DeadLettered == 1 })
	l.Stop()
	d := r.Take(r.DeadLetters)
	d.Priority, d.MessageID, d.Timestamp, d.Original = nil, "", time.Time{}, nil // the broker's
	_, err := time.Parse(time.RFC3339, d.Header.Get(pool.DeadLetterTime))
	testkit.OK(r, err)
	delete(d.Header, pool.DeadLetterTime)
	testkit.Equal(r, "dead letter", d.Message, pool.Message{
		Body: []byte("or\x00der"), CorrelationID: "c1", ContentType: "a/b", Guarantee: pool.Durable,
		Header: pool.Header{"region": "eu", pool.DeadLetterReason: "line: bad order", pool.DeadLetterOrigin: r.Queue, pool.DeadLetterAttempts: r.Number(5)},
	})
	r.Holds(r.Queue)
	r.Holds(r.DeadLetters)
}

func permanentError(r *testkit.Rig) {
	dead := r.NewQueue()
	l := r.Listen(r.Factory, consumer.Config{DeadLetterDestination: dead, RetryDelay: time.Hour}, func(context.Context, *consumer.Delivery) error {
		return fmt.Errorf("parse: %w", consumer.Permanent(errBad))
	})
	var m pool.Message
	if r.Real != nil {
		m.TTL = time.Hour
	}
	testkit.OK(r, r.Template.Send(r.Ctx, r.Queue, m))
	d := r.Take(dead)
	testkit.Equal(r, "attempts", d.Header.Get(pool.DeadLetterAttempts), "1")
	testkit.Equal(r, "TTL", d.TTL, 0)
	l.Stop()
	r.Holds(r.Queue)
}

func stopDuringRetry(r *testkit.Rig) {
	l := r.Listen(r.Factory, consumer.Config{RetryDelay: time.Hour}, func(context.Context, *consumer.Delivery) error { return errBad })
	r.Put(r.Queue, "a", "b")
	l.Await("it has failed", func(s consumer.Stats) bool { return s.Failures == 1 })
	l.Stop()
	testkit.Equal(r, "Stats", l.Stats(), consumer.Stats{Received: 1, Failures: 1})
	r.Holds(r.Queue, "a", "b")
	r.Holds(r.DeadLetters)
}

func cutDuringRetry(r *testkit.Rig) {
	f, tap := r.Tapped(stompdriver.Config{})
	var failed atomic.Bool
	l := r.Listen(f, consumer.Config{RetryDelay: time.Hour}, func(context.Context, *consumer.Delivery) error {
		if !failed.Swap(true) {
			return errBad
		}
		return nil
	})
	r.Put(r.Queue, "a")
	l.Await("it has failed", func(s consumer.Stats) bool { return s.Failures == 1 })
	tap.Cut()
	l.Await("it is handled", func(s consumer.Stats) bool { return s.Handled == 1 })
	l.Stop()
	r.Holds(r.Queue)
	r.Holds(r.DeadLetters)
}

func topicFailureAfterCut(r *testkit.Rig) {
	f, tap := r.Tapped(stompdriver.Config{})
	cfg := consumer.Config{Destination: r.Topic, MaxAttempts: 2, RetryDelay: time.Millisecond}
	r.Listen(f, cfg, func(context.Context, *consumer.Delivery) error {
		tap.Cut()
		return errBad
	})
	r.Put(r.Topic, "a")
	d := r.Take("/queue/" + strings.TrimPrefix(r.Topic, "/topic/") + ".DLQ")
	testkit.Equal(r, "origin", d.Header.Get(pool.DeadLetterOrigin), r.Topic)
	testkit.Equal(r, "attempts", d.Header.Get(pool.DeadLetterAttempts), "2")
}

// limited returns a factory whose login may send only to allowed destinations.
func limited(r *testkit.Rig) *pool.Factory {
	return r.NewFactory(pool.Config{}, stompdriver.Config{Credentials: func(context.Context) (driver.Credentials, error) {
		return driver.Credentials{Username: realbroker.LimitedUser, Password: realbroker.LimitedPassword}, nil
	}})
}

func allowedQueue(r *testkit.Rig) string {
	return "/queue/" + realbroker.AllowedPrefix + realbroker.Name(r)
}

func TestRealFailedMove(t *testing.T) {
	testkit.Table{"leaves the message unacknowledged and lets others pass": func(r *testkit.Rig) {
		f, cfg := r.Factory, consumer.Config{Destination: allowedQueue(r), DeadLetterDestination: "/amq/queue/" + realbroker.Name(r)}
		if !r.IsRabbitMQ() {
			f, cfg.DeadLetterDestination = limited(r), "/queue/denied."+realbroker.Name(r)
		}
		r.Put(cfg.Destination, "bad", "good")
		l := r.Listen(f, cfg, rejectBad)
		l.Await("the next is handled", func(s consumer.Stats) bool { return s.Handled == 1 })
		l.Stop()
		testkit.Equal(r, "moved", l.Stats().DeadLettered, 0)
		r.Holds(cfg.Destination, "bad")
	}}.RunOver(t, realbroker.STOMPAndOpenWire)
}

func rejectBad(ctx context.Context, d *consumer.Delivery) error {
	if string(d.Body) == "bad" {
		return reject(ctx, d)
	}
	return nil
}

func TestRealDeletedQueues(t *testing.T) {
	testkit.Table{"are declared again": func(r *testkit.Rig) {
		l := r.Listen(r.Factory, consumer.Config{}, reject)
		r.Put(r.Queue, "a")
		l.Await("it is moved", func(s consumer.Stats) bool { return s.DeadLettered == 1 })

		for _, queue := range []string{r.DeadLetters, r.Queue} {
			_, err := r.Channel().QueueDelete(testkit.QueueName(queue), false, false, false)
			testkit.OK(r, err)
		}
		l.Await("it has subscribed again", func(s consumer.Stats) bool { return s.Resubscriptions == 1 })
		r.Put(r.Queue, "b")
		l.Await("it is moved", func(s consumer.Stats) bool { return s.DeadLettered == 2 })
		r.Holds(r.DeadLetters, "b")
	}}.RunReal(t, realbroker.RabbitMQ, realbroker.RabbitMQ4)
}

func TestMessageIsAcknowledgedOnlyAfterItsMoveIsConfirmed(t *testing.T) {
	r := embedded(t)
	confirm := make(chan struct{})
	r.OnFrames("SEND", testbroker.Action{ReceiptUntil: confirm})
	testkit.OK(r, r.Embedded.Put(r.Queue, nil))
	l := r.Listen(r.Factory, consumer.Config{}, reject)
	testkit.Until(r, "the copy is stored", func() bool { return r.Embedded.Depth(r.DeadLetters) == 1 })
	l.Cancel()
	testkit.Equal(r, "depth before the receipt", r.Embedded.Depth(r.Queue), 1)
	close(confirm)
	l.Stop()
	testkit.Equal(r, "depth after it", r.Embedded.Depth(r.Queue), 0)
}

func TestFailedMoveIsRepeatedWithoutTheHandler(t *testing.T) {
	table := testkit.Table{}
	atLevels(table, "until it works", func(r *testkit.Rig, level cachelevel.Level) {
		r.OnFrames("SEND", testbroker.Action{Refuse: "disk full"})
		testkit.OK(r, r.Embedded.Put(r.Queue, []byte("bad")))
		l := r.Listen(r.Factory, consumer.Config{CacheLevel: level, RetryDelay: time.Millisecond}, rejectBad)
		awaitFrames(r, "SEND", 2)
		testkit.Equal(r, "depth", r.Embedded.Depth(r.Queue), 1)
		r.Embedded.SetInterceptor(nil)
		l.Await("it is moved", func(s consumer.Stats) bool { return s.DeadLettered == 1 })
		l.Stop()
		testkit.Equal(r, "Stats", l.Stats(), consumer.Stats{Received: 1, Failures: 1, DeadLettered: 1})
		r.Holds(r.DeadLetters, "bad")
	}, cachelevel.None, cachelevel.Consumer)
	table.Run(t)
}

func TestUnmovedMessagesStayWithinPrefetchBytes(t *testing.T) {
	r := embedded(t)
	r.OnFrames("SEND", testbroker.Action{Refuse: "disk full"})
	for range 20 {
		testkit.OK(r, r.Embedded.Put(r.Queue, make([]byte, 1000)))
	}
	l := r.Listen(r.Factory, consumer.Config{PrefetchBytes: 3000, RetryDelay: time.Millisecond}, reject)
	awaitFrames(r, "SEND", 12)
	if n := l.Stats().Received; n > 4 {
		t.Fatalf("the listener holds %d messages; want 3 and the worker's", n)
	}
	testkit.Until(r, "the listener is blocked", func() bool { return l.Health().Status == pool.Blocked })
	testkit.Says(r, l.Health().Reason, "dead-letter queue", "disk full")
	r.Embedded.SetInterceptor(nil)
	l.Await("all are moved", func(s consumer.Stats) bool { return s.DeadLettered == 20 })
	testkit.Until(r, "the listener is up", func() bool { return l.Health().Status == pool.Up })
}

func TestOutageDuringAMoveDoesNotDoubleTheDeadLetter(t *testing.T) {
	r := embedded(t)
	f, tap := r.Tapped(stompdriver.Config{})
	var once sync.Once
	testkit.OK(r, r.Embedded.Put(r.Queue, []byte("bad")))
	l := r.Start(f, consumer.Config{}, func(ctx context.Context, d *consumer.Delivery) error {
		once.Do(func() { r.OnFrames("CONNECT", testbroker.Action{Drop: true}) })
		return reject(ctx, d)
	})
	awaitFrames(r, "CONNECT", 2)
	r.Embedded.SetInterceptor(nil)
	tap.Cut()
	l.Await("it is moved", func(s consumer.Stats) bool { return s.DeadLettered == 1 })
	l.Stop()
	r.Holds(r.DeadLetters, "bad")
}

func TestTopicsFailedMoveOutlastsItsSubscription(t *testing.T) {
	r := embedded(t)
	r.OnFrames("SEND", testbroker.Action{Refuse: "disk full"})
	l := r.Listen(r.Factory, consumer.Config{Destination: r.Topic, DeadLetterDestination: r.DeadLetters, RetryDelay: time.Millisecond}, reject)
	testkit.OK(r, r.Embedded.Put(r.Topic, []byte("bad")))
	awaitFrames(r, "SEND", 1)
	r.Embedded.CutConnections()
	l.Await("it has subscribed again", func(s consumer.Stats) bool { return s.Resubscriptions == 1 })
	r.Embedded.SetInterceptor(nil)
	testkit.Equal(r, "dead letter", string(r.Take(r.DeadLetters).Body), "bad")
}

func TestDeadLetterKeepsAReplyAddressThatCouldNotBeSetHere(t *testing.T) {
	r := embedded(t)
	testkit.OK(r, r.Embedded.Put(r.Queue, []byte("bad"), "reply-to", " padded", "region", "eu"))
	r.Listen(r.Factory, consumer.Config{}, reject)
	d := r.Take(r.DeadLetters)
	testkit.Equal(r, "dead letter", []string{string(d.Body), d.ReplyTo, d.Header.Get("region")}, []string{"bad", " padded", "eu"})
}

func TestMessageThatCannotBeCopiedIsLeftAndLogged(t *testing.T) {
	r := embedded(t)
	var headers []string
	for _, name := range testkit.Numbers(899) { // with those of a dead letter, more than may be sent
		headers = append(headers, name, "v")
	}
	testkit.OK(r, r.Embedded.Put(r.Queue, []byte("bad"), headers...))
	r.Put(r.Queue, "good")
	l := r.Listen(r.Factory, consumer.Config{}, rejectBad)
	l.Await("the next is handled", func(s consumer.Stats) bool { return s.Handled == 1 })
	l.Stop()
	if entry := r.Warnings().FilterMessageSnippet("cannot move").All()[0]; !strings.Contains(fmt.Sprint(entry.ContextMap()), "no whole copy") {
		t.Fatalf("logged %v", entry)
	}
	r.Holds(r.Queue, "bad")
	r.Holds(r.DeadLetters)
}

type pointerError struct{ text string }

func (e *pointerError) Error() string { return e.text }

func TestErrorThatIsANilPointerIsDeadLettered(t *testing.T) {
	r := embedded(t)
	r.Put(r.Queue, "bad")
	r.Listen(r.Factory, consumer.Config{MaxAttempts: 1}, func(context.Context, *consumer.Delivery) error { return (*pointerError)(nil) })
	testkit.Equal(r, "dead letter", string(r.Take(r.DeadLetters).Body), "bad")
}

func TestPanicIsLoggedWithItsStack(t *testing.T) {
	r := embedded(t)
	r.Put(r.Queue, "bad")
	r.Listen(r.Factory, consumer.Config{MaxAttempts: 1},
		func(context.Context, *consumer.Delivery) error { panic("boom") })
	testkit.Equal(r, "reason", r.Take(r.DeadLetters).Header.Get(pool.DeadLetterReason), "handler panicked: boom")
	if stack := fmt.Sprint(r.Warnings().FilterMessage("handler failed").All()[0].ContextMap()["stack"]); !strings.Contains(stack, t.Name()) {
		t.Fatalf("the logged stack is %s", stack)
	}
}
