package e2e_test

import (
	"context"
	"fmt"
	"log"

	"github.com/brokerpool/brokerpool"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example_readme() {
	broker, err := testbroker.Start(testbroker.Config{})
	check(err)
	defer broker.Close()
	addr := broker.Addr()
	ctx, stop := context.WithCancel(context.Background())
	handle := func(_ context.Context, d *consumer.Delivery) error {
		fmt.Printf("%s\n", d.Body)
		stop()
		return nil
	}

	f, err := brokerpool.Open(addr, pool.Config{}) // amqp://guest:guest@mq1/, openwire://mq1, stomp://mq1 ...
	check(err)
	defer f.Close(context.Background())
	t, err := producer.New(f, producer.Config{}) // one for all goroutines
	check(err)
	check(t.Send(ctx, "/queue/orders", pool.Message{Body: []byte("order 17")})) // nil: it is on disk

	l, err := consumer.New(f, consumer.Config{Destination: "/queue/orders", Concurrency: 8}, handle)
	check(err)
	check(l.Run(ctx)) // acknowledges each message once handle has returned nil
	// Output: order 17
}
