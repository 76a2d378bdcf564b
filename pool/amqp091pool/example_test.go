package amqp091pool_test

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/pool/amqp091pool"
)

func Example() {
	url, stop := amqp091pool.StartFakeBroker()
	defer stop()
	ctx := context.Background()

	ap, err := amqp091pool.New(amqp091pool.Config{})
	if err != nil {
		panic(err)
	}
	defer ap.Close(ctx) // waits until each Connection is closed, or ctx ends

	send := func(body string) error {
		conn, err := ap.Dial(url) // was amqp.Dial
		if err != nil {
			return err
		}
		defer conn.Close()
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		if err := ch.Confirm(false); err != nil {
			return err
		}
		confirmation, err := ch.PublishWithDeferredConfirm("", "orders", false, false, amqp.Publishing{Body: []byte(body)})
		if err == nil && !confirmation.Wait() {
			err = errors.New("not confirmed")
		}
		return err
	}

	fmt.Println(send("one"), send("two"), send("three"))
	stats := ap.Stats()
	fmt.Println("opened:", stats.Connections.Opens, "connection and", stats.Sessions.Opens, "channel")
	// Output:
	// <nil> <nil> <nil>
	// opened: 1 connection and 1 channel
}

// A program that holds its connection gains too, if it opens a channel for each message.
func ExampleFactory_Dial() {
	url, stop := amqp091pool.StartFakeBroker()
	defer stop()
	ap, err := amqp091pool.New(amqp091pool.Config{})
	if err != nil {
		panic(err)
	}
	defer ap.Close(context.Background())

	conn, err := ap.Dial(url) // was amqp.Dial; ap is from amqp091pool.New
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	for range 100 {
		ch, err := conn.Channel()
		if err != nil {
			panic(err)
		}
		if err := errors.Join(ch.Publish("", "orders", false, false, amqp.Publishing{}), ch.Close()); err != nil {
			panic(err)
		}
	}
	fmt.Println("channels opened:", ap.Stats().Sessions.Opens)
	// Output: channels opened: 1
}
