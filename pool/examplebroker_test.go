package pool_test

import (
	"context"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// startExampleBroker stands in for a broker that is running already.
func startExampleBroker() (address string, stop func()) {
	b, err := testbroker.Start(testbroker.Config{})
	if err != nil {
		panic(err)
	}
	return b.URL(), func() { _ = b.Close() }
}

// newExampleFactory is the set-up that the package's example shows.
func newExampleFactory() (_ *pool.Factory, stop func()) {
	address, stopBroker := startExampleBroker()
	connector, err := stompdriver.New(address, stompdriver.Config{})
	if err != nil {
		panic(err)
	}
	factory, err := pool.New(connector, pool.Config{})
	if err != nil {
		panic(err)
	}
	return factory, func() {
		_ = factory.Close(context.Background())
		stopBroker()
	}
}
