package amqp091pool

import (
	"net"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

// StartFakeBroker serves models on a loopback port, until stop is called.
func StartFakeBroker() (url string, stop func()) {
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			serveModel(socket)
		}
	}()
	return "amqp://guest:guest@" + listener.Addr().String(), func() { _ = listener.Close() }
}
