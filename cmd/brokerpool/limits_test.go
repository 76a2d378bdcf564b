package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestInputBeyondALimitGetsOneShortLine(t *testing.T) {
	small, large := filepath.Join(t.TempDir(), "small"), filepath.Join(t.TempDir(), "large")
	for path, size := range map[string]int{small: 0, large: 8<<20 + 1} {
		testkit.OK(t, os.WriteFile(path, make([]byte, size), 0o600))
	}
	long := strings.Repeat("é", 50_000)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.OK(t, err)
	defer listener.Close()
	secure := func(flags ...string) []string {
		return append([]string{"bench", "--url", "stomp+ssl://" + listener.Addr().String()}, flags...)
	}
	for _, c := range []struct {
		want string
		args []string
	}{
		{"above 1 MiB", []string{"bench", "--config", large}},
		{"--tls-ca: " + large + " is above 8 MiB", secure("--tls-ca", large)},
		{"--tls-cert: " + large + " is above 8 MiB", secure("--tls-cert", large, "--tls-key", small)},
		{"--tls-key: " + large + " is above 8 MiB", secure("--tls-cert", small, "--tls-key", large)},
		{"--budget must be from 1s to 24h", []string{"tune", "--budget", "25h"}},
		{"--latency must be from 0 to 1h", []string{"broker", "--listen", "127.0.0.1:0", "--latency", "61m"}},
		{"unknown command", []string{long}},
		{"want table, json or csv", []string{"bench", "--format", long}},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second) // ends a run that should have been refused
		code, _, stderr := execute(ctx, c.args...)
		cancel()
		if code != exitFailed || !strings.Contains(stderr, c.want) || len(stderr) > 5000 || strings.ToValidUTF8(stderr, "") != stderr {
			t.Errorf("%.60q: exit %d, and %d bytes: %.200q; want %q", c.args, code, len(stderr), stderr, c.want)
		}
	}
}
