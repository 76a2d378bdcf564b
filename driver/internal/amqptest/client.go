// Package amqptest holds a client for the tests of both AMQP drivers, and the tests of
// what the two have in common beyond the conformance suite.
package amqptest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// An Outcome is a channel that gets a transfer's result.
type Outcome chan error

// Settle implements driver.Outcome.
func (o Outcome) Settle(err error) { o <- err }

// A Client is a connection with one session. Its methods fail the test on any error
// that they do not return.
type Client struct {
	Conn    driver.Conn
	Session driver.Session

	tb  testing.TB
	ctx context.Context
}

// Connect returns a client that is closed when the test ends.
func Connect(tb testing.TB, c driver.Connector, clientID string) *Client {
	tb.Helper()
	ctx := testkit.Context(tb)
	conn, err := c.Connect(ctx, driver.ConnectOptions{ClientID: clientID})
	testkit.OK(tb, err)
	tb.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	})
	s, err := conn.OpenSession(ctx)
	testkit.OK(tb, err)
	return &Client{Conn: conn, Session: s, tb: tb, ctx: ctx}
}

// Raw lends the session, as a pool's session does.
func (c *Client) Raw(f func(driver.Session) error) error { return f(c.Session) }

// Declare makes sure that a destination exists.
func (c *Client) Declare(destination string) {
	c.tb.Helper()
	testkit.OK(c.tb, c.Session.(driver.Declarer).Declare(c.ctx, testkit.Must(driver.ParseDestination(destination))))
}

// Producer opens a producer.
func (c *Client) Producer(to string) driver.Producer {
	c.tb.Helper()
	p, err := c.Session.OpenProducer(c.ctx, testkit.Must(driver.ParseDestination(to)))
	testkit.OK(c.tb, err)
	return p
}

// Send sends one message through a producer of its own, and returns its result.
func (c *Client) Send(to string, m driver.Message) error {
	p, err := c.Session.OpenProducer(c.ctx, testkit.Must(driver.ParseDestination(to)))
	if err != nil {
		return err
	}
	return errors.Join(c.SendOn(p, m), p.Close(c.ctx))
}

// SendOn sends one message and returns its result.
func (c *Client) SendOn(p driver.Producer, m driver.Message) error {
	outcome := make(Outcome, 1)
	if err := p.Send(c.ctx, driver.Transfer{Message: m, Outcome: outcome, Pipelined: true}); err != nil {
		return err
	}
	if err := c.Session.Flush(c.ctx); err != nil {
		return err
	}
	if len(outcome) == 0 && m.Guarantee == driver.BestEffort {
		return nil
	}
	return <-outcome
}

// Consume opens a consumer on from, with a Prefetch of 10 unless sub has another.
func (c *Client) Consume(from string, sub driver.Subscription) driver.Consumer {
	c.tb.Helper()
	if !sub.Replies {
		sub.Destination = testkit.Must(driver.ParseDestination(from))
	}
	if sub.Prefetch == 0 {
		sub.Prefetch = 10
	}
	consumer, err := c.Session.OpenConsumer(c.ctx, sub)
	testkit.OK(c.tb, err)
	return consumer
}

// Take receives and acknowledges a message.
func (c *Client) Take(from driver.Consumer) *driver.Delivery {
	c.tb.Helper()
	d, ack, err := from.Receive(c.ctx)
	testkit.OK(c.tb, err)
	testkit.OK(c.tb, ack.Ack(c.ctx, nil))
	return d
}
