package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerpool/brokerpool/internal/testbroker"
)

// maxBrokerLatency is above any client's timeout, so that those can be tried out.
const maxBrokerLatency = time.Hour

func newBrokerCommand() *cobra.Command {
	var cfg testbroker.Config
	cmd := &cobra.Command{
		Use:   "broker",
		Short: "Serve the embedded STOMP test broker",
		Long: `Serve the embedded STOMP broker until Ctrl-C.

It is a test broker: it accepts any login, and keeps messages in memory without a limit.`,
		Example: `  brokerpool broker
  brokerpool broker --listen 127.0.0.1:0 --latency 2ms
  brokerpool broker --discard`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cfg.Latency < 0 || cfg.Latency > maxBrokerLatency {
				return fmt.Errorf("--latency must be from 0 to %v", maxBrokerLatency)
			}
			b, err := testbroker.Start(cfg)
			if err != nil {
				return fmt.Errorf("--listen: %w", err)
			}
			fmt.Fprintln(cmd.OutOrStdout(), "test broker listening on", b.URL())
			<-cmd.Context().Done()
			err = b.Close()
			stats := b.Stats()
			fmt.Fprintf(cmd.OutOrStdout(), "messages received: %d; connections: %d\n", stats.Received, stats.ConnectionsOpened)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Addr, "listen", "127.0.0.1:61613", "the `ADDR` to listen on; port 0 picks a free one")
	flags.DurationVar(&cfg.Latency, "latency", 0, "round trip to add, such as 2ms")
	flags.BoolVar(&cfg.Discard, "discard", false, "count and confirm messages, but keep none")
	return cmd
}
