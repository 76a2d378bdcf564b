package stompdriver_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3/frame"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// What the embedded broker calls itself to be taken for a real one.
const (
	asActiveMQ  = "ActiveMQ/5.17.2"
	asArtemis   = "ActiveMQ-Artemis/2.40.0 ActiveMQ Artemis Messaging Engine"
	asRabbitMQ  = "RabbitMQ/3.10.8"
	asRabbitMQ4 = "RabbitMQ/4.2.5"
)

// wantFailure checks that err is of the given class and no other, and that its text has each of parts.
func wantFailure(t *testing.T, err, class error, parts ...string) {
	t.Helper()
	testkit.Failed(t, err, class)
	testkit.Says(t, err, parts...)
}

// embedded starts a broker, which goes on after an ERROR if it calls itself ActiveMQ.
func embedded(t *testing.T, cfg testbroker.Config) *testbroker.Broker {
	t.Helper()
	cfg.SurviveErrors = cfg.SurviveErrors || strings.HasPrefix(cfg.Server+"/", "ActiveMQ/")
	return testkit.StartBroker(t, cfg)
}

// A client is a connection with one session.
type client struct {
	t       *testing.T
	ctx     context.Context
	conn    driver.Conn
	session driver.Session
}

func connect(t *testing.T, url string, cfg stompdriver.Config) (driver.Conn, error) {
	t.Helper()
	c, err := stompdriver.New(url, cfg)
	testkit.OK(t, err)
	conn, err := c.Connect(testkit.Context(t), driver.ConnectOptions{})
	if err == nil {
		t.Cleanup(func() { _ = conn.Close(t.Context()) }) // the context has ended by then, so this does not wait
	}
	return conn, err
}

func openClient(t *testing.T, url string, cfg stompdriver.Config) *client {
	t.Helper()
	c, err := stompdriver.New(url, cfg)
	testkit.OK(t, err)
	return clientFrom(t, c)
}

// clientFrom is openClient for a test that makes several connections with one connector.
func clientFrom(t *testing.T, c *stompdriver.Connector) *client {
	t.Helper()
	conn, err := c.Connect(testkit.Context(t), driver.ConnectOptions{})
	testkit.OK(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	l := &client{t: t, ctx: testkit.Context(t), conn: conn}
	l.session, err = conn.OpenSession(l.ctx)
	testkit.OK(t, err)
	return l
}

func (l *client) producer(destination string) driver.Producer {
	l.t.Helper()
	to, err := driver.ParseDestination(destination)
	testkit.OK(l.t, err)
	p, err := l.session.OpenProducer(l.ctx, to)
	testkit.OK(l.t, err)
	return p
}

// A result is an Outcome that a test can wait for.
type result chan error

func (r result) Settle(err error) { r <- err }

// pipeline queues m as a pipelined message. If that fails, the result says so.
func (l *client) pipeline(destination string, m driver.Message) result {
	l.t.Helper()
	r := make(result, 8)
	if err := l.producer(destination).Send(l.ctx, driver.Transfer{Message: m, Outcome: r, Pipelined: true}); err != nil {
		r <- err
	}
	return r
}

func (l *client) await(r result) error {
	l.t.Helper()
	return testkit.Next(l.t, r)
}

// send pipelines m and waits for its outcome.
func (l *client) send(destination string, m driver.Message) error {
	l.t.Helper()
	return l.await(l.pipeline(destination, m))
}

// awaitEnd returns why the connection ended.
func (l *client) awaitEnd() error {
	l.t.Helper()
	testkit.Next(l.t, l.conn.Done())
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

// stored returns the bodies in a queue, with spaces between them.
func stored(b *testbroker.Broker, destination string) string {
	return strings.Join(testkit.Bodies(b, destination), " ")
}

// enqueue is pipeline for a sender that waits for the result.
func (l *client) enqueue(destination string, m driver.Message) result {
	l.t.Helper()
	r := make(result, 1)
	if err := l.producer(destination).Send(l.ctx, driver.Transfer{Message: m, Outcome: r}); err != nil {
		r <- err
	}
	return r
}

// sendAndWait is send for a message that is not pipelined.
func (l *client) sendAndWait(destination string, m driver.Message) error {
	l.t.Helper()
	return l.await(l.enqueue(destination, m))
}

// burst pipelines n messages, numbered from 0, before any of them is written.
func burst(l heldClient, destination string, g driver.Guarantee, n int) []result {
	return l.holdNumbers(l.pipeline, destination, g, n)
}

// fromManySenders is like burst, but no message relies on its order.
func fromManySenders(l heldClient, destination string, g driver.Guarantee, n int) []result {
	return l.holdNumbers(l.enqueue, destination, g, n)
}

func (l heldClient) holdNumbers(send func(string, driver.Message) result, destination string, g driver.Guarantee, n int) (results []result) {
	defer l.hold()()
	for i := range n {
		results = append(results, send(destination, text(strconv.Itoa(i), g)))
	}
	return results
}

// sendNumbers pipelines n messages, none of which may fail, and returns their bodies as stored does.
func sendNumbers(l *client, destination string, g driver.Guarantee, n int) string {
	l.t.Helper()
	var bodies []string
	var results []result
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i))
		results = append(results, l.pipeline(destination, text(bodies[i], g)))
	}
	testkit.OK(l.t, l.session.Flush(l.ctx))
	for _, r := range results {
		if g != driver.BestEffort || len(r) > 0 {
			testkit.OK(l.t, l.await(r))
		}
	}
	return strings.Join(bodies, " ")
}
