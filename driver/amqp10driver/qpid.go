package amqp10driver

import (
	"fmt"
	"reflect"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
)

// qpid is the dialect of Qpid Broker-J, which follows the JMS mapping. A topic there is an
// exchange, and shares its names with the queues.
type qpid struct{ *jms }

func (q qpid) target(d driver.Destination) (target, error) {
	t, err := q.jms.target(d)
	t.ordersByLink = true
	return t, err
}

func (q qpid) source(sub driver.Subscription) (source, error) {
	if sub.DeadLetter != driver.ByCopy {
		return source{}, fmt.Errorf("%w: Qpid delivers a rejected message again; set DeadLetter to ByCopy", driver.ErrUnsupported)
	}
	s, err := q.jms.source(sub)
	s.deliveryLimit = 0
	return s, err
}

// encode refuses the lists and tables over which Qpid would close the connection.
func (q qpid) encode(out *amqp.Message, m *driver.Message, to *target) error {
	for name, value := range out.ApplicationProperties {
		_, isBytes := value.([]byte)
		if kind := reflect.ValueOf(value).Kind(); kind == reflect.Map || kind == reflect.Slice && !isBytes {
			return fmt.Errorf("%w: header %.40q: Qpid takes no list or table in a header", driver.ErrUnsupported, name)
		}
	}
	return q.jms.encode(out, m, to)
}
