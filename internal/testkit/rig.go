package testkit

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// patience is how long a scenario may take before it counts as hung.
const patience = 90 * time.Second

// A Rig is one test's broker, with destinations that no other test uses.
type Rig struct {
	*testing.T
	// Ctx ends with the test, or when it has hung.
	Ctx context.Context
	URL string
	// Protocol is STOMP, unless the table is run with RunEach.
	Protocol realbroker.Protocol

	// Exactly one of these is set.
	Embedded *testbroker.Broker
	Real     *realbroker.Broker

	Queue, DeadLetters, Topic string

	// Factory and Template have the default settings.
	Factory  *pool.Factory
	Template *producer.Template
}

// A Table holds scenarios by the behaviour that they show.
type Table map[string]func(*Rig)

// Run runs each scenario on an embedded broker of its own.
func (table Table) Run(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		t.Run(name, func(t *testing.T) { table[name](Embedded(t, testbroker.Config{})) })
	}
}

// RunReal runs each scenario on the shared real brokers of the given kinds, or
// on all. The brokers run side by side.
func (table Table) RunReal(t *testing.T, kinds ...realbroker.Kind) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		for _, name := range slices.Sorted(maps.Keys(table)) {
			t.Run(name, func(t *testing.T) { table[name](Real(t, b)) })
		}
	}, kinds...)
}

// RunEach runs each scenario over every protocol of the shared real brokers of
// the given kinds, or of all. A scenario's runs go side by side, whatever the
// number of processors, since their handlers mostly sleep.
func (table Table) RunEach(t *testing.T, kinds ...realbroker.Kind) {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		t.Run(name, func(t *testing.T) {
			realbroker.EachProtocol(t, func(t *testing.T, b *realbroker.Broker, p realbroker.Protocol) {
				table[name]((&Rig{T: t, URL: b.URL(p), Protocol: p, Real: b}).init())
			}, kinds...)
		})
	}
}

// Embedded returns a rig on a new embedded broker.
func Embedded(t *testing.T, cfg testbroker.Config) *Rig {
	t.Helper()
	b, err := testbroker.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return (&Rig{T: t, URL: b.URL(), Protocol: realbroker.STOMP, Embedded: b}).init()
}

// Real returns a rig on b.
func Real(t *testing.T, b *realbroker.Broker) *Rig {
	return (&Rig{T: t, URL: b.STOMPURL(), Protocol: realbroker.STOMP, Real: b}).init()
}

func (r *Rig) init() *Rig {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	r.Cleanup(cancel)
	r.Ctx, r.Queue, r.Topic = ctx, r.NewQueue(), "/topic/"+realbroker.Name(r)
	r.DeadLetters = r.Queue + ".DLQ"
	r.Factory = r.NewFactory(pool.Config{}, stompdriver.Config{})
	r.Template = r.NewTemplate(r.Factory)
	return r
}

// Is reports whether the broker is a real one of any of these kinds.
func (r *Rig) Is(kinds ...realbroker.Kind) bool {
	return r.Real != nil && slices.Contains(kinds, r.Real.Kind)
}

// IsRabbitMQ reports whether the broker is any version of RabbitMQ.
func (r *Rig) IsRabbitMQ() bool { return r.Is(realbroker.RabbitMQ, realbroker.RabbitMQ4) }

// HasTransactions reports whether acknowledgements can be atomic with sends.
func (r *Rig) HasTransactions() bool { return r.Real == nil || r.Is(realbroker.ActiveMQ) }

// NewQueue returns the name of another queue.
func (r *Rig) NewQueue() string { return "/queue/" + realbroker.Name(r) }

// NewFactory returns a factory that is closed when the test ends. Over AMQP, only
// the Dial and MaxMessageSize of stomp apply.
func (r *Rig) NewFactory(cfg pool.Config, stomp stompdriver.Config) *pool.Factory {
	r.Helper()
	connector, err := Connector(r.Protocol, r.URL, stomp)
	r.Must(err)
	f, err := pool.New(connector, cfg)
	r.Must(err)
	r.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Ctx), patience)
		defer cancel()
		if err := f.Close(ctx); err != nil {
			r.Errorf("close the factory: %v", err)
		}
	})
	return f
}

// Logged returns a new factory and its warnings.
func (r *Rig) Logged() (*pool.Factory, *observer.ObservedLogs) {
	r.Helper()
	core, logs := observer.New(zap.WarnLevel)
	return r.NewFactory(pool.Config{Logger: zap.New(core)}, stompdriver.Config{}), logs
}

// NewTemplate returns a template with the default settings.
func (r *Rig) NewTemplate(f *pool.Factory) *producer.Template {
	r.Helper()
	t, err := producer.New(f, producer.Config{})
	r.Must(err)
	return t
}

// Send sends a Durable message with each body.
func (r *Rig) Send(destination string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.Must(r.Template.Send(r.Ctx, destination, pool.Message{Body: []byte(body)}))
	}
}

// Fill stores a Durable message with each body, without waiting for each in turn.
func (r *Rig) Fill(destination string, bodies ...string) {
	r.Helper()
	messages := make([]pool.Message, len(bodies))
	for i, body := range bodies {
		messages[i].Body = []byte(body)
	}
	if !r.IsRabbitMQ() {
		r.Must(r.Template.SendBatch(r.Ctx, destination, messages))
		return
	}
	// RabbitMQ 3.10's STOMP plugin can crash a connection that it has had to slow down.
	amqp := *r
	amqp.Protocol, amqp.URL = realbroker.AMQP091, r.Real.AMQP091URL()
	r.Must(r.NewTemplate(amqp.NewFactory(pool.Config{}, stompdriver.Config{})).SendBatch(r.Ctx, destination, messages))
}

// Pull returns a consumer on the rig's factory.
func (r *Rig) Pull(cfg pool.ConsumerConfig) *pool.Consumer {
	r.Helper()
	c, err := r.Factory.Consumer(r.Ctx, cfg)
	r.Must(err)
	return c
}

// Receive returns c's next message.
func (r *Rig) Receive(c *pool.Consumer) *pool.Delivery {
	r.Helper()
	d, err := c.Receive(r.Ctx)
	r.Must(err)
	return d
}

// Take removes the next message from a queue.
func (r *Rig) Take(queue string) *pool.Delivery {
	r.Helper()
	c := r.Pull(pool.ConsumerConfig{Destination: queue, Prefetch: 1})
	d := r.Receive(c)
	r.Must(d.Ack(r.Ctx))
	r.Must(c.Close(r.Ctx))
	return d
}

// Holds empties a queue, and checks that it held just these bodies, in any
// order. A marker that is sent last shows where the queue ends.
func (r *Rig) Holds(queue string, want ...string) {
	r.Helper()
	const marker = "end of the queue"
	if strings.Contains(queue, "DLQ") {
		r.Fill(queue, marker) // STOMP cannot send to a RabbitMQ queue by that name if it has arguments
	} else {
		r.Send(queue, marker)
	}
	c := r.Pull(pool.ConsumerConfig{Destination: queue})
	var got []string
	for ended := false; !ended || len(got) < len(want); {
		d, err := c.Receive(r.Ctx)
		if err != nil {
			r.Fatalf("%s held %.40q, want %.40q: %v", queue, got, want, err)
		}
		r.Must(d.Ack(r.Ctx))
		if string(d.Body) == marker {
			ended = true
		} else {
			got = append(got, string(d.Body))
		}
	}
	r.Must(c.Close(r.Ctx))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		r.Fatalf("%s held %.40q, want %.40q", queue, got, want)
	}
}

// Numbers returns the bodies "0" to "n-1".
func Numbers(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	return bodies
}
