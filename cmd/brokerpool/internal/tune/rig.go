package tune

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	// A real broker's queues hold no more than these, or else four messages
	// for each sender.
	backlogMessages = 20_000
	backlogBytes    = 32 << 20
	// discardedMessages bounds the timings of one trial on the embedded broker.
	discardedMessages = 2_000_000
	// maxDials keeps a trial at level none from using up the machine's ports.
	maxDials = 500
	// outage is how long a trial waits for a broker that is down.
	outage = 10 * time.Second
)

// A rig runs trials on a broker, one at a time, each on a new factory.
type rig struct {
	Workload
	target *target.Target
	given  pool.Config
	queues []string
	body   []byte
	slice  time.Duration // how long a trial sends for

	room, backlog int64   // the messages that the queues may hold, and do
	peak          float64 // the highest rate so far
}

func newRig(t *target.Target, o Options) *rig {
	r := &rig{
		Workload: o.Workload, target: t, given: o.Given, body: make([]byte, o.Size),
		slice: min(max(o.Budget/300, 20*time.Millisecond), 2*time.Second),
		room:  int64(max(min(backlogMessages, backlogBytes/max(o.Size, 1)), 4*o.Senders)),
	}
	_, _ = rand.Read(r.body) // cannot fail
	r.given.MinConnections, r.given.AcquireTimeout = 0, outage
	if t.Embedded() != nil {
		r.room = discardedMessages
	}
	for i := range o.Destinations {
		r.queues = append(r.queues, t.Queue(fmt.Sprint("tune-", i)))
	}
	return r
}

func (r *rig) measure(ctx context.Context, c candidate) (sample, error) {
	for {
		if err := r.makeRoom(ctx); err != nil {
			return sample{}, err
		}
		// The clock cannot end a BestEffort trial: the buffers on the way take in
		// an instant what the broker needs seconds for. So its quota grows with
		// the rates seen, and a trial that proves too short is repeated.
		quota := r.room
		if r.Guarantee == pool.BestEffort {
			quota = min(quota, max(int64(r.Senders), int64(1.5*r.peak*r.slice.Seconds())))
		}
		got, err := r.trial(ctx, c, quota)
		grew := got.rate > 2*r.peak
		r.peak = max(r.peak, got.rate)
		if err != nil || quota == r.room || !grew {
			return got, err
		}
	}
}

// makeRoom drains the queues once they hold enough to matter. It runs between
// trials, so that receiving takes nothing from the senders.
func (r *rig) makeRoom(ctx context.Context) error {
	if r.target.Embedded() == nil {
		if r.backlog <= r.room/8 {
			return nil
		}
		var g errgroup.Group
		for _, queue := range r.queues {
			g.Go(func() error {
				_, err := r.target.Drain(ctx, queue, nil)
				return err
			})
		}
		if err := g.Wait(); err != nil {
			return err
		}
	}
	r.backlog = 0
	return nil
}

func (r *rig) trial(ctx context.Context, c candidate, quota int64) (sample, error) {
	f, err := pool.New(r.target.Connector(), c.config(r.given))
	if err != nil {
		return sample{}, err
	}
	// An interrupted trial still finishes its sends, or they could reach the
	// queues behind the clean-up.
	finishing, cancel := target.Linger(ctx, outage)
	defer cancel()
	defer func() { _ = f.Close(finishing) }() // for a trial that has failed already
	l := &load{Workload: r.Workload, factory: f, queues: r.queues, body: r.body}
	if r.Template {
		if l.template, err = producer.New(f, producer.Config{}); err != nil {
			return sample{}, err
		}
	}
	defer func() { r.backlog += l.attempted }()

	if c.level == cachelevel.None {
		quota = min(quota, maxDials*min(int64(r.PerSession), r.room))
	} else if err := r.warmUp(ctx, l); err != nil {
		return sample{}, err
	}
	b, err := l.run(ctx, r.Guarantee, r.slice, min(quota, r.room-r.backlog-l.attempted))
	if err != nil {
		return sample{}, err
	}
	if l.template != nil {
		err = l.template.Close(finishing)
	}
	if err := errors.Join(err, f.Close(finishing), ctx.Err()); err != nil {
		return sample{}, err
	}
	if r.Guarantee == pool.BestEffort {
		b.end = time.Now() // only now has the broker read them all
	}
	return b.sample(), nil
}

// warmUp sends until the pool has stopped growing. Its messages are confirmed,
// so that none is still on its way when the clock starts.
func (r *rig) warmUp(ctx context.Context, l *load) error {
	const bursts = 3
	guarantee := r.Guarantee
	if guarantee == pool.BestEffort {
		guarantee = pool.Confirmed
	}
	var before pool.Stats
	for range bursts {
		if _, err := l.run(ctx, guarantee, r.slice/10, min(r.room/4, max(r.room/16, int64(r.Senders)))); err != nil {
			return err
		}
		now := l.factory.Stats()
		if now.Connections.Open == before.Connections.Open && now.Sessions.Open == before.Sessions.Open {
			break
		}
		before = now
	}
	return nil
}
