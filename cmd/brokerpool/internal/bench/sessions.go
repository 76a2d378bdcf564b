package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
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
	// A cell has this many turns in a round, each next to those of its row. The machine's
	// speed changes within a second, and the fit would take that for an effect of N.
	// A real broker, or added latency, needs longer turns, and gets one.
	shortTurns = 8
	// A session that takes this many times its cell's time is ended early.
	sessionOverrun = 10
)

// A sessionCell is one variant at one length of session, over all rounds.
type sessionCell struct {
	variant
	every int64

	sessionSample // the sum of rounds
	rounds        [sessionRounds]sessionSample
}

func (c *sessionCell) whole() bool { return c.Sent == c.sessions*c.every }

func (c *sessionCell) add(round int, s sessionSample) {
	c.merge(s)
	c.rounds[round].merge(s)
}

// longestGap returns how far apart the cell's short turns may be: two turns, or a round
// if its sessions are so long that the run would then take much longer.
func (c *sessionCell) longestGap(cellTime time.Duration) int {
	if c.Elapsed > time.Duration(c.sessions)*cellTime/2 {
		return shortTurns
	}
	return 2
}

// spread returns the rates of the slowest and the fastest of the rounds that the cell took part in.
func (c *sessionCell) spread() (slowest, fastest float64) {
	for _, round := range c.rounds {
		if rate := round.Rate(); round.Sent > 0 {
			slowest, fastest = min(cmp.Or(slowest, rate), rate), max(fastest, rate)
		}
	}
	return slowest, fastest
}

// A sessionSample is what one or more turns of a cell measured.
type sessionSample struct {
	sample
	sessions int64
}

func (s *sessionSample) merge(other sessionSample) {
	s.Sent += other.Sent
	s.received += other.received
	s.Elapsed += other.Elapsed
	s.sessions += other.sessions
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
	perRound := 1
	if r.embedded() && r.Target.Latency == 0 {
		perRound = shortTurns
	}
	turns := sessionRounds * perRound
	r.Progress.Start(1 + turns*len(grid)*len(sessionLengths))

	// A turn ends with a round trip or two, which must stay a small part of it.
	share := r.cellTime / time.Duration(turns)
	turnTime := min(max(share, 30*r.Target.Latency, time.Millisecond), r.cellTime)
	pace := cell(ctx, r, "warming up", func(ctx context.Context) (float64, error) { return r.warmUp(ctx, turnTime) })
	for turn := range turns {
		round := turn / perRound
		for _, c := range slices.Concat(grid...) {
			label := fmt.Sprintf("%s, N=%d", c.level, c.every)
			// A cell whose sessions outlast a turn skips turns until it is due again. Where
			// turns are short, it also has some regardless, so that no rate rests on a few moments.
			due := c.Elapsed <= time.Duration(turn+1)*share || perRound > 1 && turn%c.longestGap(r.cellTime) == 0
			if !due {
				r.Progress.Step(r.name + ": " + label)
				continue
			}
			c.add(round, cell(ctx, r, label, func(ctx context.Context) (sessionSample, error) {
				return r.publish(ctx, c.variant, c.every, turnTime, pace)
			}))
		}
	}
	return sessionsReport(r, grid)
}

// warmUp returns how many messages a second a real broker can read. A sender's
// clock alone would not bound a turn there, because the sockets' buffers take in
// at once what may be many seconds of the broker's work.
func (r *run) warmUp(ctx context.Context, turnTime time.Duration) (pace float64, err error) {
	fastest := variant{open: func() (publisher, error) { return newPooled(r, cachelevel.Producer, r.broker.Topic("sessions")) }}
	for guess := 1000 / turnTime.Seconds(); ; guess *= 4 {
		turn, err := r.publish(ctx, fastest, 100, turnTime, guess)
		switch {
		case err != nil, ctx.Err() != nil:
			return 0, cmp.Or(err, ctx.Err())
		case turn.Elapsed < turnTime && guess < 1e9:
		case r.embedded():
			return math.Inf(1), nil
		default:
			return 1.5 * turn.Rate(), nil // it may yet get faster
		}
	}
}

// publish runs whole sessions until d is up, or until it has sent what the broker reads in d.
// pace is the broker's messages a second.
func (r *run) publish(ctx context.Context, c variant, every int64, d time.Duration, pace float64) (turn sessionSample, err error) {
	overrun := sessionOverrun * r.cellTime
	length := int64(min(float64(every), max(1, pace*overrun.Seconds())))
	p, err := c.open()
	if err != nil {
		return turn, err
	}
	defer func() {
		if err != nil {
			_ = p.close(ctx)
		}
	}()
	// An empty session opens whatever the variant keeps, before the clock starts.
	if err := p.begin(ctx); err != nil {
		return turn, err
	}
	if err := p.end(ctx); err != nil {
		return turn, err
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
			turn.Sent++
		}
		if err != nil {
			return err
		}
		return p.end(ctx)
	})
	turn.sessions, turn.Elapsed = result.Sent, result.Elapsed
	if err == nil && r.embedded() {
		turn.received = r.brokerStats().Received - before
		err = checkCounts(turn.Sent, turn.received)
	}
	return turn, err
}
