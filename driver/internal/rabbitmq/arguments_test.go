package rabbitmq

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

// redeclare answers as RabbitMQ does for a queue that exists: it names the first setting that differs.
func (queue Declaration) redeclare(name string, d Declaration) error {
	refuse := func(setting string, received any, current string) error {
		text := fmt.Sprintf("PRECONDITION_FAILED - inequivalent arg '%s' for queue '%s' in vhost '/': received '%v' but current is %s", setting, name, received, current)
		return fmt.Errorf(`%w: Exception (406) Reason: "%.255s"`, driver.ErrRejected, text)
	}
	switch {
	case d.Durable != queue.Durable:
		return refuse("durable", d.Durable, fmt.Sprintf("'%t'", queue.Durable))
	case d.AutoDelete != queue.AutoDelete:
		return refuse("auto_delete", d.AutoDelete, fmt.Sprintf("'%t'", queue.AutoDelete))
	}
	for _, key := range slices.Sorted(maps.Keys(queue.Arguments)) {
		current := queue.Arguments[key]
		switch received, given := d.Arguments[key]; {
		case !given:
			wireType := map[string]string{"string": "longstr", "int64": "signedint", "bool": "bool"}[fmt.Sprintf("%T", current)]
			return refuse(key, "none", fmt.Sprintf("the value '%v' of type '%s'", current, wireType))
		case received != current:
			return refuse(key, received, fmt.Sprintf("'%v'", current))
		}
	}
	return nil
}

func TestInspectReadsArgumentsFromRefusals(t *testing.T) {
	for _, queue := range []Declaration{
		{Durable: true, Arguments: Arguments{QueueTypeArgument: Classic}},
		{AutoDelete: true, Arguments: Arguments{QueueTypeArgument: Classic, "x-single-active-consumer": true}},
		{Durable: true, Arguments: Arguments{QueueTypeArgument: Quorum, DeliveryLimitArgument: int64(-1)}},
		{Durable: true, Arguments: Arguments{QueueTypeArgument: Classic, DeadLetterExchangeArgument: "", DeadLetterKeyArgument: "42"}},
		{Durable: true, Arguments: Arguments{QueueTypeArgument: Quorum, DeadLetterExchangeArgument: "it's dead"}},
	} {
		got, err := Inspect(func(d Declaration) error { return queue.redeclare("orders", d) })
		if !maps.Equal(got, queue.Arguments) || err != nil {
			t.Errorf("got %#v, %v; want %#v", got, err, queue.Arguments)
		}
	}
}

func TestInspectGivesUpWithoutGuessing(t *testing.T) {
	quorum := Declaration{Durable: true, Arguments: Arguments{QueueTypeArgument: Quorum}}
	denied := fmt.Errorf("%w: ACCESS_REFUSED", driver.ErrRejected)
	for name, c := range map[string]struct {
		declare  func(Declaration) error
		wantType string
		want     error
	}{
		"lost connection": {func(Declaration) error { return io.EOF }, "", io.EOF},
		"no permission":   {func(Declaration) error { return denied }, "", denied},
		"text is cut":     {func(d Declaration) error { return quorum.redeclare(strings.Repeat("q", 200), d) }, "", driver.ErrRejected},
		"never satisfied": {func(Declaration) error { return quorum.redeclare("orders", Declaration{Durable: true}) }, Quorum, driver.ErrRejected},
	} {
		if got, err := Inspect(c.declare); got.Type() != c.wantType || !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, %v; want the type %q and %v", name, got, err, c.wantType, c.want)
		}
	}
	if Differs(nil) || Differs(denied) || !Differs(quorum.redeclare(strings.Repeat("q", MaxName), Declaration{})) {
		t.Error("Differs does not tell a queue with other settings from another error")
	}
	if Unanswered(denied) != nil || !errors.Is(Unanswered(io.EOF), io.EOF) {
		t.Error("Unanswered does not tell a refusal from a lost connection")
	}
}

func TestOnlyAQueueKnownToHaveNoDeliveryLimitIsUnlimited(t *testing.T) {
	for _, c := range []struct {
		args     Arguments
		on3, on4 bool
	}{
		{nil, false, false},
		{Arguments{QueueTypeArgument: Classic}, true, true},
		{Arguments{QueueTypeArgument: Quorum}, true, false},
		{Arguments{QueueTypeArgument: Quorum, DeliveryLimitArgument: int32(5)}, false, false},
		{Arguments{QueueTypeArgument: Quorum, DeliveryLimitArgument: int64(-1)}, false, true},
	} {
		if on3, on4 := c.args.Unlimited(true), c.args.Unlimited(false); on3 != c.on3 || on4 != c.on4 {
			t.Errorf("%v: got %t on version 3 and %t on version 4", c.args, on3, on4)
		}
	}
}
