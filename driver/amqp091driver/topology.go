package amqp091driver

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

// findQueue returns nil if the queue exists.
func (c *conn) findQueue(name string) error {
	err := c.onSpareChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	})
	if hasCode(err, amqp.ResourceLocked) { // it is exclusive to another connection
		return nil
	}
	return err
}

// declareQueue looks before it declares, so that an existing queue may have any
// arguments, and needs no permission to configure it.
func (c *conn) declareQueue(name string) error {
	err := c.findQueue(name)
	if !hasCode(err, amqp.NotFound) {
		return err
	}
	err = c.onSpareChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, nil)
		return err
	})
	if hasCode(err, amqp.PreconditionFailed) { // someone else was quicker
		return c.findQueue(name)
	}
	return err
}

// probeExchange finds out whether a publish to r would close its channel, which
// would take other callers' messages with it. The broker checks existence and
// permissions at once even for a publish in a transaction, which is rolled back.
func (c *conn) probeExchange(r rabbitroute.Route) error {
	return c.onSpareChannel(func(ch *amqp.Channel) error {
		closes := ch.NotifyClose(make(chan *amqp.Error, 1))
		if err := ch.Tx(); err != nil {
			return err
		}
		if err := ch.Publish(r.Exchange, r.Key, false, false, amqp.Publishing{}); err != nil {
			return err
		}
		err := ch.TxRollback()
		if err != nil && ch.IsClosed() {
			if reason := <-closes; reason != nil {
				return reason
			}
		}
		return err
	})
}
