package drivertest_test

import (
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
)

// This is the body of a driver's test, here for STOMP on a local RabbitMQ.
func ExampleRun() {
	var t *testing.T // the test's own

	drivertest.Run(t, drivertest.Config{
		NewConnector: func(opts drivertest.Options) (driver.Connector, error) {
			return stompdriver.New("stomp://guest:guest@127.0.0.1:61613", stompdriver.Config{
				Dial:           opts.Dial,
				MaxMessageSize: opts.MaxMessageSize,
			})
		},
		Features: drivertest.Features{Priority: true, TTL: true, DurableSubscriptions: true},
	})
}
