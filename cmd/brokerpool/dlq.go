package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/dlq"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
)

func newDLQCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List or replay the messages of a dead-letter queue",
		Example: `  brokerpool dlq list orders.DLQ --url-env BROKER_URL
  brokerpool dlq replay orders.DLQ --url-env BROKER_URL --reason timeout`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }, // without it, cobra would not check Args
	}
	cmd.AddCommand(newListCommand(), newReplayCommand())
	return cmd
}

func newListCommand() *cobra.Command {
	var f dlqFlags
	cmd := &cobra.Command{
		Use:   "list QUEUE",
		Short: "Show why, where and when each message failed, and remove none",
		Long: `List shows each dead letter's reason, origin, attempts and time of failure, and
the start of its body. The messages stay in the queue.

Where reading counts against a delivery limit, it says so first. In a RabbitMQ
quorum queue, a message past half of that limit is replaced by a copy, so that
listing never drops it.`,
		Example: `  brokerpool dlq list orders.DLQ --url-env BROKER_URL
  brokerpool dlq list orders.DLQ --url-env BROKER_URL --since 2h --format json`,
		Args: oneQueue,
	}
	f.register(cmd.Flags(), "list")
	cmd.RunE = f.withQueue(func(cmd *cobra.Command, q *dlq.Queue) error {
		table, err := q.List(cmd.Context())
		switch {
		case len(table.Rows) > 0, err == nil && f.format != report.FormatTable:
			return errors.Join(err, f.format.WriteTable(cmd.OutOrStdout(), table))
		case err == nil && q.Filter != dlq.Filter{}:
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "No messages match the filter.")
		case err == nil:
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "No messages.")
		}
		return err
	})
	return cmd
}

func newReplayCommand() *cobra.Command {
	var (
		f dlqFlags
		o dlq.ReplayOptions
	)
	cmd := &cobra.Command{
		Use:   "replay QUEUE",
		Short: "Send each message back to where it failed",
		Long: `Replay sends each dead letter to its origin, and removes it once the broker has
confirmed that. It sends only the messages that were there when it began, and
loses none on Ctrl-C or a lost connection.

A message that cannot be replayed safely stays in the queue. The output says why,
and the exit code is 1.`,
		Example: `  brokerpool dlq replay orders.DLQ --url-env BROKER_URL --dry-run
  brokerpool dlq replay orders.DLQ --url-env BROKER_URL --reason timeout --limit 100
  brokerpool dlq replay prices.DLQ --url-env BROKER_URL --to prices.retry`,
		Args: oneQueue,
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.DryRun, "dry-run", false, "say what would be replayed, and replay nothing")
	flags.StringVar(&o.To, "to", "", "send to this `QUEUE` instead of each message's origin")
	flags.BoolVar(&o.Topics, "topics", false, "also replay to topics and exchanges: every subscriber gets the message\nagain, and except on RabbitMQ it is lost if there is none")
	f.register(flags, "replay")
	cmd.RunE = f.withQueue(func(cmd *cobra.Command, q *dlq.Queue) error {
		result, err := q.Replay(cmd.Context(), o)
		table, out := result.Table(), cmd.OutOrStdout()
		if len(table.Rows) > 0 || f.format != report.FormatTable {
			err = errors.Join(err, f.format.WriteTable(out, table))
		}
		if f.format == report.FormatTable {
			fmt.Fprintln(out, result)
		}
		return err
	})
	return cmd
}

func oneQueue(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one dead-letter queue, such as orders.DLQ; see %s --help", cmd.CommandPath())
	}
	return nil
}

// dlqFlags are those that list and replay share.
type dlqFlags struct {
	brokerFlags
	options dlq.Options
	format  report.Format
}

func (f *dlqFlags) register(flags *pflag.FlagSet, verb string) {
	o := &f.options
	f.format, flags.SortFlags = report.FormatTable, false
	flags.StringVar(&o.Filter.Text, "filter", "", "only messages with `TEXT` in their reason, origin or body; letter case counts")
	flags.StringVar(&o.Filter.Reason, "reason", "", "only messages with `TEXT` in their reason")
	flags.StringVar(&o.Filter.Origin, "origin", "", "only messages from this `DESTINATION`")
	flags.Var((*timeValue)(&o.Filter.Since), "since", "only messages that failed at or after this time: 2h for two hours ago,\n2030-01-31 for its start in UTC, or 2030-01-31T09:00:00+01:00")
	flags.Var((*timeValue)(&o.Filter.Until), "until", "only messages that failed before this time")
	flags.IntVar(&o.Limit, "limit", 0, verb+" at most `N` messages (default: all)")
	flags.Var(&f.format, "format", "output as table, json or csv")
	f.brokerFlags.register(flags, "this or --url-env is required")
	flags.IntVar(&o.DeliveryLimit, "delivery-limit", 0, "the delivery limit `N` that a RabbitMQ policy gives the queue")
	flags.DurationVar(&o.Wait, "wait", dlq.DefaultWait, "how long the queue must be silent to count as read to its end")
	flags.DurationVar(&o.Timeout, "timeout", dlq.DefaultTimeout, "how long the broker may take to answer or to confirm")
}

// check refuses an empty filter and a limit of 0. In a script they are mistakes, which would choose every message.
func (f *dlqFlags) check(flags *pflag.FlagSet) error {
	for _, name := range []string{"filter", "reason", "origin", "to"} {
		if text, _ := flags.GetString(name); flags.Changed(name) && text == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	for _, name := range []string{"limit", "delivery-limit"} {
		if n, _ := flags.GetInt(name); flags.Changed(name) && n < 1 {
			return fmt.Errorf("--%s must be at least 1", name)
		}
	}
	for _, name := range []string{"wait", "timeout"} {
		if d, _ := flags.GetDuration(name); d <= 0 || d > time.Hour {
			return fmt.Errorf("--%s must be above 0, and at most 1h", name)
		}
	}
	if err := f.readURL(flags); err != nil || f.target.URL != "" {
		return err
	}
	return errors.New("name the broker with --url or --url-env")
}

// withQueue returns a command's RunE, which opens the queue for use.
func (f *dlqFlags) withQueue(use func(*cobra.Command, *dlq.Queue) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		if err := f.check(cmd.Flags()); err != nil {
			return err
		}
		ctx, stderr := cmd.Context(), cmd.ErrOrStderr()
		t, err := target.Open(ctx, f.target)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, t.Close(ctx)) }()
		f.options.Progress = report.NewProgress(stderr)
		f.options.Warn = func(text string) { fmt.Fprintln(stderr, "brokerpool: warning:", report.Printable(text)) }
		q, err := dlq.Open(ctx, t, args[0], f.options)
		if err != nil {
			return err
		}
		defer q.Close(ctx)
		return use(cmd, q)
	}
}

// A timeValue is a flag's time: how long ago, a date, or a time as in RFC 3339.
type timeValue time.Time

func (v *timeValue) Set(text string) error {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		*v = timeValue(time.Now().Add(-ago))
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			*v = timeValue(t)
			return nil
		}
	}
	return errors.New("want a time such as 2h, 2030-01-31 or 2030-01-31T09:00:00Z")
}

func (v *timeValue) String() string {
	if t := time.Time(*v); !t.IsZero() {
		return t.Format(time.RFC3339)
	}
	return ""
}

func (*timeValue) Type() string { return "TIME" }
