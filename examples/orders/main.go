// Orders is a small order service. It places three orders, of which one is
// shipped at once, one after a retry and one never, and then asks for their
// status by request and reply.
//
//	go run ./examples/orders
//	go run ./examples/orders -url stomp://guest:guest@127.0.0.1:61613
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func main() {
	url := flag.String("url", "", "a STOMP broker's address (default: an embedded broker)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *url, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if url == "" {
		broker, err := testbroker.Start(testbroker.Config{})
		if err != nil {
			return err
		}
		defer broker.Close()
		url = broker.URL()
	}

	connector, err := stompdriver.New(url, stompdriver.Config{})
	if err != nil {
		return err
	}
	f, err := pool.New(connector, pool.Config{})
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		err = errors.Join(err, f.Close(closing))
	}()
	if err := f.Ping(ctx); err != nil {
		return err
	}

	// Queues of its own keep this run apart from others on the same broker.
	s := newService("/queue/example-" + rand.Text()[:8])
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		defer stop()
		served <- s.serve(ctx, f)
	}()
	err = shop(ctx, f, s.queues, out)
	stop()
	return errors.Join(<-served, err)
}

// shop is the service's client.
func shop(ctx context.Context, f *pool.Factory, q queues, out io.Writer) error {
	t, err := producer.New(f, producer.Config{})
	if err != nil {
		return err
	}
	orders := []order{{"A1", "pencil", 2}, {"A2", "ink", 1}, {"A3", "paper", 0}}
	for _, o := range orders {
		body, err := json.Marshal(o)
		if err != nil {
			return err
		}
		m := pool.Message{Body: body, ContentType: "application/json", Header: pool.Header{"order": o.ID}}
		if err := t.Send(ctx, q.orders, m); err != nil {
			return err
		}
	}

	// Each order ends up in one of two queues.
	for _, queue := range []string{q.shipped, q.shipped, q.orders + ".DLQ"} {
		d, err := takeOne(ctx, f, queue)
		if err != nil {
			return err
		}
		if reason := d.Header.Get(pool.DeadLetterReason); reason != "" {
			fmt.Fprintf(out, "dead letter %s: %s\n", d.Header.Get("order"), reason)
		}
	}

	for _, o := range orders {
		reply, err := t.Request(ctx, q.status, pool.Message{Body: []byte(o.ID), Guarantee: pool.Confirmed})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "status of %s: %s\n", o.ID, reply.Body)
	}
	return t.Close(ctx)
}

func takeOne(ctx context.Context, f *pool.Factory, queue string) (*pool.Delivery, error) {
	c, err := f.Consumer(ctx, pool.ConsumerConfig{Destination: queue, Prefetch: 1})
	if err != nil {
		return nil, err
	}
	d, err := c.Receive(ctx)
	if err == nil {
		err = d.Ack(ctx)
	}
	return d, errors.Join(err, c.Close(ctx))
}
