package detect

import (
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/openwiredriver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// NewConnector returns the connector of p's driver. tlsConfig may be nil. The AMQP drivers
// create a missing queue, as the brokers do by themselves over STOMP and OpenWire.
func NewConnector(p dial.Protocol, url string, tlsConfig *tls.Config) (driver.Connector, error) {
	switch p {
	case dial.AMQP091:
		return amqp091driver.New(url, amqp091driver.Config{TLS: tlsConfig, DeclareQueues: true})
	case dial.AMQP10:
		return amqp10driver.New(url, amqp10driver.Config{TLS: tlsConfig, DeclareQueues: true})
	case dial.OpenWire:
		return openwiredriver.New(url, openwiredriver.Config{TLS: tlsConfig})
	default:
		return stompdriver.New(url, stompdriver.Config{TLS: tlsConfig})
	}
}

// Connector returns the connector of the driver that url names. If url may mean STOMP or OpenWire,
// it returns one that finds out which at its first connection. It does no I/O.
func Connector(url string) (driver.Connector, error) {
	if strings.TrimSpace(url) == "" {
		return nil, fmt.Errorf("url: %w: it is empty", driver.ErrInvalid)
	}
	readings, err := Read("url", url)
	switch {
	case err != nil:
		return nil, err
	case len(readings) == 1:
		return NewConnector(readings[0].Protocol, url, nil)
	}
	connectors := make(map[dial.Protocol]driver.Connector)
	for _, r := range readings {
		if connectors[r.Protocol], err = NewConnector(r.Protocol, url, nil); err != nil {
			return nil, err
		}
	}
	return newDualConnector(readings, connectors), nil
}
