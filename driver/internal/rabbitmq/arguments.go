package rabbitmq

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inspect"
	"github.com/brokerpool/brokerpool/internal/scalar"
)

// The names of a queue's arguments, and its types.
const (
	QueueTypeArgument          = "x-queue-type"
	DeliveryLimitArgument      = "x-delivery-limit"
	DeadLetterExchangeArgument = "x-dead-letter-exchange"
	DeadLetterKeyArgument      = "x-dead-letter-routing-key"

	Classic = "classic"
	Quorum  = "quorum"
	Stream  = "stream"
)

// Arguments are those that a queue was declared with. A client cannot see what a policy adds.
type Arguments map[string]any

// Type returns the queue's type, or "" if that is unknown.
func (a Arguments) Type() string { return scalar.Text(a[QueueTypeArgument]) }

// Unlimited reports whether the queue is known to have no delivery limit.
func (a Arguments) Unlimited(version3 bool) bool {
	if limit, ok := integer(a[DeliveryLimitArgument]); ok {
		return limit < 0 && !version3
	}
	return a.Type() == Classic || a.Type() == Quorum && version3
}

// Describe returns what the arguments say about their queue.
func (a Arguments) Describe(version3 bool) inspect.Queue {
	q := inspect.Queue{Type: a.Type(), Depth: inspect.Unknown, DeliveryLimit: DeliveryLimit}
	if limit, ok := integer(a[DeliveryLimitArgument]); a.Unlimited(version3) {
		q.DeliveryLimit = inspect.NoLimit
	} else if ok {
		q.DeliveryLimit = int(min(max(limit, 0), math.MaxInt32))
	}
	return q
}

// A Declaration is the settings of a queue.declare.
type Declaration struct {
	Durable, AutoDelete bool
	Arguments           Arguments
}

// inequivalent matches the error for a declaration that differs from its queue. RabbitMQ
// cuts the text at 255 bytes, so the value may be missing.
var inequivalent = regexp.MustCompile(`inequivalent arg '([\w-]+)'(?:.* but current is (?:the value )?'(.*?)'(?: of type '(\w+)')?\s*"?\s*$)?`)

// Differs reports whether err refuses a declaration because the queue exists, with other settings.
func Differs(err error) bool { return err != nil && inequivalent.MatchString(err.Error()) }

// Inspect reads the arguments of a queue that exists. AMQP 0-9-1 and STOMP have no request for
// that, but RabbitMQ refuses a declaration by naming the first setting that differs, and its
// value. So Inspect corrects one at a time until declare succeeds. With an error it returns
// those that it has read.
func Inspect(declare func(Declaration) error) (Arguments, error) {
	d := Declaration{Durable: true, Arguments: Arguments{QueueTypeArgument: Classic}}
	corrected := make(map[string]bool)
	for {
		err := declare(d)
		if err == nil {
			return d.Arguments, nil
		}
		m := inequivalent.FindStringSubmatchIndex(err.Error())
		group := func(n int) string { return err.Error()[max(m[2*n], 0):max(m[2*n+1], 0)] }
		if m == nil || m[4] < 0 || corrected[group(1)] {
			if d.Durable && !d.AutoDelete && !corrected[QueueTypeArgument] {
				delete(d.Arguments, QueueTypeArgument) // it was a guess
			}
			return d.Arguments, err
		}
		name, value, valueType := group(1), group(2), group(3)
		corrected[name] = true
		switch n, notNumber := strconv.ParseInt(value, 10, 64); {
		case name == "durable":
			d.Durable = false
		case name == "auto_delete":
			d.AutoDelete = true
		case valueType == "bool":
			d.Arguments[name] = value == "true"
		case valueType != "longstr" && notNumber == nil:
			d.Arguments[name] = n
		default:
			d.Arguments[name] = value
		}
	}
}

// isRefusal tells the broker's answer from a lost connection or a missing queue.
func isRefusal(err error) bool { return errors.Is(err, driver.ErrRejected) && !isGone(err) }

func isGone(err error) bool { return errors.Is(err, driver.ErrDestinationGone) }

// Unanswered returns the error of an inspection, or nil if the broker merely refused it.
func Unanswered(err error) error {
	if errors.Is(err, driver.ErrRejected) {
		return nil
	}
	return err
}

// UnlessRefused is Unanswered, except that it keeps the error for a missing queue.
func UnlessRefused(err error) error {
	if isRefusal(err) {
		return nil
	}
	return err
}

// PriorityArgument is a consumer's priority.
const PriorityArgument = "x-priority"

// CheckConsumerArgument refuses the name of an argument that a subscription has a field for.
func CheckConsumerArgument(name string) error {
	if field, ok := map[string]string{PriorityArgument: "Priority", StreamOffsetHeader: "StreamStart"}[name]; ok {
		return fmt.Errorf("%w: Arguments has %s; use the field %s", driver.ErrInvalid, name, field)
	}
	return nil
}

// STOMPQueueArguments are the arguments of a queue that the STOMP plugin of every version takes
// from the headers of a frame that declares it.
var STOMPQueueArguments = []string{
	QueueTypeArgument, DeadLetterExchangeArgument, DeadLetterKeyArgument,
	"x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl",
}

// IsQueueArgument reports whether name is an argument of a queue, and not of its consumer.
func IsQueueArgument(name string) bool {
	return slices.Contains(STOMPQueueArguments, name) || slices.Contains([]string{
		DeliveryLimitArgument, "x-dead-letter-strategy", "x-overflow", "x-single-active-consumer", "x-queue-mode", "x-queue-version",
		"x-quorum-initial-group-size", "x-queue-leader-locator", "x-max-age", "x-stream-max-segment-size-bytes",
	}, name)
}
