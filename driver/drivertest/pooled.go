package drivertest

import (
	"context"
	"sync"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// These helpers use a driver through the pool.

// A client is a factory and a template.
type client struct {
	*producer.Template
	h       *harness
	factory *pool.Factory
}

func (h *harness) client() *client { h.Helper(); return h.clientWith(Options{}, cachelevel.Auto) }

func (h *harness) clientWith(opts Options, level cachelevel.Level) *client {
	h.Helper()
	f, err := pool.New(h.connector(opts), pool.Config{CacheLevel: level})
	h.must("pool.New", err)
	t, err := producer.New(f, producer.Config{})
	h.must("producer.New", err)
	h.Cleanup(func() {
		if err := t.Close(h.ctx); err != nil {
			h.Errorf("Template.Close: %v", err)
		}
		// Close may report a connection that the check has cut.
		if err := f.Close(h.ctx); err != nil && opts.Dial == nil {
			h.Errorf("Factory.Close: %v", err)
		}
	})
	return &client{Template: t, h: h, factory: f}
}

func (c *client) borrow() *pool.Session {
	c.h.Helper()
	s, err := c.factory.Session(c.h.ctx)
	c.h.must("Factory.Session", err)
	c.h.Cleanup(func() { _ = s.Close(c.h.ctx) }) // for a check that ends early
	return s
}

// sendOn sends m through a producer of a borrowed session.
func (h *harness) sendOn(s *pool.Session, to driver.Destination, m driver.Message) {
	h.Helper()
	p, err := s.Producer(h.ctx, to.String())
	h.must("Session.Producer", err)
	h.must("Producer.Send", p.Send(h.ctx, m))
}

func (c *client) consume(cfg pool.ConsumerConfig) *pool.Consumer {
	c.h.Helper()
	k, err := c.factory.Consumer(c.h.ctx, cfg)
	c.h.must("Factory.Consumer", err)
	return k
}

func (h *harness) receiveFrom(k *pool.Consumer, want string) *pool.Delivery {
	h.Helper()
	d, err := k.Receive(h.ctx)
	h.must("Receive", err)
	h.mustHaveBody(d.Body, want)
	return d
}

// listen returns once the listener is subscribed. stop waits for it to drain.
func (c *client) listen(cfg consumer.Config, handler consumer.Handler) (stop func()) {
	h := c.h
	h.Helper()
	l, err := consumer.New(c.factory, cfg, handler)
	h.must("consumer.New", err)
	ctx, cancel := context.WithCancel(h.ctx)
	result := make(chan error, 1)
	go func() { result <- l.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			h.Errorf("Listener.Run: %v", err)
		}
	})
	h.Cleanup(stop)
	h.must("Listener.Ready", l.Ready(h.ctx))
	return stop
}

// collect returns a handler that passes on the bodies that it is given.
func (h *harness) collect() (consumer.Handler, <-chan string) {
	bodies := make(chan string, 1024)
	return func(_ context.Context, d *consumer.Delivery) error {
		select {
		case bodies <- string(d.Body):
		default:
			h.Errorf("far more deliveries than messages, such as %.60q", d.Body)
		}
		return nil
	}, bodies
}

func (h *harness) expectHandled(bodies <-chan string, want ...string) {
	h.Helper()
	for _, w := range want {
		h.mustHaveBody([]byte(await(h, "message "+w, bodies)), w)
	}
}
