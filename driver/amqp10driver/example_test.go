package amqp10driver_test

import (
	"context"
	"fmt"
	"log"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver/amqp10driver"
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
