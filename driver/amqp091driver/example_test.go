package amqp091driver_test

import (
	"context"
	"fmt"
	"log"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/amqp091driver"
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
