package amqp10driver_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/pool"
)

func ExampleNew() {
	connector, err := amqp10driver.New("failover:(amqps://app:secret@mq1/shop,amqps://app:secret@mq2/shop)",
		amqp10driver.Config{DeclareQueues: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(connector) // pass it to pool.New
	// Output: mq1:5671/shop (TLS), mq2:5671/shop (TLS)
}

func ExampleWrap() {
	connector, err := amqp10driver.Wrap(func(ctx context.Context) (*amqp.Conn, error) {
		return amqp.Dial(ctx, "amqps://mq1", &amqp.ConnOptions{SASLType: amqp.SASLTypeExternal("")})
	}, amqp10driver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(connector)
	// Output: AMQP 1.0 through a dial function
}

func ExampleWithSession() {
	var f *pool.Factory // on an amqp10driver.Connector
	ctx := context.Background()

	s, err := f.Session(ctx)
	if err != nil {
		log.Fatal(err)
	}
	err = amqp10driver.WithSession(ctx, s, func(native *amqp.Session) error {
		sender, err := native.NewSender(ctx, "/queues/orders", nil)
		if err != nil {
			return err
		}
		return sender.Send(ctx, &amqp.Message{Value: map[string]any{"id": int64(42)}}, nil)
	})
	log.Print(errors.Join(err, s.Close(ctx)))
}
