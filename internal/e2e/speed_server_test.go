package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// serverRole makes the test binary an embedded broker, so that the server's
// work and garbage are in another process than the client's.
const serverRole = "BROKERPOOL_SPEED_SERVER"

// serve runs the embedded broker until the parent process closes its standard input.
func serve(role string) {
	b, err := testbroker.Start(testbroker.Config{Discard: role == "discard"})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(b.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is done
	_ = b.Close()
}

// startServer returns the address of a broker in another process.
func startServer(tb testing.TB, role string) string {
	tb.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), serverRole+"="+role), os.Stderr
	stdin := testkit.Must(cmd.StdinPipe())
	stdout := testkit.Must(cmd.StdoutPipe())
	testkit.OK(tb, cmd.Start())
	tb.Cleanup(func() {
		_ = stdin.Close()
		testkit.OK(tb, cmd.Wait())
	})
	return strings.TrimSpace(testkit.Must(bufio.NewReader(stdout).ReadString('\n')))
}
