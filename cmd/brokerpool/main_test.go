package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func execute(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(ctx, args, &out, &errs)
	return code, out.String(), errs.String()
}

func TestABadCommandLineGetsOneLineAndFails(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing", "file")
	for want, args := range map[string][]string{
		`unknown command "bnech"`: {"bnech"},
		"want sessions, flow":     {"bench", "session"},
		"at most 1 arg":           {"bench", "flow", "large"},
		"unknown flag: --nope":    {"bench", "--nope"},
		"want table, json or csv": {"bench", "--format", "xml"},
		"--duration must":         {"bench", "--duration", "-1s"},
		"--messages must":         {"bench", "--messages", "-1"},
		"--url is empty":          {"bench", "--url", ""},
		"--html":                  {"bench", "--html", missing},
		"max-connections":         {"bench", "--max-connections", "many"},
		"--latency must":          {"broker", "--latency", "-1s"},
		"--listen":                {"broker", "--listen", "nonsense"},
	} {
		code, stdout, stderr := execute(t.Context(), args...)
		if code != exitFailed || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit %d, stdout %q, stderr %q; want %q", args, code, stdout, stderr, want)
		}
	}
}

func TestVersionAndHelpAnswer(t *testing.T) {
	if code, stdout, _ := execute(t.Context(), "--version"); code != 0 || stdout != "brokerpool "+version()+"\n" {
		t.Errorf("--version: exit %d, %q", code, stdout)
	}
	for _, args := range [][]string{{"--help"}, {"bench", "--help"}, {"broker", "--help"}} {
		if code, stdout, _ := execute(t.Context(), args...); code != 0 || !strings.Contains(stdout, "Examples:") {
			t.Errorf("%q: exit %d, %q", args, code, stdout)
		}
	}
}

func TestBenchWritesSessionsAsJSONAndAPage(t *testing.T) {
	page := filepath.Join(t.TempDir(), "report.html")
	code, stdout, stderr := execute(t.Context(), "bench", "--duration", "1ms", "--format", "json", "--html", page, "--max-connections", "2")
	var got struct {
		Scenario string
		Settings map[string]string
		Rows     []struct {
			Level                 string
			Every, Sent, Received int
			Rate                  float64 `json:"msgs_per_sec"`
		}
	}
	if err := json.Unmarshal([]byte(stdout), &got); code != 0 || stderr != "" || err != nil {
		t.Fatalf("exit %d, stderr %q, %v", code, stderr, err)
	}
	if row := got.Rows[1]; got.Scenario != "sessions" || row.Level != "none" || row.Every != 10 || row.Rate <= 0 || row.Sent == 0 || row.Received != row.Sent {
		t.Errorf("scenario %q, row %+v", got.Scenario, row)
	}
	if pool := got.Settings["pool"]; !strings.HasSuffix(pool, "onnections=2") {
		t.Errorf("the pool's settings are given as %q", pool)
	}
	if html, err := os.ReadFile(page); err != nil || !strings.Contains(string(html), "<svg") {
		t.Errorf("the page has no chart: %v", err)
	}
}

func TestAnInterruptedBenchSaysSo(t *testing.T) {
	if code, stdout, stderr := execute(testkit.Cancelled(), "bench"); code != exitInterrupted || stdout != "" || stderr != "brokerpool: interrupted\n" {
		t.Errorf("exit %d, stdout %q, stderr %q", code, stdout, stderr)
	}
}

func TestBrokerServesUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(testkit.Context(t))
	defer interrupt()
	r, w := io.Pipe()
	defer context.AfterFunc(testkit.Context(t), func() { _ = r.Close() })() // ends a wait for a line that never comes
	exit := make(chan int, 1)
	go func() {
		defer w.Close()
		exit <- run(ctx, []string{"broker", "--listen", "127.0.0.1:0"}, w, w)
	}()
	lines := bufio.NewScanner(r)
	lines.Scan()
	_, addr, _ := strings.Cut(lines.Text(), "stomp://")
	conn, err := stomp.Dial("tcp", addr)
	if err != nil {
		t.Fatalf("after %q: %v", lines.Text(), err)
	}
	if err := conn.Send("/queue/q", "", []byte("hello"), stomp.SendOpt.Receipt); err != nil {
		t.Error(err)
	}
	_ = conn.Disconnect()
	interrupt()
	lines.Scan()
	if code := testkit.Next(t, exit); code != 0 || lines.Text() != "messages received: 1; connections: 1" {
		t.Errorf("exit %d after %q", code, lines.Text())
	}
}
