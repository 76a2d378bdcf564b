package amqptest

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const tokenLife = 6 * time.Second

// An issuer hands out tokens, and counts the sockets that are dialled for them.
type issuer struct {
	firstExpiry atomic.Pointer[time.Time]
	dials       atomic.Int32
}

func (i *issuer) token() string {
	expires := time.Now().Add(tokenLife)
	i.firstExpiry.CompareAndSwap(nil, &expires)
	return realbroker.Token(expires)
}

// outlived reports whether the first token has expired, and the broker has had time to notice.
func (i *issuer) outlived() bool {
	first := i.firstExpiry.Load()
	return first != nil && time.Since(*first) > time.Second
}

func (i *issuer) config() config {
	return config{
		DeclareQueues: true,
		Credentials: func(context.Context) (driver.Credentials, error) {
			return driver.Credentials{Username: "any", Password: i.token()}, nil
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			i.dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}
}

// sendPastExpiry sends until the first token has expired, and then once more.
func sendPastExpiry(t *testing.T, i *issuer, connector driver.Connector, senders int, to string) {
	factory := testkit.Must(pool.New(connector, pool.Config{MaxConnections: 1}))
	defer func() { testkit.OK(t, factory.Close(context.Background())) }()
	template, ctx := testkit.Must(producer.New(factory, producer.Config{})), testkit.Context(t)
	var wg sync.WaitGroup
	for range senders {
		wg.Go(func() {
			for last := false; !last; time.Sleep(10 * time.Millisecond) {
				last = i.outlived()
				if err := template.Send(ctx, to, text("")); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestRealOAuthTokenExpires(t *testing.T) {
	b := realbroker.Start(t, realbroker.RabbitMQ4, realbroker.Options{OAuth: true})
	var subtests sync.WaitGroup // t.Parallel would run only as many at once as there are cores
	defer subtests.Wait()
	run := func(name string, test func(*testing.T, *issuer)) {
		subtests.Go(func() { t.Run(name, func(t *testing.T) { test(t, new(issuer)) }) })
	}

	for name, p := range map[string]pairing{"0-9-1": {b, false}, "1.0": {b, true}} {
		run(name+"/senders keep their connection", func(t *testing.T, i *issuer) {
			sendPastExpiry(t, i, p.connector(p.url(), i.config()), 8, realbroker.Name(t))
			if dials := i.dials.Load(); dials != 1 {
				t.Errorf("%d dials; want 1", dials)
			}
		})
		run(name+"/a consumer keeps its connection", func(t *testing.T, i *issuer) {
			c, queue := p.connect(t, i.config()), realbroker.Name(t)
			first := c.Consume(queue, driver.Subscription{})
			testkit.Until(t, "the token has expired", i.outlived)
			testkit.OK(t, p.connect(t, config{}).Send(queue, text("late")))
			wantBody(t, c.Take(first), "late")
			c.Consume(queue, driver.Subscription{})
		})
		run(name+"/a token that is not renewed ends the connection", func(t *testing.T, i *issuer) {
			c := Connect(t, p.connector(strings.Replace(p.url(), ":guest@", ":"+i.token()+"@", 1), config{}), "")
			testkit.Until(t, "the token has expired", i.outlived)
			_, err := c.Session.OpenConsumer(c.ctx, driver.Subscription{Destination: driver.Destination{Kind: driver.Topic, Name: "t"}, Prefetch: 1})
			if err == nil || errors.Is(err, driver.ErrRejected) || c.Conn.Err() == nil {
				t.Errorf("got %v, and the connection's error is %v", err, c.Conn.Err())
			}
		})
	}

	// RabbitMQ cuts the text of its error short, so a long name hides the reason.
	for name, exchange := range map[string]string{"short": "x", "long": strings.Repeat("x", 250)} {
		run("0-9-1/Wrap dials again/"+name+" name", func(t *testing.T, i *issuer) {
			p := pairing{b, false}
			testkit.OK(t, p.admin(t).ExchangeDeclare(exchange, "fanout", false, false, false, false, nil))
			sendPastExpiry(t, i, testkit.Must(amqp091driver.Wrap(func(context.Context) (*amqp091.Connection, error) {
				return amqp091.Dial(strings.Replace(p.url(), ":guest@", ":"+i.token()+"@", 1))
			}, config{})), 1, "/exchange/"+exchange)
		})
		run("0-9-1/a real refusal keeps the connection/"+name+" name", func(t *testing.T, i *issuer) {
			p, internal := pairing{b, false}, "i"+exchange
			testkit.OK(t, p.admin(t).ExchangeDeclare(internal, "fanout", false, false, true, false, nil))
			c := p.connect(t, i.config())
			for range 3 {
				testkit.Is(t, c.Send("/exchange/"+internal, text("")), driver.ErrRejected)
			}
			testkit.OK(t, c.Conn.Err())
		})
	}
}
