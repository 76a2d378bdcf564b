package otelpool

import (
	"reflect"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	errorType       attribute.Key = "error.type"
	destinationName attribute.Key = "messaging.destination.name"
	poolName        attribute.Key = "brokerpool.pool.name"
	templateName    attribute.Key = "brokerpool.template.name"
	listenerName    attribute.Key = "brokerpool.listener.name"
	resourceType    attribute.Key = "brokerpool.resource.type"
	workerState     attribute.Key = "brokerpool.worker.state"
	deliveryOutcome attribute.Key = "brokerpool.delivery.outcome"
)

// The error.type of each class of failed send.
var (
	notSent        = errorType.String("not_sent")
	rejected       = errorType.String("rejected")
	outcomeUnknown = errorType.String("outcome_unknown")
)

// ObserveFactory reports a [pool.Factory], the factory of a drop-in, or
// anything else with their Stats method.
func ObserveFactory(f interface{ Stats() pool.Stats }, cfg Config) (metric.Registration, error) {
	// A nil pointer would otherwise panic later, in the collector's goroutine.
	if v := reflect.ValueOf(f); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errNil("factory")
	}
	type stats = pool.Stats
	o := newObserver[stats](cfg, poolName)

	open := o.upDownCounter("brokerpool.resource.count", "{resource}", "Open, whether in use or cached.")
	opens := o.counter("brokerpool.resource.opens", "{resource}", "Really opened.")
	hits := o.counter("brokerpool.resource.hits", "{hit}", "Uses of one that was already open.")
	evictions := o.counter("brokerpool.resource.evictions", "{resource}", "Dropped as dead, idle, old or crowded out.")
	waits := o.counter("brokerpool.resource.waits", "{wait}", "Times that a caller had to wait for one.")
	waitTime := o.seconds("brokerpool.resource.wait.time", "Sum of the callers' waits.")
	for name, tier := range map[string]func(*stats) pool.TierStats{
		"connection": func(s *stats) pool.TierStats { return s.Connections },
		"session":    func(s *stats) pool.TierStats { return s.Sessions },
		"producer":   func(s *stats) pool.TierStats { return s.Producers },
	} {
		kind := resourceType.String(name)
		open(func(s *stats) int { return tier(s).Open }, kind)
		opens(func(s *stats) int64 { return tier(s).Opens }, kind)
		hits(func(s *stats) int64 { return tier(s).Hits }, kind)
		evictions(func(s *stats) int64 { return tier(s).Evictions }, kind)
		waits(func(s *stats) int64 { return tier(s).Waits }, kind)
		waitTime(func(s *stats) time.Duration { return tier(s).WaitTime }, kind)
	}

	o.upDownCounter("brokerpool.pool.loan.count", "{session}", "Sessions on loan.")(
		func(s *stats) int { return s.Loans })
	o.upDownCounter("brokerpool.pool.pending_requests", "{request}", "Callers that wait for a session or a connection.")(
		func(s *stats) int { return s.Waiting })
	o.upDownCounter("brokerpool.pool.consumer_connection.count", "{connection}", "Connections that receive, outside MaxConnections.")(
		func(s *stats) int { return s.ConsumerConnections })
	o.upDownCounter("brokerpool.pool.blocked_connection.count", "{connection}", "Connections on which the broker is blocking all publishers.")(
		func(s *stats) int { return s.BlockedConnections })
	o.upDownCounter("brokerpool.pool.stalled_destination.count", "{destination}", "Destinations for which the broker has confirmed nothing in a second.")(
		func(s *stats) int { return s.StalledDestinations })
	o.counter("brokerpool.pool.timeouts", "{timeout}", "Calls that returned ErrExhausted.")(
		func(s *stats) int64 { return s.Exhausted })
	o.counter("brokerpool.pool.dial.failures", "{failure}", "Failed attempts to connect.")(
		func(s *stats) int64 { return s.DialFailures })
	o.counter("brokerpool.pool.best_effort.failures", "{failure}", "Failed BestEffort sends; one may stand for many messages.")(
		func(s *stats) int64 { return s.BestEffortFailures })
	return o.register(f.Stats)
}

// ObserveTemplate reports t's sends and replies.
func ObserveTemplate(t *producer.Template, cfg Config) (metric.Registration, error) {
	if t == nil {
		return nil, errNil("template")
	}
	type stats = producer.Stats
	o := newObserver[stats](cfg, templateName)

	sends := o.counter("brokerpool.template.sends", "{message}", "Sends that ended, well or with an error.")
	sends(func(s *stats) int64 { return s.Sent })
	sends(func(s *stats) int64 { return s.NotSent }, notSent)
	sends(func(s *stats) int64 { return s.Rejected }, rejected)
	sends(func(s *stats) int64 { return s.OutcomeUnknown }, outcomeUnknown)

	o.counter("brokerpool.template.repeats", "{message}", "Sends that started over on another connection.")(
		func(s *stats) int64 { return s.Repeats })

	replies := o.counter("brokerpool.template.replies", "{message}", "Replies to requests.")
	replies(func(s *stats) int64 { return s.Replies })
	replies(func(s *stats) int64 { return s.LateReplies }, errorType.String("late"))
	return o.register(t.Stats)
}

// ObserveListener reports l's subscription, workers and deliveries.
func ObserveListener(l *consumer.Listener, cfg Config) (metric.Registration, error) {
	if l == nil {
		return nil, errNil("listener")
	}
	type stats = consumer.Stats
	o := newObserver[stats](cfg, listenerName, destinationName.String(l.Destination()))

	o.upDownCounter("brokerpool.listener.subscription.count", "{subscription}", "1 while the subscription is live.")(
		func(s *stats) int { return oneIf(s.Subscribed) })
	o.upDownCounter("brokerpool.listener.paused.count", "{listener}", "1 while the listener is paused.")(
		func(s *stats) int { return oneIf(s.Paused) })
	o.upDownCounter("brokerpool.listener.waiting_message.count", "{message}", "Messages that wait for their key, a retry or a batch.")(
		func(s *stats) int { return s.Waiting })

	workers := o.upDownCounter("brokerpool.listener.worker.count", "{worker}", "Workers, by whether they are within the handler.")
	workers(func(s *stats) int { return s.Busy }, workerState.String("busy"))
	workers(func(s *stats) int { return max(s.Workers-s.Busy, 0) }, workerState.String("idle"))

	o.counter("brokerpool.listener.deliveries", "{message}", "Deliveries, redeliveries included.")(
		func(s *stats) int64 { return s.Received })

	outcomes := o.counter("brokerpool.listener.outcomes", "{message}", "What became of the deliveries.")
	outcomes(func(s *stats) int64 { return s.Handled }, deliveryOutcome.String("handled"))
	outcomes(func(s *stats) int64 { return s.Failures }, deliveryOutcome.String("failed"))
	outcomes(func(s *stats) int64 { return s.DeadLettered }, deliveryOutcome.String("dead_lettered"))
	outcomes(func(s *stats) int64 { return s.Unacknowledged }, deliveryOutcome.String("unacknowledged"))
	outcomes(func(s *stats) int64 { return s.TooLarge }, deliveryOutcome.String("too_large"))

	o.counter("brokerpool.listener.resubscriptions", "{subscription}", "Recoveries from a lost subscription.")(
		func(s *stats) int64 { return s.Resubscriptions })
	return o.register(l.Stats)
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
