package openwiredriver

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/jmsname"
	"github.com/brokerpool/brokerpool/driver/internal/prefetch"
	"github.com/brokerpool/brokerpool/driver/openwiredriver/internal/wire"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/inspect"
)

func (s *session) OpenConsumer(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	return s.openConsumer(ctx, sub, false)
}

var _ inspect.Browser = (*session)(nil)

// OpenBrowser implements inspect.Browser.
func (s *session) OpenBrowser(ctx context.Context, sub driver.Subscription) (driver.Consumer, error) {
	if d := s.conn.dialect; !d.browsesAll {
		return nil, base.Unsupported("%s shows a browser only the start of a queue", d.name)
	}
	return s.openConsumer(ctx, sub, true)
}

func (s *session) openConsumer(ctx context.Context, sub driver.Subscription, browses bool) (driver.Consumer, error) {
	c := s.conn
	if sub.Replies {
		// The part before the last colon tells the broker whose queue it is.
		name := c.id.Name + ":" + strconv.FormatInt(c.nextNumber(), 10)
		sub.Destination = driver.Destination{Kind: driver.Native, Name: pathOf(wire.ID{Type: wire.TempQueue, Name: name})}
	}
	info, err := c.consumerInfo(&sub)
	if err != nil {
		return nil, err
	}
	// A ConsumerControl would make ActiveMQ create a queue with the name of the list or the pattern. A
	// topic keeps nothing for other consumers, and may drop what a narrow window leaves waiting.
	several := jmsname.ActiveMQ.Several(driver.Destination{Name: info.Destination.Name})
	backlog := sub.Destination.Kind == driver.Queue || sub.DurableName != ""
	sub.FixedPrefetch = sub.FixedPrefetch || several || !backlog

	k := &consumer{
		conn: c, sub: sub, id: s.newID(wire.ConsumerID), address: info.Destination, from: pathOf(info.Destination), several: several,
		acksRanges: c.dialect.checksAckRanges && backlog && !several,
		inbox:      base.NewInbox[*message](), inHand: make(map[uint64]int64), inflater: newInflater(sub.Workers),
	}
	k.window.policy = prefetch.NewPolicy(sub)
	k.window.granted = k.window.policy.Size()
	info.Consumer, info.Prefetch, info.Browser = k.id, int32(k.window.granted), browses

	if err := s.lockOpen(ctx); err != nil {
		return nil, err
	}
	if !c.consumer.CompareAndSwap(nil, k) {
		c.Writer.Unlock()
		return nil, base.ErrSecondConsumer
	}
	var answers []base.Answer
	if sub.Replies {
		answers = append(answers, c.requestLocked(&wire.DestinationInfo{Connection: c.id, Destination: k.address}, receiptExtra{}))
	}
	if c.dialect.artemisNames && k.address.Type == wire.Queue && strings.Contains(k.address.Name, "::") {
		// For a consumer, Artemis would create a missing queue as a topic's, and then drop what is sent to it.
		// If this is refused, the queue may still exist, so only the consumer's response counts.
		c.requestLocked(&wire.DestinationInfo{Connection: c.id, Destination: k.address}, receiptExtra{})
	}
	answers = append(answers, c.requestLocked(info, receiptExtra{}))
	c.Writer.UnlockAndWake()
	for _, answer := range answers {
		if err := answer.Wait(ctx); err != nil {
			c.consumer.CompareAndSwap(k, nil)
			if !errors.Is(err, driver.ErrRejected) || sub.Replies {
				_ = c.Fail(base.ErrConnClosed) // the consumer may yet take messages
			}
			return nil, err
		}
	}
	return k, nil
}

// applyOptions adds to sub the options in its destination's name and in the address.
func applyOptions(sub *driver.Subscription, o *dial.OpenWireOptions) error {
	limit := o.QueuePrefetch
	if sub.DurableName != "" {
		limit = o.DurablePrefetch
	} else if sub.Destination.Kind == driver.Topic {
		limit = o.TopicPrefetch
	}
	sub.Prefetch = min(sub.Prefetch, cmp.Or(limit, sub.Prefetch))
	return activemq.ApplyOptions(sub)
}

// consumerInfo calls applyOptions, and refuses what the broker would ignore.
// It leaves the consumer's ID and prefetch unset.
func (c *conn) consumerInfo(sub *driver.Subscription) (info *wire.ConsumerInfo, err error) {
	d := c.dialect
	if err := applyOptions(sub, &c.options); err != nil {
		return nil, err
	}
	info = &wire.ConsumerInfo{
		DispatchAsync: !c.options.SyncDispatch, Selector: sub.Selector, Exclusive: sub.Exclusive, Priority: byte(sub.Priority),
		SubscriptionName: sub.DurableName,
	}
	if info.Destination, err = d.destinationID(sub.Destination); err != nil {
		return nil, err
	}
	if d.artemisNames {
		info.Destination.Name = withJavaWildcards(info.Destination.Name)
	}
	switch {
	case !sub.StreamStart.IsZero():
		return nil, base.Unsupported("%s has no streams", d.name)
	case sub.Exclusive && !d.consumerOptions:
		return nil, base.Unsupported("%s ignores an Exclusive consumer; make the queue exclusive on the broker", d.name)
	case sub.DurableName != "" && sub.Destination.Kind != driver.Topic:
		return nil, base.Invalid("only a topic has durable subscriptions")
	case sub.DurableName != "":
		info.ClientID = c.clientID // or Artemis would not find the subscription to delete it
	}
	err = cmp.Or(activemq.CheckPriority(sub.Priority), checkString("Selector", sub.Selector), checkString("DurableName", sub.DurableName))
	if err == nil && sub.Arguments != nil {
		err = d.applyArguments(info, *sub.Arguments)
	}
	if err == nil && sub.DeadLetter != driver.ByCopy {
		err = d.checkByBroker(sub)
	}
	return info, err
}

// applyArguments takes the arguments that ActiveMQ has over STOMP, and that a ConsumerInfo has a field for.
func (d *dialect) applyArguments(info *wire.ConsumerInfo, arguments driver.Header) (err error) {
	for name := range arguments {
		value := arguments.Get(name)
		switch option, _ := strings.CutPrefix(name, "activemq."); {
		case !d.consumerOptions:
			return base.Unsupported("%s reads no Arguments over OpenWire", d.name)
		case option == "retroactive":
			info.Retroactive, err = strconv.ParseBool(value)
		case option == "noLocal":
			info.NoLocal, err = strconv.ParseBool(value)
		case option == "dispatchAsync":
			info.DispatchAsync, err = strconv.ParseBool(value)
		case option == "maximumPendingMessageLimit":
			var n uint64
			n, err = strconv.ParseUint(value, 10, 31)
			info.MaxPending = int32(n)
		default:
			return base.Unsupported("the argument %.40q; OpenWire has activemq.retroactive, activemq.noLocal, activemq.dispatchAsync and activemq.maximumPendingMessageLimit", name)
		}
		if err != nil {
			return base.Invalid("the argument %s has the malformed value %.40q", name, value)
		}
	}
	return nil
}
