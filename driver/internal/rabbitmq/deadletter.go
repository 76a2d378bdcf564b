package rabbitmq

import (
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// IsQueue implements the method of driver.DeadLetterer.
func IsQueue(d driver.Destination) bool {
	r, err := RouteTo(d)
	return err == nil && r.Kind != Exchange
}

// DeadLetterQueue implements the method of driver.DeadLetterer.
func DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	if wanted == (driver.Destination{}) {
		queue := driver.DefaultDeadLetterQueue(from)
		if strings.HasPrefix(queue.Name, "amq.") || isTemporary(queue.Name) { // a client may not declare those
			queue = base.PrefixedDeadLetterQueue(from)
		}
		return base.FitDeadLetterQueue(queue, MaxName), nil
	}
	source, err := RouteTo(from)
	if err != nil {
		return wanted, err
	}
	switch dead, err := RouteTo(wanted); {
	case err != nil:
		return wanted, fmt.Errorf("config DeadLetterDestination: %w", err)
	case !dead.Mandatory():
		return wanted, fault.NotAQueue(wanted)
	case source.Kind != Exchange && source.Key == dead.Key:
		return wanted, fault.SharesTraffic(from, wanted)
	}
	return wanted, nil
}

// DeadLetterArguments returns the arguments for a new dead-letter queue, given those of its
// source. Unless the source is known to be a classic queue it may be replicated, and gets a
// quorum queue with no delivery limit. RabbitMQ 3 sets none, and would take -1 for one.
func DeadLetterArguments(source Arguments, version3 bool) Arguments {
	switch {
	case source.Type() == Classic:
		return nil
	case version3:
		return Arguments{QueueTypeArgument: Quorum}
	}
	return Arguments{QueueTypeArgument: Quorum, DeliveryLimitArgument: int64(-1)}
}

// ErrOwnQueue refuses driver.ByBroker for a subscription to a topic or an exchange.
var ErrOwnQueue = noDeadLetterExchange("the subscription's own queue", nil)

// ErrNotByBroker refuses to reject a message under driver.ByCopy.
var ErrNotByBroker = fmt.Errorf("%w: if the queue has a dead-letter exchange, set DeadLetter to ByBroker", driver.ErrUnsupported)

// noDeadLetterExchange refuses driver.ByBroker. cause, if set, kept the queue's arguments
// from being read.
func noDeadLetterExchange(queue string, cause error) error {
	problem := "has no " + DeadLetterExchangeArgument + " that leads to another queue"
	if cause != nil {
		problem = fmt.Sprintf("does not show its arguments (%v)", cause)
	}
	return fmt.Errorf("%w: DeadLetter is ByBroker, and %s %s, so RabbitMQ may discard what is rejected; if a policy gives it a dead-letter exchange, use ByBrokerUnchecked",
		driver.ErrUnsupported, queue, problem)
}

// CheckDeadLetterExchange refuses driver.ByBroker unless the named queue has a dead-letter
// exchange that exists. inspectErr is the error from reading its arguments. find returns an
// error that matches driver.ErrDestinationGone if a route leads nowhere.
func CheckDeadLetterExchange(queue string, args Arguments, inspectErr error, find func(Route) error) error {
	if args.Type() == Stream {
		return fmt.Errorf("%w: DeadLetter is ByBroker, and %q is a stream, which dead-letters nothing; use ByCopy", driver.ErrUnsupported, queue)
	}
	exchange, hasExchange := args[DeadLetterExchangeArgument].(string)
	key, hasKey := args[DeadLetterKeyArgument].(string)
	// With no key of its own, the default exchange would return a message to its queue, or drop it.
	if !hasExchange || exchange == "" && !hasKey {
		if inspectErr != nil && !isRefusal(inspectErr) {
			return inspectErr
		}
		return noDeadLetterExchange(fmt.Sprintf("queue %q", queue), inspectErr)
	}
	to := Route{Kind: Exchange, Exchange: exchange}
	if exchange == "" {
		to = Route{Kind: ExistingQueue, Key: key}
	}
	err := find(to)
	if isGone(err) {
		return fmt.Errorf("%w: DeadLetter is ByBroker, and RabbitMQ would discard what queue %q rejects: %s", driver.ErrUnsupported, queue, err.Error())
	}
	return Unanswered(err)
}
