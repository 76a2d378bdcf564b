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
	"github.com/brokerpool/brokerpool/internal/load"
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

// A sessionCell is one variant at one length of session, over all rounds.
type sessionCell struct {
	variant
	every int64

	sessionRound             // their sum
	slowest, fastest float64 // of the rounds' rates
}

func (c *sessionCell) whole() bool { return c.Sent == c.sessions*c.every }

func (c *sessionCell) add(round sessionRound) {
	c.Sent += round.Sent
	c.received += round.received
	c.Elapsed += round.Elapsed
	c.sessions += round.sessions
	c.slowest, c.fastest = min(cmp.Or(c.slowest, round.Rate()), round.Rate()), max(c.fastest, round.Rate())
}

// A sessionRound is what one round of a cell measured.
type sessionRound struct {
	sample
	sessions int64
}

func sessions(ctx context.Context, r *run) report.Report {
	var grid [][]*sessionCell // by variant, then by length
	for _, c := range variants(r) {
		var row []*sessionCell
		for _, every := range sessionLengths {
			row = append(row, &sessionCell{variant: c, every: every})
		}
		grid = append(grid, row)
	}
	r.Progress.Start(1 + sessionRounds*len(grid)*len(sessionLengths))

	// A round ends with a round trip or two, which must stay a small part of it.
	roundTime := min(max(r.cellTime/sessionRounds, 30*r.Target.Latency), r.cellTime)
	pace := cell(ctx, r, "warming up", func(ctx context.Context) (float64, error) { return r.warmUp(ctx, roundTime) })
	for round := range sessionRounds {
		for i := range sessionLengths {
			for _, row := range grid {
				c := row[i]
				label := fmt.Sprintf("%s, N=%d", c.level, c.every)
				if round > 0 && c.Elapsed >= r.cellTime {
					r.Progress.Step(r.name + ": " + label)
					continue
				}
				c.add(cell(ctx, r, label, func(ctx context.Context) (sessionRound, error) {
					return r.publish(ctx, c.variant, c.every, roundTime, pace)
				}))
			}
		}
	}
	return sessionsReport(r, grid)
}

// warmUp returns how many messages a second a real broker can read. A sender's
// clock alone would not bound a round there, because the sockets' buffers take in
// at once what may be many seconds of the broker's work.
func (r *run) warmUp(ctx context.Context, roundTime time.Duration) (pace float64, err error) {
	fastest := variant{open: func() (publisher, error) { return newPooled(r, cachelevel.Producer, r.broker.Topic("sessions")) }}
	for guess := 1000 / roundTime.Seconds(); ; guess *= 4 {
		round, err := r.publish(ctx, fastest, 100, roundTime, guess)
		switch {
		case err != nil, ctx.Err() != nil:
			return 0, cmp.Or(err, ctx.Err())
		case round.Elapsed < roundTime && guess < 1e9:
		case r.embedded():
			return math.Inf(1), nil
		default:
			return 1.5 * round.Rate(), nil // it may yet get faster
		}
	}
}

// publish runs whole sessions until d is up, or until it has sent what the broker reads in d.
// pace is the broker's messages a second.
func (r *run) publish(ctx context.Context, c variant, every int64, d time.Duration, pace float64) (round sessionRound, err error) {
	overrun := sessionOverrun * r.cellTime
	length := int64(min(float64(every), max(1, pace*overrun.Seconds())))
	p, err := c.open()
	if err != nil {
		return round, err
	}
	defer func() {
		if err != nil {
			_ = p.close(ctx)
		}
	}()
	// An empty session opens whatever the variant keeps, before the clock starts.
	if err := p.begin(ctx); err != nil {
		return round, err
	}
	if err := p.end(ctx); err != nil {
		return round, err
	}
	before := r.brokerStats().Received

	var overdue atomic.Bool // which costs the fastest rows less than reading the clock would
	defer time.AfterFunc(overrun, func() { overdue.Store(true) }).Stop()
	defer context.AfterFunc(ctx, func() { overdue.Store(true) })()

	// To the load, each session is one message.
	work := load.Load{Senders: 1, Duration: d, Flush: p.close}
	if !math.IsInf(pace, 1) {
		work.Limit = max(1, int64(math.Ceil(pace*d.Seconds()/float64(length))))
	}
	result, err := work.Run(ctx, func(context.Context, int) error {
		err := p.begin(ctx) // not the load's context, which would close a held connection before Flush
		for i := int64(0); err == nil && i < length && (i == 0 || !overdue.Load()); i++ {
			err = p.send(ctx, sessionBody)
			round.Sent++
		}
		if err != nil {
			return err
		}
		return p.end(ctx)
	})
	round.sessions, round.Elapsed = result.Sent, result.Elapsed
	if err == nil && r.embedded() {
		round.received = r.brokerStats().Received - before
		err = checkCounts(round.Sent, round.received)
	}
	return round, err
}
