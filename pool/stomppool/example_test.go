package stomppool_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

func exampleBroker() *testbroker.Broker {
	broker, err := testbroker.Start(testbroker.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return broker
}

func Example() {
	broker := exampleBroker()
	defer broker.Close()
	ctx, addr := context.Background(), broker.Addr()

	sp, err := stomppool.New(stomppool.Config{})
	if err != nil {
		panic(err)
	}
	defer sp.Close(ctx)

	send := func(body string) error {
		conn, err := sp.Dial("tcp", addr, stomp.ConnOpt.Login("guest", "guest")) // was stomp.Dial
		if err != nil {
			return err
		}
		err = conn.Send("/queue/orders", "text/plain", []byte(body))
		return errors.Join(err, conn.Disconnect())
	}

	fmt.Println(send("one"), send("two"), send("three"))
	fmt.Println("connections opened:", sp.Stats().Connections.Opens)
	// Output:
	// <nil> <nil> <nil>
	// connections opened: 1
}

func ExampleFactory_DialContext() {
	broker := exampleBroker()
	defer broker.Close()
	ctx, addr := context.Background(), broker.Addr()
	sp, err := stomppool.New(stomppool.Config{})
	if err != nil {
		panic(err)
	}
	defer sp.Close(ctx)

	socket, err := sp.DialContext(ctx, "tcp", addr) // was net.Dial
	if err != nil {
		panic(err)
	}
	defer socket.Close()
	conn, err := stomp.Connect(socket) // or any other STOMP client
	if err != nil {
		panic(err)
	}

	fmt.Println(conn.Version(), conn.Disconnect())
	// Output: 1.2 <nil>
}
