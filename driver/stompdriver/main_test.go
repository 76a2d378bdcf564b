package stompdriver_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3/frame"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// What the embedded broker calls itself to be taken for a real one.
const (
	asActiveMQ  = "ActiveMQ/5.17.2"
	asArtemis   = "ActiveMQ-Artemis/2.40.0 ActiveMQ Artemis Messaging Engine"
	asRabbitMQ  = "RabbitMQ/3.10.8"
	asRabbitMQ4 = "RabbitMQ/4.2.5"
)

// patient returns a context that ends only if the test has hung.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantFailure checks that err is of the given class and no other, and that it
// holds each of the words.
func wantFailure(t *testing.T, err, class error, words ...string) {
	t.Helper()
	for _, c := range []error{driver.ErrNotSent, driver.ErrRejected, driver.ErrOutcomeUnknown} {
		if errors.Is(err, c) != errors.Is(class, c) {
			t.Fatalf("got %v; want only %q", err, class)
		}
	}
	wantWords(t, err, words...)
}

func wantWords(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, w := range words {
		if err == nil || !strings.Contains(err.Error(), w) {
			t.Fatalf("got %v; want it to say %q", err, w)
		}
	}
}

func embedded(t *testing.T, cfg testbroker.Config) *testbroker.Broker {
	t.Helper()
	cfg.SurviveErrors = cfg.SurviveErrors || strings.HasPrefix(cfg.Server+"/", "ActiveMQ/")
	b, err := testbroker.Start(cfg)
	noError(t, err)
	t.Cleanup(func() { noError(t, b.Close()) })
	return b
}

// A link is a connection with one session.
type link struct {
	t       *testing.T
	ctx     context.Context
	conn    driver.Conn
	session driver.Session
}

func connect(t *testing.T, url string, cfg stompdriver.Config) (driver.Conn, error) {
	t.Helper()
	c, err := stompdriver.New(url, cfg)
	noError(t, err)
	conn, err := c.Connect(patient(t), driver.ConnectOptions{})
	if err == nil {
		t.Cleanup(func() { _ = conn.Close(t.Context()) }) // ended by then, so this cuts
	}
	return conn, err
}

func openLink(t *testing.T, url string, cfg stompdriver.Config) *link {
	t.Helper()
	c, err := stompdriver.New(url, cfg)
	noError(t, err)
	return linkFrom(t, c)
}

// linkFrom is openLink for a test that makes several connections with one connector.
func linkFrom(t *testing.T, c *stompdriver.Connector) *link {
	t.Helper()
	conn, err := c.Connect(patient(t), driver.ConnectOptions{})
	noError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	l := &link{t: t, ctx: patient(t), conn: conn}
	l.session, err = conn.OpenSession(l.ctx)
	noError(t, err)
	return l
}

func (l *link) producer(destination string) driver.Producer {
	l.t.Helper()
	to, err := driver.ParseDestination(destination)
	noError(l.t, err)
	p, err := l.session.OpenProducer(l.ctx, to)
	noError(l.t, err)
	return p
}

// A result is an Outcome that a test can wait for.
type result chan error

func (r result) Settle(err error) { r <- err }

// post queues m. If that fails, the result says so.
func (l *link) post(destination string, m driver.Message) result {
	l.t.Helper()
	r := make(result, 8)
	if err := l.producer(destination).Send(l.ctx, driver.Transfer{Message: m, Outcome: r, Pipelined: true}); err != nil {
		r <- err
	}
	return r
}

func (l *link) await(r result) error {
	l.t.Helper()
	select {
	case err := <-r:
		return err
	case <-l.ctx.Done():
		l.t.Fatal("the send was never settled")
		return nil
	}
}

func (l *link) send(destination string, m driver.Message) error {
	l.t.Helper()
	return l.await(l.post(destination, m))
}

// awaitEnd returns why the connection ended.
func (l *link) awaitEnd() error {
	l.t.Helper()
	select {
	case <-l.conn.Done():
	case <-l.ctx.Done():
		l.t.Fatal("the connection is still up")
	}
	return l.conn.Err()
}

func text(body string, g driver.Guarantee) driver.Message {
	return driver.Message{Body: []byte(body), Guarantee: g}
}

// onBody applies an action to the SEND with the given body.
func onBody(b *testbroker.Broker, body string, a testbroker.Action) {
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == frame.SEND && string(f.Body) == body {
			return a
		}
		return testbroker.Action{}
	})
}

func stored(b *testbroker.Broker, destination string) string {
	var bodies []string
	for _, m := range b.Messages(destination) {
		bodies = append(bodies, string(m.Body))
	}
	return strings.Join(bodies, " ")
}

// queue is post for a sender that waits for the result.
func (l *link) queue(destination string, m driver.Message) result {
	l.t.Helper()
	r := make(result, 1)
	if err := l.producer(destination).Send(l.ctx, driver.Transfer{Message: m, Outcome: r}); err != nil {
		r <- err
	}
	return r
}

func (l *link) sendAndWait(destination string, m driver.Message) error {
	l.t.Helper()
	return l.await(l.queue(destination, m))
}

// burst posts n messages, numbered from 0, before any of them is written.
func burst(l valvedLink, destination string, g driver.Guarantee, n int) (results []result) {
	defer l.hold()()
	for i := range n {
		results = append(results, l.post(destination, text(strconv.Itoa(i), g)))
	}
	return results
}

// sendNumbers pipelines n messages, none of which may fail, and returns their bodies as stored does.
func sendNumbers(l *link, destination string, g driver.Guarantee, n int) string {
	l.t.Helper()
	var bodies []string
	var results []result
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i))
		results = append(results, l.post(destination, text(bodies[i], g)))
	}
	noError(l.t, l.session.Flush(l.ctx))
	for _, r := range results {
		if g != driver.BestEffort || len(r) > 0 {
			noError(l.t, l.await(r))
		}
	}
	return strings.Join(bodies, " ")
}
