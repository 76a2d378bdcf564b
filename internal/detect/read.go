package detect

import (
	"fmt"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// A Reading is an address as one protocol's driver reads it.
type Reading struct {
	Protocol dial.Protocol
	dial.Address
}

// Read returns one reading, or STOMP's and then OpenWire's if url is valid for both. Its errors
// call url by the given name, match driver.ErrInvalid and show no password.
func Read(name, url string) ([]Reading, error) {
	named, err := dial.DetectProtocol(url)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	protocols := []dial.Protocol{named}
	if dial.NamesNoProtocol(url) {
		protocols = []dial.Protocol{dial.STOMP, dial.OpenWire}
	}
	var readings []Reading
	var faults []error
	for _, p := range protocols {
		if address, err := dial.ParseAddress(url, p); err != nil {
			faults = append(faults, err)
		} else {
			readings = append(readings, Reading{p, address})
		}
	}
	switch {
	case len(readings) > 0:
		return readings, nil
	case dial.HasUnknownScheme(url): // each fault suggests the schemes of only one protocol
		return nil, fmt.Errorf("%s: %w: unknown scheme; want openwire://, amqp://, amqp10:// or stomp://, or one for TLS, such as amqps://", name, driver.ErrInvalid)
	case len(faults) == 1 || faults[0].Error() == faults[1].Error():
		return nil, fmt.Errorf("%s: %w", name, faults[0])
	}
	return nil, fmt.Errorf("%s, read as OpenWire: %w; read as STOMP: %w", name, faults[1], faults[0])
}
