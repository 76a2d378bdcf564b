package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

var (
	sessionLengths = []int64{1, 10, 100, 1000, 10_000, 100_000}
	sessionBody    = []byte("0123456789")
)

const (
	// A cell's time is split into rounds, so that a slow spell of the machine
	// does not fall on one row alone.
	sessionRounds = 3
	// A session that takes this many times its cell's time is ended early.
	sessionOverrun = 10
)

// A sessionCell is one contender at one length of session, over all rounds.
type sessionCell struct {
	contender
	every int64

	sample
	sessions         int64
	slowest, fastest float64 // of the rounds' rates
}

func (c *sessionCell) whole() bool { return c.sent == c.sessions*c.every }

func (c *sessionCell) add(round sessionRound) {
	c.sent += round.sent
	c.received += round.received
	c.elapsed += round.elapsed
	c.sessions += round.sessions
	c.slowest, c.fastest = min(cmp.Or(c.slowest, round.rate()), round.rate()), max(c.fastest, round.rate())
}

type sessionRound struct {
	sample
	sessions int64
}

func sessions(ctx context.Context, r *run) (report.Report, error) {
	var grid [][]*sessionCell // by contender, then by length
	for _, c := range contenders(r) {
		var row []*sessionCell
		for _, every := range sessionLengths {
			row = append(row, &sessionCell{contender: c, every: every})
		}
		grid = append(grid, row)
	}
	r.Progress.Start(1 + sessionRounds*len(grid)*len(sessionLengths))

	// A round ends with a round trip or two, which must stay a small part of it.
	roundTime := min(max(r.cellTime/sessionRounds, 30*r.Target.Latency), r.cellTime)
	pace, err := cell(ctx, r, "warming up", func(ctx context.Context) (float64, error) { return r.warmUp(ctx, roundTime) })
	if err != nil {
		return report.Report{}, err
	}
	for round := range sessionRounds {
		for i := range sessionLengths {
			for _, row := range grid {
				c := row[i]
				label := fmt.Sprintf("%s, N=%d", c.level, c.every)
				if round > 0 && c.elapsed >= r.cellTime {
					r.Progress.Step(r.name + ": " + label)
					continue
				}
				result, err := cell(ctx, r, label, func(ctx context.Context) (sessionRound, error) {
					return r.publish(ctx, c.contender, c.every, roundTime, pace)
				})
				if err != nil {
					return report.Report{}, err
				}
				c.add(result)
			}
		}
	}
	return sessionsReport(r, grid), nil
}

// warmUp returns how many messages a second a real broker can read. A sender's
// clock alone would not bound a round there, because the sockets' buffers take in
// at once what may be many seconds of the broker's work.
func (r *run) warmUp(ctx context.Context, roundTime time.Duration) (pace float64, err error) {
	fastest := contender{open: func() (publisher, error) { return newPooled(r, cachelevel.Producer, r.broker.Topic("sessions")) }}
	for guess := 1000 / roundTime.Seconds(); ; guess *= 4 {
		round, err := r.publish(ctx, fastest, 100, roundTime, guess)
		switch {
		case err != nil, ctx.Err() != nil:
			return 0, cmp.Or(err, ctx.Err())
		case round.elapsed < roundTime && guess < 1e9:
		case r.embedded():
			return math.Inf(1), nil
		default:
			return 1.5 * round.rate(), nil // it may yet get faster
		}
	}
}

// publish runs whole sessions until d is up, or the broker has work for d at its pace.
func (r *run) publish(ctx context.Context, c contender, every int64, d time.Duration, pace float64) (round sessionRound, err error) {
	overrun := sessionOverrun * r.cellTime
	enough := pace * d.Seconds()
	length := int64(min(float64(every), max(1, pace*overrun.Seconds())))
	p, err := c.open()
	if err != nil {
		return round, err
	}
	// An empty session opens, off the clock, whatever the contender keeps.
	if err = p.begin(ctx); err == nil {
		err = p.end(ctx)
	}
	before := r.brokerCount()

	// Flags cost the fastest rows less than reading the clock would.
	var due, overdue atomic.Bool
	defer time.AfterFunc(d, func() { due.Store(true) }).Stop()
	defer time.AfterFunc(overrun, func() { overdue.Store(true) }).Stop()
	defer context.AfterFunc(ctx, func() { due.Store(true); overdue.Store(true) })()

	start := time.Now()
	for more := err == nil; more; more = err == nil && !due.Load() && float64(round.sent) < enough {
		err = p.begin(ctx)
		for i := int64(0); err == nil && i < length && (i == 0 || !overdue.Load()); i++ {
			err = p.send(ctx, sessionBody)
			round.sent++
		}
		if err == nil {
			err = p.end(ctx)
		}
		round.sessions++
	}
	err = cmp.Or(err, p.close(ctx))
	round.elapsed = time.Since(start)

	if err == nil && r.embedded() {
		round.received = r.brokerCount() - before
		err = agree(round.sent, round.received)
	}
	return round, err
}

// brokerCount returns how many messages the embedded broker has accepted.
func (r *run) brokerCount() int64 {
	if !r.embedded() {
		return 0
	}
	return r.broker.Embedded().Stats().Received
}
