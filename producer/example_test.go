package producer_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func Example() {
	ctx := context.Background()
	address, stop := startExampleBroker() // such as stomp://user:password@host:61613
	defer stop()

	connector, err := stompdriver.New(address, stompdriver.Config{})
	if err != nil {
		panic(err)
	}
	factory, err := pool.New(connector, pool.Config{})
	if err != nil {
		panic(err)
	}
	defer factory.Close(ctx)
	template, err := producer.New(factory, producer.Config{})
	if err != nil {
		panic(err)
	}
	defer template.Close(ctx)

	switch err := template.Send(ctx, "/queue/orders", pool.Message{Body: []byte("order 17")}); {
	case err == nil:
		fmt.Println("stored")
	case errors.Is(err, pool.ErrNotSent):
		fmt.Println("safe to send again:", err)
	case errors.Is(err, pool.ErrRejected):
		fmt.Println("refused:", err)
	default:
		fmt.Println("may have been stored:", err)
	}
	// Output: stored
}

func ExampleTemplate_Flush() {
	ctx := context.Background()
	factory, stop := newExampleFactory()
	defer stop()
	template, err := producer.New(factory, producer.Config{})
	if err != nil {
		panic(err)
	}

	tick := pool.Message{Guarantee: pool.BestEffort}
	for i := range 1000 {
		tick.Body = fmt.Appendf(tick.Body[:0], "tick %d", i) // Send has copied the last one
		if err := template.Send(ctx, "/topic/ticks", tick); err != nil {
			panic(err)
		}
	}
	if err := template.Flush(ctx); err != nil {
		panic(err)
	}
	fmt.Println("the broker has read", template.Stats().Sent)
	// Output: the broker has read 1000
}

func ExampleTemplate_SendAsync() {
	ctx := context.Background()
	factory, stop := newExampleFactory()
	defer stop()
	template, err := producer.New(factory, producer.Config{})
	if err != nil {
		panic(err)
	}

	var confirmations []*producer.Confirmation
	for _, order := range []string{"tea", "milk"} {
		confirmations = append(confirmations, template.SendAsync(ctx, "/queue/orders", pool.Message{Body: []byte(order)}))
	}
	for i, c := range confirmations {
		fmt.Println(i, "stored:", c.Wait(ctx) == nil)
	}
	// Output:
	// 0 stored: true
	// 1 stored: true
}

func ExampleTemplate_SendBatch() {
	ctx := context.Background()
	factory, stop := newExampleFactory()
	defer stop()
	template, err := producer.New(factory, producer.Config{})
	if err != nil {
		panic(err)
	}

	err = template.SendBatch(ctx, "/queue/orders", []pool.Message{
		{Body: []byte("tea")},
		{Body: []byte("milk"), Priority: new(12)},
	})
	if batch, ok := errors.AsType[*producer.BatchError](err); ok {
		for i, outcome := range batch.Outcomes {
			fmt.Println(i, outcome)
		}
	}
	// Output:
	// 0 <nil>
	// 1 not sent: invalid: Priority 12 is not between 0 and 9
}
