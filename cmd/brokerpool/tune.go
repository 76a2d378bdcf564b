package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/tune"
	"github.com/brokerpool/brokerpool/pool"
)

// tuneFlags are the flags of the command tune.
type tuneFlags struct {
	runFlags
	common tune.Common

	forSenders      *pflag.FlagSet
	senders         tune.Options
	template, loans bool
	out             string
	given           func() (pool.Config, error)

	forListener *pflag.FlagSet
	listen      bool
	listener    tune.ListenerOptions
}

func newTuneCommand() *cobra.Command {
	f := new(tuneFlags)
	cmd := &cobra.Command{
		Use:   "tune",
		Short: "Find what tuning gains on your broker, for senders or for a listener",
		Long: `Tune sends your workload to a broker with different numbers of connections and
sessions, and at each cache level. It checks the smallest pool that is as fast as
any against the defaults, and says what it gains, if anything. It does so for a
Template and for session loans, unless you say which your program uses.

With --listener it tunes the receiving side instead: workers, cache level, batch
size and prefetch, for a handler that takes --handler-time.

It runs at full speed, on queues of its own, and empties them, also on Ctrl-C.

Settings from --config, the environment or flags bound the search for a pool: it
tries only the cache level that is given, and stays within the limits on
connections and sessions. The other settings are copied into the result.`,
		Example: `  brokerpool tune --latency 2ms --budget 10s
  brokerpool tune --url-env BROKER_URL --senders 64 --out pool.conf
  brokerpool tune --url-env BROKER_URL --loans --size 16KiB --guarantee confirmed --p99 20ms
  brokerpool tune --url-env BROKER_URL --template --destinations 8 --queue-type quorum --html tune.html
  brokerpool tune --url-env BROKER_URL --listener --handler-time 5ms --batch-time 20ms --max-workers 16`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(cmd); err != nil {
				return err
			}
			f.common.Progress = f.progress(cmd)
			if f.listen {
				return f.tuneListener(cmd)
			}
			return f.tuneSenders(cmd)
		},
	}
	f.define(cmd.Flags())
	return cmd
}

func (f *tuneFlags) define(flags *pflag.FlagSet) {
	f.forSenders, f.forListener = pflag.NewFlagSet("senders", pflag.ContinueOnError), pflag.NewFlagSet("listener", pflag.ContinueOnError)
	flags.SortFlags, f.forSenders.SortFlags, f.forListener.SortFlags = false, false, false

	f.common.Size = 1024
	flags.Var((*sizeValue)(&f.common.Size), "size", "size of a message's body, such as 200, 4KiB or 1MB")
	flags.Var((*guaranteeValue)(&f.common.Guarantee), "guarantee", "durable, confirmed or best-effort")
	flags.Var(&f.common.QueueType, "queue-type", "on RabbitMQ, quorum or classic (default: the virtual host's)")
	flags.DurationVar(&f.common.Budget, "budget", time.Minute, "how long the search may take")
	f.register(flags)

	flags.BoolVar(&f.listen, "listener", false, "tune a consumer.Listener, and not a pool for senders")
	l := f.forListener
	l.DurationVar(&f.listener.HandlerTime, "handler-time", 0, "how long the listener's handler takes for one message, such as 5ms")
	l.DurationVar(&f.listener.BatchTime, "batch-time", 0, "how long it takes for a batch of 100 (default: 100 times --handler-time)")
	l.IntVar(&f.listener.MaxWorkers, "max-workers", 64, "most calls of that handler that may run at once")
	flags.AddFlagSet(l)

	s := f.forSenders
	s.IntVar(&f.senders.Senders, "senders", 16, "goroutines that send at once")
	s.BoolVar(&f.template, "template", false, "measure only senders that share a producer.Template")
	s.BoolVar(&f.loans, "loans", false, "measure only senders that borrow sessions")
	s.IntVar(&f.senders.PerSession, "messages-per-session", 1, "messages that a sender sends before it returns its session;\nimplies --loans")
	s.IntVar(&f.senders.Destinations, "destinations", 1, "queues that the senders are spread over")
	s.DurationVar(&f.senders.P99, "p99", 0, "rule out configurations whose 99th percentile of send latency\nis above this, such as 20ms")
	s.StringVar(&f.out, "out", "", "also write the result to a settings `FILE`")
	f.given = settingsFlags(s)
	flags.AddFlagSet(s)
}

// firstGiven returns the name of the first flag of the set that is on the command line, or "".
func firstGiven(set *pflag.FlagSet) (name string) {
	set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && name == "" {
			name = flag.Name
		}
	})
	return name
}

func (f *tuneFlags) tuneListener(cmd *cobra.Command) error {
	if name := firstGiven(f.forSenders); name != "" {
		return fmt.Errorf("--%s is for senders and their pool, so it cannot go with --listener", name)
	}
	if !f.forListener.Changed("handler-time") {
		return errors.New("--listener needs --handler-time: how long your handler takes for one message, such as 5ms or 0")
	}
	f.listener.Common = f.common
	res, err := tune.RunListener(cmd.Context(), f.target, f.listener)
	if res == nil {
		return err
	}
	return errors.Join(err, f.write(cmd, res.Report))
}

func (f *tuneFlags) tuneSenders(cmd *cobra.Command) (err error) {
	if name := firstGiven(f.forListener); name != "" {
		return fmt.Errorf("--%s needs --listener", name)
	}
	o := f.senders
	o.Common = f.common
	if o.Usage, err = f.usage(); err != nil {
		return err
	}
	if err := checkWritable("--out", f.out); err != nil {
		return err
	}
	if o.Given, err = f.given(); err != nil {
		return err
	}
	res, err := tune.Run(cmd.Context(), f.target, o)
	if res == nil {
		return err
	}
	err = errors.Join(err, f.write(cmd, res.Report))
	switch {
	case res.OverLimit:
		err = errors.Join(err, fmt.Errorf("no configuration met --p99 %v, so no settings were saved", o.P99))
	case f.out != "":
		err = errors.Join(err, os.WriteFile(f.out, []byte(res.File()), 0o666))
	}
	return err
}

// usage returns how the program sends, or zero if the flags do not say. To turn one
// usage off, as in --template=false, is to ask for the other.
func (f *tuneFlags) usage() (tune.Usage, error) {
	given := f.forSenders.Changed
	template := f.template || given("loans") && !f.loans
	loans := f.loans || given("template") && !f.template
	switch {
	case template && given("messages-per-session"):
		return "", errors.New("--messages-per-session cannot go with --template, which borrows no sessions")
	case template && loans:
		return "", errors.New("--template cannot go with --loans; leave both out to measure both")
	case template:
		return tune.Template, nil
	case loans || given("messages-per-session"):
		return tune.Loans, nil
	}
	return "", nil
}
