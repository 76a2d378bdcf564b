package tune

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// A load is the workload on one factory.
type load struct {
	Workload
	factory  *pool.Factory
	template *producer.Template // nil if the senders take loans
	queues   []string
	body     []byte

	attempted int64 // messages that may have reached the broker
}

// A burst is a spell of sending. It lasts from the senders' common start until
// the last message is done, so a slow broker's rate is not rounded to whole
// round trips.
type burst struct {
	start, end time.Time
	senders    []sender

	// over ends when time or quota is up. That ends the waits for a session,
	// and lets the sends that have begun finish.
	over     context.Context
	finish   context.CancelFunc
	deadline time.Time
	quota    int64
	claimed  atomic.Int64
}

// A sender is one goroutine's share of a burst. A message's time runs from the
// end of the one before, so it includes the wait for a session.
type sender struct {
	*burst
	queue   string
	message pool.Message

	last   time.Time
	times  []time.Duration
	unsent time.Duration // a wait for a session that the burst's end cut short
}

// run sends for d, and at least one message, but no more than quota.
func (l *load) run(ctx context.Context, guarantee pool.Guarantee, d time.Duration, quota int64) (*burst, error) {
	sending, cancel := target.Linger(ctx, outage)
	defer cancel()
	g, ctx := errgroup.WithContext(ctx)
	b := &burst{senders: make([]sender, l.Senders), quota: max(quota, 1), start: time.Now()}
	b.deadline = b.start.Add(d)
	b.over, b.finish = context.WithCancel(ctx)
	defer b.finish()
	for i := range b.senders {
		s := &b.senders[i]
		*s = sender{burst: b, queue: l.queues[i%len(l.queues)], message: pool.Message{Body: l.body, Guarantee: guarantee}, last: b.start}
		g.Go(func() (err error) {
			for err == nil && b.over.Err() == nil {
				if l.template != nil {
					err = s.sendThrough(sending, l.template)
				} else {
					err = s.sendOnLoan(sending, l.factory, l.PerSession)
				}
			}
			if err == nil {
				return ctx.Err()
			}
			return err
		})
	}
	err := g.Wait()
	l.attempted += min(b.claimed.Load(), b.quota)
	for i := range b.senders {
		if last := b.senders[i].last; last.After(b.end) {
			b.end = last
		}
	}
	return b, err
}

// claim reports whether another message may be sent.
func (b *burst) claim() bool {
	if b.over.Err() == nil && b.claimed.Add(1) <= b.quota {
		return true
	}
	b.finish()
	return false
}

func (s *sender) done() {
	now := time.Now()
	s.times, s.last = append(s.times, now.Sub(s.last)), now
	if now.After(s.deadline) {
		s.finish()
	}
}

func (s *sender) sendThrough(ctx context.Context, t *producer.Template) error {
	if !s.claim() {
		return nil
	}
	if err := t.Send(ctx, s.queue, s.message); err != nil {
		return err
	}
	s.done()
	return nil
}

// sendOnLoan sends n messages on one session. The last one's time includes
// returning it.
func (s *sender) sendOnLoan(ctx context.Context, f *pool.Factory, n int) error {
	session, err := f.Session(s.over)
	if err != nil {
		if s.over.Err() != nil {
			s.unsent = time.Since(s.last)
			return nil
		}
		return err
	}
	p, err := session.Producer(ctx, s.queue)
	for ; err == nil && s.claim(); n-- {
		if err = p.Send(ctx, s.message); err != nil {
			break
		}
		if n == 1 {
			defer s.done()
			break
		}
		s.done()
	}
	return errors.Join(err, session.Close(ctx))
}

func (b *burst) sample() sample {
	const longest = time.Hour
	h := hdrhistogram.New(1, int64(longest), 2)
	record := func(d time.Duration) { _ = h.RecordValue(int64(min(d, longest))) } // within its range
	for i := range b.senders {
		for _, d := range b.senders[i].times {
			record(d)
		}
	}
	sent, p50 := h.TotalCount(), h.ValueAtQuantile(50)
	// Senders that a small pool kept waiting to the end must show in its tail.
	for i := range b.senders {
		if d := b.senders[i].unsent; d > time.Duration(p50) {
			record(d)
		}
	}
	return sample{
		rate: float64(sent) / max(b.end.Sub(b.start), time.Microsecond).Seconds(),
		p50:  time.Duration(p50),
		p99:  time.Duration(h.ValueAtQuantile(99)),
	}
}
