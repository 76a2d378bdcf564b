// Package tune finds the smallest pool that serves a workload on a broker as
// fast as any other.
//
// It chooses the connections first, then the sessions, then the cache level. Each
// of these stages compares candidates over several rounds, in a shuffled order so
// that a drift in the broker's speed affects them alike. Its pick is the smallest
// that ties with the fastest. The fastest of one stage runs in the next as well, so
// small losses cannot add up. A last stage checks the pick with new measurements.
package tune

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// A Workload is how a program sends: each sender as fast as it can.
type Workload struct {
	Senders   int
	Size      int // of a body, in bytes
	Guarantee pool.Guarantee
	// Destinations is the number of queues. Each sender keeps to one.
	Destinations int
	// PerSession is how many messages a sender sends before it returns its session.
	PerSession int
	// Template has the senders share a producer.Template in place of loans.
	Template bool
}

// Options describe a search. Errors call the fields by the names of their flags.
type Options struct {
	Workload
	// P99, if positive, rules out the configurations whose p99 is above it.
	P99    time.Duration
	Budget time.Duration
	// Given bounds the search with its limits on connections and sessions, and
	// with its cache level. Its other settings are copied into the result.
	Given    pool.Config
	Progress *report.Progress
}

const (
	maxSenders      = 10_000
	maxDestinations = 64
	maxSize         = 8 << 20
	maxInFlight     = 256 << 20 // bytes, with one message from each sender
	maxBudget       = 24 * time.Hour
)

func (o Options) validate() error {
	switch {
	case o.Senders < 1 || o.Senders > maxSenders:
		return fmt.Errorf("--senders must be from 1 to %d", maxSenders)
	case o.Size < 0 || o.Size > maxSize:
		return fmt.Errorf("--size must be from 0 to %d MiB", maxSize>>20)
	case int64(o.Size)*int64(o.Senders) > maxInFlight:
		return fmt.Errorf("--size times --senders must be at most %d MiB", maxInFlight>>20)
	case o.Destinations < 1 || o.Destinations > min(o.Senders, maxDestinations):
		return fmt.Errorf("--destinations must be from 1 to %d, and at most --senders", maxDestinations)
	case o.PerSession < 1:
		return errors.New("--messages-per-session must be at least 1")
	case o.P99 < 0:
		return errors.New("--p99 must not be negative")
	case o.Budget < time.Second || o.Budget > maxBudget:
		return fmt.Errorf("--budget must be from 1s to %v", maxBudget)
	}
	return engine.Config(o.Given).Validate()
}

// A Result is a recommendation and the evidence for it.
type Result struct {
	Config pool.Config
	// OverLimit says that no configuration met the p99 limit. Config then came
	// closest.
	OverLimit bool
	Report    report.Report
}

// Run searches on the broker within the budget. It cleans up after itself, even
// if ctx ends. If only that fails, it returns the result with the error.
func Run(ctx context.Context, where target.Options, o Options) (res *Result, err error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	start := time.Now()
	where.Embedded.Discard = true
	t, err := target.Open(ctx, where)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.Close(ctx)) }()
	defer o.Progress.Clear()

	b := broker{connector: t.Connector, queue: t.Queue}
	if t.Embedded == nil {
		b.drain = t.Drain
	}
	if res, err = o.searchOn(ctx, b, start); err != nil {
		return nil, err
	}
	res.Report.Settings = append(t.Settings(), res.Report.Settings...)
	if t.Embedded != nil {
		res.Report.Notes = append(res.Report.Notes, "The embedded test broker stores nothing and shares this machine. Use --url for an answer that holds on yours.")
	}
	return res, nil
}

// searchOn spends what is left of a budget that began at start.
func (o Options) searchOn(ctx context.Context, b broker, start time.Time) (*Result, error) {
	s := &search{Options: o, start: start, measure: newRunner(b, o).measure, shuffle: rand.Shuffle}
	out, err := s.run(ctx)
	if err != nil {
		return nil, err
	}
	return &Result{Config: out.pick.config(o.Given), OverLimit: out.overLimit, Report: out.report()}, nil
}

// File returns Config as a settings file, below the conditions of the run.
func (r *Result) File() string {
	text := "# Written by brokerpool tune\n"
	for _, s := range r.Report.Settings {
		text += fmt.Sprintf("#   %s: %s\n", s.Key, report.Printable(s.Value))
	}
	return text + r.Config.String()
}
