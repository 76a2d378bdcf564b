// Command brokerpool measures what pooling gains on a message broker, finds
// the settings that suit a workload, lists and replays dead letters, and serves a
// test broker.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// Exit codes.
const (
	exitFailed      = 1
	exitInterrupted = 130 // as shells report SIGINT
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for the clean-up
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run executes a command line, and returns the exit code.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() == nil {
		fmt.Fprintln(stderr, "brokerpool:", oneLine(withoutLogin(err, args)))
		return exitFailed
	}
	// Whatever else fails after Ctrl-C fails because of it.
	line := "interrupted"
	if cleanUp, ok := errors.AsType[*target.CleanUpError](err); ok {
		line += "; " + oneLine(cleanUp)
	}
	fmt.Fprintln(stderr, "brokerpool:", line)
	return exitInterrupted
}

// hasLogin matches a URL with a password.
var hasLogin = regexp.MustCompile(`(?i):.*@|password=`)

// withoutLogin returns err, or another error if a URL with a password is where none belongs,
// since err may then quote it.
func withoutLogin(err error, args []string) error {
	for i, arg := range args {
		flag, value := "", arg
		if strings.HasPrefix(arg, "--") {
			flag, value, _ = strings.Cut(arg, "=")
		} else if i > 0 {
			flag = args[i-1]
		}
		neverQuoted := slices.Contains([]string{"--url", "--url-env", "--filter", "--reason"}, flag)
		if !neverQuoted && hasLogin.MatchString(value) {
			return errors.New("an argument looks like a broker's URL; give that with --url, or with --url-env to keep its password off the command line")
		}
	}
	return err
}

// maxErrorBytes limits an error's line, which may quote an argument of any length.
const maxErrorBytes = 4096

func oneLine(err error) string {
	joined := strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; ")
	return fault.Shorten(strings.Join(strings.Fields(report.Printable(joined)), " "), maxErrorBytes)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "brokerpool",
		Short: "Measure and tune pooling on a message broker, and handle its dead letters",
		Example: `  brokerpool bench
  brokerpool bench all --html report.html
  brokerpool tune --url stomp://guest:guest@localhost:61613
  brokerpool dlq list orders.DLQ --url-env BROKER_URL
  brokerpool broker --listen 127.0.0.1:61613`,
		Version:            version(),
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // they take several lines
	}
	root.SetVersionTemplate("brokerpool {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newBenchCommand(), newBrokerCommand(), newDLQCommand(), newTuneCommand())
	return root
}

// version returns the module's version, which for a build from a checkout the go
// command derives from the tag or commit.
func version() string {
	v := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		v = cmp.Or(info.Main.Version, v)
	}
	return fmt.Sprintf("%s %s %s/%s", v, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
