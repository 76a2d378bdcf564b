package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-stomp/stomp/v3"
	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testbroker"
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

// Short runs of the commands that take a URL: those that default to the embedded broker, and the others.
var (
	brokerCommands = [][]string{{"bench", "--duration", "1ms", "--max-connections", "2"}, {"tune", "--budget", "1s", "--senders", "1"}}
	dlqCommands    = [][]string{{"dlq", "list", "a.DLQ"}, {"dlq", "replay", "a.DLQ"}}
)

func TestABadURLEnvIsNamedAndNoPasswordIs(t *testing.T) {
	down := testkit.StartBroker(t, testbroker.Config{})
	down.Stop()
	url := "stomp://app:hunter2@" + down.Addr()
	t.Setenv("MQ_BLANK", " ")
	t.Setenv("MQ_DOWN", url)
	t.Setenv("MQ_HTTP", "http://app:hunter2@"+down.Addr())
	for want, flags := range map[string][]string{
		"MQ_ABSENT is not set":       {"--url-env", "MQ_ABSENT"},
		"MQ_BLANK is empty":          {"--url-env", "MQ_BLANK"},
		"cannot go together":         {"--url-env", "MQ_DOWN", "--url", url},
		"the name of a variable":     {"--url-env", url},
		"such as BROKER_URL":         {"--url-env", ""},
		"--url-env MQ_HTTP: invalid": {"--url-env", "MQ_HTTP"},
		"or --url-env with TLS":      {"--url-env", "MQ_DOWN", "--tls-ca", "ca.pem"},
		down.Addr():                  {"--url-env", "MQ_DOWN"},
	} {
		for _, command := range slices.Concat(brokerCommands, dlqCommands) {
			code, _, stderr := execute(t.Context(), slices.Concat(command, flags)...)
			if code != exitFailed || !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter2") {
				t.Errorf("%s %q: exit %d, %q; want %q", command[0], flags, code, stderr, want)
			}
		}
	}
}

func TestOnlyAFlagLeadsToARealBroker(t *testing.T) {
	b := testkit.StartBroker(t, testbroker.Config{Logins: map[string]string{"app": "hunter2"}})
	for _, name := range []string{"BROKERPOOL_URL", "BROKERPOOL_URL_ENV", "BROKER_URL", "URL", "STOMP_URL", "AMQP_URL", "RABBITMQ_URL", "ACTIVEMQ_URL"} {
		t.Setenv(name, "stomp://app:hunter2@"+b.Addr())
	}
	for _, command := range dlqCommands {
		if code, _, stderr := execute(t.Context(), command...); code != exitFailed || !strings.Contains(stderr, "--url or --url-env") {
			t.Errorf("%q: exit %d, %q", command, code, stderr)
		}
	}
	for _, command := range brokerCommands {
		_, stdout, stderr := execute(t.Context(), command...)
		if !strings.Contains(stdout+stderr, "embedded") || b.Stats().ConnectionsOpened != 0 {
			t.Fatalf("%q made %d connections, and printed %q, %q", command, b.Stats().ConnectionsOpened, stdout, stderr)
		}
	}
	code, stdout, stderr := execute(t.Context(), slices.Concat(brokerCommands[0], []string{"--url-env", "BROKERPOOL_URL"})...)
	if code != 0 || !strings.Contains(stdout, b.Addr()) || strings.Contains(stdout+stderr, "hunter2") || b.Stats().Received == 0 {
		t.Errorf("with --url-env: exit %d, %q, %q", code, stdout, stderr)
	}
}

func TestAURLInTheWrongPlaceIsNotEchoed(t *testing.T) {
	for _, url := range []string{"amqp://app:hunter2@mq1/", "app:hunter2@mq1", "tcp://mq1?jms.password=hunter2", `amqp://app:"hunter2@mq1`} {
		for _, args := range [][]string{
			{url}, {"tune", url}, {"bench", url}, {"dlq", url}, {"tune", "--budget", url}, {"tune", "--budget=" + url},
			{"bench", "--config", url}, {"bench", "--html", "/missing/" + url}, {"broker", "--listen", url},
		} {
			if code, _, stderr := execute(t.Context(), args...); code != exitFailed || strings.Contains(stderr, "hunter2") || !strings.Contains(stderr, "--url") {
				t.Errorf("%q: exit %d, %q", args, code, stderr)
			}
		}
	}
}

func TestAMistypedURLIsExplained(t *testing.T) {
	for url, want := range map[string]string{"amqp1://mq1": "openwire://, amqp://, amqp10:// or stomp://", `"amqp://app:secret@mq1"`: "in quotes"} {
		t.Setenv("MQ", url)
		if _, _, stderr := execute(t.Context(), "tune", "--url-env", "MQ"); !strings.Contains(stderr, want) {
			t.Errorf("%s: %q", url, stderr)
		}
	}
}

func TestVersionAndHelpAnswer(t *testing.T) {
	if code, stdout, _ := execute(t.Context(), "--version"); code != 0 || stdout != "brokerpool "+version()+"\n" {
		t.Errorf("--version: exit %d, %q", code, stdout)
	}
	for _, args := range [][]string{{"--help"}, {"bench", "--help"}, {"broker", "--help"}, {"dlq"}, {"dlq", "list", "--help"}, {"dlq", "replay", "--help"}} {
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
