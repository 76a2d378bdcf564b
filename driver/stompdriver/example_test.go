package stompdriver_test

import (
	"fmt"
	"log"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
)

func ExampleNew() {
	connector, err := stompdriver.New("failover:(stomp+ssl://app:secret@mq1:61614,stomp+ssl://app:secret@mq2:61614)", stompdriver.Config{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(connector)
	// Output: mq1:61614 (TLS), mq2:61614 (TLS)
}
