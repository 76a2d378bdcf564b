package amqptest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestRealLoginIsRefusedWithoutShowingThePassword(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		t.Parallel() // RabbitMQ takes seconds to refuse
		urls := []string{strings.Replace(p.url(), ":guest@", ":hunter2@", 1)}
		if !p.v10 {
			urls = append(urls, p.url()+"/no-such-host")
		}
		for _, url := range urls {
			c := p.connector(url, config{})
			_, err := c.Connect(testkit.Context(t), driver.ConnectOptions{})
			testkit.Is(t, err, driver.ErrLoginRefused)
			if shown := fmt.Sprintf("%v %+v %#v", err, c, c); strings.Contains(shown, "hunter2") {
				t.Error(shown)
			}
		}
	})
}

func TestRealTLSVerifiesBothEnds(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		url := cmp.Or(p.AMQP091TLSURL(), p.AMQP10TLSURL())
		c := Connect(t, p.connector(url, config{TLS: p.TLSConfig(t), DeclareQueues: true}), "")
		testkit.OK(t, c.Send(realbroker.Name(t), text("secret")))

		_, err := p.connector(url, config{}).Connect(testkit.Context(t), driver.ConnectOptions{})
		testkit.Is(t, err, driver.ErrInvalid)
		if p.RequiresClientCert() {
			anonymous := p.TLSConfig(t)
			anonymous.Certificates = nil
			_, err := p.connector(url, config{TLS: anonymous}).Connect(testkit.Context(t), driver.ConnectOptions{})
			if err == nil || errors.Is(err, driver.ErrLoginRefused) {
				t.Errorf("without a client certificate: %v", err)
			}
		}
	})
}

// peer returns a Dial whose far end greets, and then reads and ignores everything.
func peer(greeting string) func(context.Context, string, string) (net.Conn, error) {
	return func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			_, _ = far.Read(make([]byte, 8))
			if greeting == "" {
				_, _ = io.Copy(io.Discard, far)
			}
			_, _ = io.WriteString(far, greeting)
		}()
		return near, nil
	}
}

func TestAnotherProtocolIsInvalidAndSilenceIsNot(t *testing.T) {
	for _, p := range []pairing{{v10: false}, {v10: true}} {
		for _, greeting := range []string{"HTTP/1.1 400 Bad Request\r\n\r\n", "AMQP\x00\x00\x09\x01"} {
			_, err := p.connector("broker", config{Dial: peer(greeting)}).Connect(testkit.Context(t), driver.ConnectOptions{})
			testkit.Is(t, err, driver.ErrInvalid)
		}
		silent := config{Dial: peer(""), ConnectTimeout: 10 * time.Millisecond}
		_, err := p.connector("broker", silent).Connect(testkit.Context(t), driver.ConnectOptions{})
		if err == nil || !strings.Contains(err.Error(), "timed out") || errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrLoginRefused) {
			t.Errorf("a silent peer: %v", err)
		}
	}
}

func TestWrapHidesAURLThatDoesNotParse(t *testing.T) {
	for _, p := range []pairing{{v10: false}, {v10: true}} {
		_, err := p.wrapped("amqp://user:hunter2%zz@broker", config{}).Connect(testkit.Context(t), driver.ConnectOptions{})
		if !errors.Is(err, driver.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Error(err)
		}
	}
}

func TestRealWrappedConnectionsKeepDurableSubscriptions(t *testing.T) {
	each(t, func(t *testing.T, p pairing) {
		for name, connector := range map[string]driver.Connector{"New": p.connector(p.url(), config{}), "Wrap": p.wrapped(p.url(), config{})} {
			t.Run(name, func(t *testing.T) {
				topic, id := "/topic/"+realbroker.Name(t), realbroker.Name(t)
				sender := p.connect(t, config{})
				visit := func(f func(*Client, driver.Consumer)) {
					c := Connect(t, connector, id)
					f(c, c.Consume(topic, driver.Subscription{DurableName: "audit"}))
					testkit.OK(t, c.Conn.Close(c.ctx))
				}
				visit(func(*Client, driver.Consumer) {})
				testkit.OK(t, sender.Send(topic, text("kept")))
				testkit.OK(t, sender.Send(topic, text("deleted")))
				visit(func(c *Client, consumer driver.Consumer) {
					wantBody(t, c.Take(consumer), "kept")
					testkit.OK(t, consumer.(driver.Unsubscriber).Unsubscribe(c.ctx))
				})
				testkit.OK(t, sender.Send(topic, text("missed")))
				visit(func(c *Client, consumer driver.Consumer) {
					testkit.OK(t, sender.Send(topic, text("new")))
					wantBody(t, c.Take(consumer), "new")
					testkit.OK(t, consumer.(driver.Unsubscriber).Unsubscribe(c.ctx))
				})
			})
		}
	})
}
