package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// connect returns a factory and a template on a broker of the example's own.
func connect() (f *pool.Factory, t *producer.Template, closeAll func()) {
	broker, err := testbroker.Start(testbroker.Config{})
	check(err)
	connector, err := stompdriver.New(broker.URL(), stompdriver.Config{})
	check(err)
	f, err = pool.New(connector, pool.Config{})
	check(err)
	t, err = producer.New(f, producer.Config{})
	check(err)
	return f, t, func() { check(errors.Join(f.Close(context.Background()), broker.Close())) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	f, t, closeAll := connect()
	defer closeAll()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	check(t.Send(ctx, "/queue/orders", pool.Message{Body: []byte("2 pencils")}))

	l, err := consumer.New(f, consumer.Config{Destination: "/queue/orders", Concurrency: 8},
		func(_ context.Context, d *consumer.Delivery) error {
			fmt.Printf("%s\n", d.Body)
			stop()
			return nil // acknowledges
		})
	check(err)
	check(l.Run(ctx)) // until ctx ends and the listener has drained

	// Output: 2 pencils
}

func ExamplePermanent() {
	f, t, closeAll := connect()
	defer closeAll()
	ctx := context.Background()
	check(t.Send(ctx, "/queue/orders", pool.Message{Body: []byte("two")}))

	l, err := consumer.New(f, consumer.Config{Destination: "/queue/orders"},
		func(_ context.Context, d *consumer.Delivery) error {
			_, err := strconv.Atoi(string(d.Body))
			return consumer.Permanent(err)
		})
	check(err)
	go l.Run(ctx) //nolint:errcheck // closing the factory ends it

	c, err := f.Consumer(ctx, pool.ConsumerConfig{Destination: "/queue/orders.DLQ"})
	check(err)
	d, err := c.Receive(ctx)
	check(err)
	fmt.Println(d.Header.Get(pool.DeadLetterReason))
	check(d.Ack(ctx))
	check(c.Close(ctx))

	// Output: strconv.Atoi: parsing "two": invalid syntax
}

func Example_replay() {
	f, t, closeAll := connect()
	defer closeAll()
	ctx := context.Background()
	check(t.Send(ctx, "/queue/orders.DLQ", pool.Message{
		Header: pool.Header{pool.DeadLetterReason: "out of stock", pool.DeadLetterOrigin: "/queue/orders"},
	}))

	c, err := f.Consumer(ctx, pool.ConsumerConfig{Destination: "/queue/orders.DLQ"})
	check(err)
	d, err := c.Receive(ctx)
	check(err)
	fmt.Println(d.Header.Get(pool.DeadLetterReason))
	check(t.Send(ctx, d.Header.Get(pool.DeadLetterOrigin), d.Message))
	check(d.Ack(ctx))
	check(c.Close(ctx))

	// Output: out of stock
}

func ExampleDelivery_Send() {
	f, t, closeAll := connect()
	defer closeAll()
	ctx := context.Background()
	check(t.Send(ctx, "/queue/orders", pool.Message{Body: []byte("2 pencils")}))

	l, err := consumer.New(f, consumer.Config{Destination: "/queue/orders", Transacted: true},
		func(ctx context.Context, d *consumer.Delivery) error {
			return d.Send(ctx, "/queue/invoices", pool.Message{Body: d.Body})
		})
	check(err)
	go l.Run(ctx) //nolint:errcheck // closing the factory ends it

	c, err := f.Consumer(ctx, pool.ConsumerConfig{Destination: "/queue/invoices"})
	check(err)
	d, err := c.Receive(ctx)
	check(err)
	fmt.Printf("%s\n", d.Body)

	// Output: 2 pencils
}

func ExampleDelivery_Reply() {
	f, t, closeAll := connect()
	defer closeAll()
	ctx := context.Background()

	l, err := consumer.New(f, consumer.Config{Destination: "/queue/upper"},
		func(ctx context.Context, d *consumer.Delivery) error {
			return d.Reply(ctx, pool.Message{Body: bytes.ToUpper(d.Body)})
		})
	check(err)
	go l.Run(ctx) //nolint:errcheck // closing the factory ends it

	reply, err := t.Request(ctx, "/queue/upper", pool.Message{Body: []byte("hello")})
	check(err)
	fmt.Printf("%s\n", reply.Body)

	// Output: HELLO
}

// This example needs a RabbitMQ with a stream named "events".
func Example_stream() {
	connector, err := stompdriver.New("stomp://guest:guest@localhost:61613", stompdriver.Config{})
	check(err)
	f, err := pool.New(connector, pool.Config{})
	check(err)
	defer f.Close(context.Background())
	loadOffset := func() (int64, bool) {
		text, _ := os.ReadFile("offset") // without it, reading starts from the oldest message
		last, err := strconv.ParseInt(string(text), 10, 64)
		return last, err == nil
	}
	saveOffset := func(offset int64) error { return os.WriteFile("offset", strconv.AppendInt(nil, offset, 10), 0o600) }

	cfg := consumer.Config{Destination: "/amq/queue/events", StreamStart: pool.StreamFirst()}
	if last, ok := loadOffset(); ok {
		cfg.StreamStart = pool.StreamOffset(last + 1)
	}
	l, err := consumer.New(f, cfg, func(_ context.Context, d *consumer.Delivery) error {
		fmt.Printf("%s\n", d.Body)
		return saveOffset(*d.StreamOffset)
	})
	check(err)
	check(l.Run(context.Background()))
}
