package stompsock

import (
	"strconv"
	"strings"
)

// A Product is a make of broker.
type Product string

// The brokers whose quirks are known.
const (
	Unknown  Product = ""
	ActiveMQ Product = "activemq"
	Artemis  Product = "artemis"
	RabbitMQ Product = "rabbitmq"
)

// Identify reads CONNECTED's server header. The major version is 0 if the
// header has none.
func Identify(server string) (product Product, major int) {
	name, version, _ := strings.Cut(strings.ToLower(server), "/")
	version, _, _ = strings.Cut(version, ".")
	major, _ = strconv.Atoi(version)
	// Artemis calls itself ActiveMQ-Artemis, so it has to come first.
	for _, p := range []Product{Artemis, ActiveMQ, RabbitMQ} {
		if strings.Contains(name, string(p)) {
			return p, major
		}
	}
	return Unknown, major
}
