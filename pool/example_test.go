package pool_test

import (
	"context"
	"fmt"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func Example() {
	ctx := context.Background()
	address, stop := startExampleBroker() // such as stomp://user:password@host:61613
	defer stop()

	connector, err := stompdriver.New(address, stompdriver.Config{})
	if err != nil {
		panic(err)
	}
	factory, err := pool.New(connector, pool.Config{CacheLevel: cachelevel.Producer})
	if err != nil {
		panic(err)
	}
	defer factory.Close(ctx)

	// Each call borrows and returns; only the first opens anything.
	send := func(order string) error {
		session, err := factory.Session(ctx)
		if err != nil {
			return err
		}
		defer session.Close(ctx)
		orders, err := session.Producer(ctx, "/queue/orders")
		if err != nil {
			return err
		}
		return orders.Send(ctx, pool.Message{Body: []byte(order), Header: pool.Header{"region": "eu"}})
	}
	for _, order := range []string{"tea", "milk", "sugar"} {
		if err := send(order); err != nil {
			panic(err)
		}
	}

	stats := factory.Stats()
	fmt.Println("connections opened:", stats.Connections.Opens)
	fmt.Println("producers opened:", stats.Producers.Opens, "reused:", stats.Producers.Hits)
	// Output:
	// connections opened: 1
	// producers opened: 1 reused: 2
}

func ExampleSession_Begin() {
	ctx := context.Background()
	factory, stop := newExampleFactory()
	defer stop()

	session, err := factory.Session(ctx)
	if err != nil {
		panic(err)
	}
	defer session.Close(ctx) // rolls back, unless Commit was reached

	if err := session.Begin(ctx); err != nil {
		panic(err)
	}
	for _, queue := range []string{"/queue/orders", "/queue/invoices"} {
		p, err := session.Producer(ctx, queue)
		if err != nil {
			panic(err)
		}
		if err := p.Send(ctx, pool.Message{Body: []byte("order 17")}); err != nil {
			panic(err)
		}
	}
	fmt.Println("both stored:", session.Commit(ctx) == nil)
	// Output: both stored: true
}
