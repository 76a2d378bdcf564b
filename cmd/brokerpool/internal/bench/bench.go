// Package bench holds the scenarios of "brokerpool bench". Each measures cells,
// which are one workload under one set of conditions, and reports a row for each.
// A scenario fails if it cannot account for every message.
//
// The keys of the rows are part of the command's JSON and CSV, and never change.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/pool"
)

// All names every scenario together.
const All = "all"

// The bounds on Options.
const (
	maxDuration = 10 * time.Minute
	maxMessages = 10_000_000
)

// Options adjust a run. Errors call the fields by the names of their flags.
type Options struct {
	Target target.Options
	// Pool is the base of every factory. A scenario overrides only what it varies.
	Pool pool.Config
	// Duration is the time for one cell. Zero leaves it to the scenario.
	Duration time.Duration
	// Messages bounds the backlog of one cell. Zero leaves it to the scenario.
	Messages int
	Progress *report.Progress
}

// A Scenario is one experiment.
type Scenario struct {
	Name, Summary string

	cellTime time.Duration
	// The report that measure returns is void if the run has failed.
	measure func(context.Context, *run) report.Report
}

// Scenarios lists them all, the default first.
func Scenarios() []Scenario {
	return []Scenario{
		{"sessions", "what a new session every N messages costs at each cache level", 300 * time.Millisecond, sessions},
		{"flow", "queue to handler to queue, for each pair of cache levels", 1500 * time.Millisecond, flow},
		{"large", "600 KB bodies, copied in bulk and by the byte", 2 * time.Second, large},
		{"durability", "what each guarantee costs on each kind of store", 500 * time.Millisecond, durability},
		{"paging", "sending while a backlog outgrows the broker's memory", 2 * time.Second, paging},
		{"concurrency", "request and reply, by senders, payload and round trip", 300 * time.Millisecond, concurrency},
	}
}

func choose(name string) ([]Scenario, error) {
	all := Scenarios()
	var names []string
	for _, s := range all {
		if s.Name == name {
			return []Scenario{s}, nil
		}
		names = append(names, s.Name)
	}
	if name != All {
		return nil, fmt.Errorf("unknown scenario %.40q; want %s or %s", name, strings.Join(names, ", "), All)
	}
	return all, nil
}

// Run measures the named scenario, or All, and cleans up on the broker even if
// ctx ends. With an error it returns the reports that were complete by then.
func Run(ctx context.Context, name string, o Options) (reports []report.Report, err error) {
	scenarios, err := choose(name)
	switch {
	case err != nil:
		return nil, err
	case o.Duration < 0 || o.Duration > maxDuration:
		return nil, fmt.Errorf("--duration must be from 0 to %v", maxDuration)
	case o.Messages < 0 || o.Messages > maxMessages:
		return nil, fmt.Errorf("--messages must be from 0 to %d", maxMessages)
	}
	t, err := target.Open(ctx, o.Target)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.Close(ctx)) }()
	defer o.Progress.Clear()

	for _, s := range scenarios {
		r := &run{Options: o, name: s.Name, broker: t, cellTime: cmp.Or(o.Duration, s.cellTime)}
		result := s.measure(ctx, r)
		if r.err != nil {
			return reports, fmt.Errorf("%s: %w", s.Name, r.err)
		}
		result.Scenario, result.Title, result.Hardware = s.Name, s.Summary, report.ThisMachine()
		result.Settings = r.settings(result.Settings)
		reports = append(reports, result)
	}
	return reports, nil
}

// settings puts the run's own around the scenario's, which take precedence.
func (r *run) settings(scenario []report.Setting) []report.Setting {
	common := slices.DeleteFunc(r.broker.Settings(), func(s report.Setting) bool {
		return slices.ContainsFunc(scenario, func(own report.Setting) bool { return own.Key == s.Key })
	})
	return slices.Concat(common, scenario, []report.Setting{
		{Key: "pool", Value: describe(r.Pool)},
		{Key: "time_per_cell", Value: r.cellTime.String()},
	})
}

func describe(cfg pool.Config) string {
	heading := pool.Config{}.String() // what every settings file starts with
	return cmp.Or(strings.Join(strings.Fields(strings.TrimPrefix(cfg.String(), heading)), " "), "the defaults")
}
