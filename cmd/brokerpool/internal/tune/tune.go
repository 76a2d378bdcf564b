// Package tune finds the settings that serve a workload on a broker as fast as any
// others: a pool's for senders, or a listener's for a handler.
//
// A search chooses one setting after another. Each of these stages compares candidates
// over several rounds, in a shuffled order so that a drift in the broker's speed affects
// them alike. Its pick is the smallest that ties with the fastest. The fastest of one stage
// runs in the next as well, so small losses cannot add up. A last stage checks the pick
// against the defaults with new measurements, and the defaults win a tie.
package tune

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

// Common is what searches for senders and for a listener both need. Errors call the
// fields of all options by the names of their flags.
type Common struct {
	Size      int // of a body, in bytes
	Guarantee pool.Guarantee
	QueueType target.QueueType
	Budget    time.Duration
	Progress  *report.Progress
}

// A Workload is how a program sends: each sender as fast as it can.
type Workload struct {
	Senders int
	// Destinations is the number of queues.
	Destinations int
	// PerSession is how many messages a sender sends before it returns its session.
	PerSession int
}

// Options describe a search for a pool.
type Options struct {
	Common
	Workload
	Usage Usage
	// P99, if positive, rules out the configurations whose p99 is above it.
	P99 time.Duration
	// Given bounds the search with its limits on connections and sessions, and
	// with its cache level. Its other settings are copied into the result.
	Given pool.Config
}

const (
	maxSenders      = 10_000
	maxDestinations = 64
	maxSize         = 8 << 20
	maxInFlight     = 256 << 20 // bytes, with one message from each sender
	maxBudget       = 24 * time.Hour
)

func (c Common) validate() error {
	switch {
	case c.Size < 0 || c.Size > maxSize:
		return fmt.Errorf("--size must be from 0 to %d MiB", maxSize>>20)
	case c.Budget < time.Second || c.Budget > maxBudget:
		return fmt.Errorf("--budget must be from 1s to %v", maxBudget)
	}
	return nil
}

func (o Options) validate() error {
	if err := o.Common.validate(); err != nil {
		return err
	}
	switch {
	case o.Senders < 1 || o.Senders > maxSenders:
		return fmt.Errorf("--senders must be from 1 to %d", maxSenders)
	case int64(o.Size)*int64(o.Senders) > maxInFlight:
		return fmt.Errorf("--size times --senders must be at most %d MiB", maxInFlight>>20)
	case o.Destinations < 1 || o.Destinations > maxDestinations:
		return fmt.Errorf("--destinations must be from 1 to %d", maxDestinations)
	case o.PerSession < 1:
		return errors.New("--messages-per-session must be at least 1")
	case o.P99 < 0:
		return errors.New("--p99 must not be negative")
	}
	return engine.Config(o.Given).Validate()
}

// A Result is a recommendation and the evidence for it.
type Result struct {
	// Config is zero for a listener, whose settings are in the Report.
	Config pool.Config
	// OverLimit says that no configuration met the p99 limit. Config then came
	// closest.
	OverLimit bool
	Report    report.Report
}

// Run searches for a pool within the budget. It cleans up after itself, even
// if ctx ends. If only that fails, it returns the result with the error.
func Run(ctx context.Context, where target.Options, o Options) (*Result, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	where.Embedded.Discard = true
	return o.onTarget(ctx, where, o.Destinations, func(ctx context.Context, on broker, b *budget) (*Result, error) {
		out, err := o.search(ctx, b, newRunner(on, o).measure)
		if err != nil {
			return nil, err
		}
		return &Result{Config: out.recommended.config(o.Given), OverLimit: out.overLimit, Report: out.report()}, nil
	})
}

// File returns Config as a settings file, below the conditions of the run.
func (r *Result) File() string {
	text := "# Written by brokerpool tune\n"
	for _, s := range r.Report.Settings {
		text += fmt.Sprintf("#   %s: %s\n", s.Key, report.Printable(s.Value))
	}
	return text + r.Config.String()
}
