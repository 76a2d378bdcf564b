package amqp091driver_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/pool"
)

func ExampleNew() {
	connector, err := amqp091driver.New("failover:(amqps://app:secret@mq1/shop,amqps://app:secret@mq2/shop)",
		amqp091driver.Config{DeclareQueues: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(connector) // pass it to pool.New
	// Output: mq1:5671/shop (TLS), mq2:5671/shop (TLS)
}

func ExampleWrap() {
	connector, err := amqp091driver.Wrap(func(context.Context) (*amqp.Connection, error) {
		return amqp.DialConfig("amqps://mq1", amqp.Config{SASL: []amqp.Authentication{&amqp.ExternalAuth{}}})
	}, amqp091driver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(connector)
	// Output: AMQP 0-9-1 through a dial function
}

func ExampleWithChannel() {
	var f *pool.Factory // on an amqp091driver.Connector
	ctx := context.Background()

	s, err := f.Session(ctx)
	if err != nil {
		log.Fatal(err)
	}
	err = amqp091driver.WithChannel(ctx, s, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare("orders", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		return err
	})
	log.Print(errors.Join(err, s.Close(ctx)))
}
