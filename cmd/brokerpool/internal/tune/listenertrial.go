package tune

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	// listenerTrials is the budget as a multiple of the longest that a trial measures for.
	// Filling the queue, warming up and emptying it take about as long again.
	listenerTrials = 200
	// firstRate is what a trial provides for while no rate is known.
	firstRate = 5000
	// fillChunk is how many messages are sent at once.
	fillChunk = 1000
)

// A listenerRunner runs trials of listeners, one at a time. A trial fills the queue, runs a new
// listener on it and empties it. No message serves two trials, since a
// listener takes those that keep coming back one at a time.
type listenerRunner struct {
	ListenerOptions
	broker  broker
	message pool.Message

	setUp time.Duration                // from the start to the first message, in the latest trial at level consumer
	rates map[listenerSize]float64     // the latest of each candidate
	peaks map[cachelevel.Level]float64 // the highest at each level
}

func newListenerRunner(b broker, o ListenerOptions) *listenerRunner {
	r := &listenerRunner{
		ListenerOptions: o, broker: b, message: pool.Message{Body: o.body(), Guarantee: o.Guarantee},
		rates: make(map[listenerSize]float64), peaks: make(map[cachelevel.Level]float64),
	}
	if o.Guarantee == pool.BestEffort {
		r.message.Guarantee = pool.Confirmed // stored alike, and known to have arrived
	}
	return r
}

// measure repeats a trial whose backlog proves too small.
func (r *listenerRunner) measure(ctx context.Context, c listenerSize) (sample, error) {
	most := r.maxBacklog(r.MaxWorkers)
	if c.level == cachelevel.None {
		most = min(most, maxDials)
	}
	for {
		// A period spans several round trips, or it could be served from the prefetch alone. The
		// backlog should run out just before it ends, since handing messages back takes time.
		period := max(r.trialTime(listenerTrials), 3*r.callTime(c.batch)/2, 4*r.setUp)
		expected := min(cmp.Or(r.rates[c], r.peaks[c.level], firstRate), r.ceiling(c))
		backlog := min(most, 4*c.inHand()+int(expected*period.Seconds()))
		rate, err := r.trial(ctx, c, backlog, period)
		if err != nil {
			return sample{}, err
		}
		r.rates[c], r.peaks[c.level] = rate, max(r.peaks[c.level], rate)
		if backlog == most || rate <= 2*expected {
			return sample{rate: rate}, nil
		}
	}
}

func (r *listenerRunner) trial(ctx context.Context, c listenerSize, backlog int, period time.Duration) (rate float64, err error) {
	// An interrupted trial still finishes its sends, or they could reach the
	// queue after the clean-up.
	finishing, cancel := target.WithGrace(ctx, maxOutage)
	defer cancel()
	f, err := pool.New(r.broker.connector, pool.Config{AcquireTimeout: maxOutage})
	if err != nil {
		return 0, err
	}
	if err = r.fill(ctx, finishing, f, backlog); err == nil {
		rate, err = r.listen(ctx, f, c, &meter{size: c, backlog: backlog, period: period})
	}
	if err = cmp.Or(err, f.Close(finishing)); ctx.Err() != nil {
		return 0, ctx.Err() // the clean-up empties the queue
	}
	return rate, cmp.Or(err, r.broker.empty(ctx, r.broker.queues[0]))
}

func (r *listenerRunner) fill(ctx, finishing context.Context, f *pool.Factory, n int) error {
	t, err := producer.New(f, producer.Config{})
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(slices.Repeat([]pool.Message{r.message}, n), fillChunk) {
		if err := cmp.Or(t.SendBatch(finishing, r.broker.queues[0], chunk), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// listen runs a listener until m has its rate.
func (r *listenerRunner) listen(ctx context.Context, f *pool.Factory, c listenerSize, m *meter) (float64, error) {
	running, stop := context.WithTimeout(ctx, maxOutage+4*m.period)
	defer stop()
	var pace pacer
	handle := func(n int) {
		if pace.wait(running, r.callTime(n)); running.Err() == nil && m.handled(n) {
			stop()
		}
	}

	var l *consumer.Listener
	var err error
	cfg := c.config(r.broker.queues[0])
	cfg.MaxDeliveries = -1 // a dead letter would make a queue that nobody cleans up
	if c.batch > 1 {
		l, err = consumer.NewBatch(f, cfg, c.batchConfig(), func(_ context.Context, batch []*consumer.Delivery) error {
			handle(len(batch))
			return nil
		})
	} else {
		l, err = consumer.New(f, cfg, func(context.Context, *consumer.Delivery) error {
			handle(1)
			return nil
		})
	}
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if err := cmp.Or(l.Run(running), ctx.Err()); err != nil {
		return 0, err
	}
	if m.rate == 0 {
		return 0, fmt.Errorf("the broker stopped delivering after %d of %d messages", m.count, m.backlog)
	}
	if c.level != cachelevel.Consumer {
		return m.rate, nil
	}
	if c.batch == 1 {
		r.setUp = m.first.Sub(began) - r.HandlerTime
	}
	return m.acknowledgedRate(r.setUp), nil
}
