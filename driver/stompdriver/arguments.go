package stompdriver

import (
	"context"
	"maps"
	"slices"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/scalar"
)

// checkSubscription refuses what the broker would ignore in sub, after adding the options in
// its destination's name.
func (s *session) checkSubscription(ctx context.Context, sub *driver.Subscription) (err error) {
	c, d := s.conn, s.conn.dialect
	if d.applyOptions != nil {
		if err := d.applyOptions(sub); err != nil {
			return err
		}
	}
	switch {
	case !sub.StreamStart.IsZero() && d.streamStart == nil:
		return unsupported("%s has no streams", d.name)
	case d.checkOptions != nil:
		err = d.checkOptions(*sub, c.version.Major)
	case sub.Exclusive, sub.Priority != 0:
		return unsupported("%s has neither Exclusive nor Priority for a STOMP consumer", d.name)
	}
	if err == nil && sub.DeadLetter != driver.ByCopy {
		err = d.deadLetters.checkByBroker(ctx, c, *sub)
	}
	return err
}

// refuseArguments refuses any of sub's Arguments that is a key of reasons.
func refuseArguments(sub driver.Subscription, reasons map[string]string) error {
	if sub.Arguments != nil {
		for name := range *sub.Arguments {
			if reason, ok := reasons[name]; ok {
				return invalid("Arguments has %s: %s", name, reason)
			}
		}
	}
	return nil
}

// appendArguments adds sub's Arguments to the headers that the dialect has for its SUBSCRIBE. It
// drops the dialect's headers that have no value, but refuses an argument with one of their names.
func (e *encoder) appendArguments(fields []field, sub driver.Subscription) ([]field, error) {
	own, size := slices.Clone(fields), 0
	if fields = withValues(fields); sub.Arguments == nil {
		return fields, nil
	}
	for _, name := range slices.Sorted(maps.Keys(*sub.Arguments)) {
		value := (*sub.Arguments)[name]
		f := field{name, scalar.Text(value)}
		size += len(f.name) + len(f.value)
		switch {
		case slices.ContainsFunc(own, func(other field) bool { return other.name == name }),
			slices.Contains([]string{frame.Id, frame.Ack, frame.Receipt, frame.ContentLength, frame.Transaction}, name):
			return nil, invalid("Arguments has %s, which the driver sets from the consumer's config", name)
		case !scalar.Is(value) || !e.escaping.CanCarry(name, true):
			return nil, invalid("the argument %.40q cannot be a STOMP header, whose value is a string, boolean or number", name)
		case size > maxArgumentsSize:
			return nil, invalid("Arguments take more than %d bytes", maxArgumentsSize)
		}
		fields = append(fields, f)
	}
	return fields, nil
}

// maxArgumentsSize fits ActiveMQ's limit on a line, even when every byte is escaped.
const maxArgumentsSize = 4 << 10
