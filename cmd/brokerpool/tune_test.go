package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/tune"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func runTune(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	return execute(t.Context(), append([]string{"tune"}, args...)...)
}

func TestTuneWritesSettingsThatParseConfigReadsBack(t *testing.T) {
	out := filepath.Join(t.TempDir(), "pool.conf")
	code, stdout, stderr := runTune(t, "--budget=3s", "--senders=1", "--size=2KiB", "--guarantee=BestEffort",
		"--cache-level=session", "--idle-timeout=90s", "--format=json", "--out", out)
	if code != 0 {
		t.Fatal(stderr)
	}
	text, err := os.ReadFile(out)
	testkit.OK(t, err)
	want := pool.Config{CacheLevel: "session", MaxConnections: 1, IdleTimeout: 90 * time.Second}
	if got, err := pool.ParseConfig(string(text)); err != nil || got != want {
		t.Errorf("%s gives %q, %v; want %q", text, got, err, want)
	}
	var printed struct {
		Rows []struct {
			Rate  float64 `json:"msgs_per_sec"`
			Usage string
		}
		Recommendation []struct {
			Connections int `json:"max_connections"`
		}
		Settings map[string]string
	}
	if err := json.Unmarshal([]byte(stdout), &printed); err != nil || len(printed.Rows) == 0 || printed.Settings["size"] != "2,048 bytes" {
		t.Fatalf("printed %s: %v", stdout, err)
	}
	if printed.Rows[0].Usage != "template" || printed.Rows[len(printed.Rows)-1].Usage != "loans" || len(printed.Recommendation) != 1 || printed.Recommendation[0].Connections != 1 {
		t.Errorf("want both usages, and one recommendation: %s", stdout)
	}
	for _, row := range printed.Rows {
		if row.Rate <= 0 {
			t.Errorf("a row has no rate: %s", stdout)
		}
	}
}

func TestTuneFailsAndSavesNothingIfNoPoolMeetsTheP99(t *testing.T) {
	out := filepath.Join(t.TempDir(), "pool.conf")
	code, stdout, stderr := runTune(t, "--budget=2s", "--loans", "--senders=1", "--latency=2ms", "--p99=1ms", "--out", out)
	if _, err := os.Stat(out); code == 0 || err == nil || !strings.Contains(stdout, "no configuration met") {
		t.Errorf("exit code %d, the file: %v\n%s%s", code, err, stdout, stderr)
	}
}

func TestTuneMeasuresBothUsagesUnlessAFlagSaysWhich(t *testing.T) {
	for args, want := range map[string]tune.Usage{
		"": "", "--template": tune.Template, "--loans": tune.Loans, "--messages-per-session=1": tune.Loans,
		"--template=false": tune.Loans, "--loans=false": tune.Template,
	} {
		f, flags := new(tuneFlags), pflag.NewFlagSet("tune", pflag.ContinueOnError)
		f.define(flags)
		testkit.OK(t, flags.Parse(strings.Fields(args)))
		testkit.Equal(t, args, testkit.Must(f.usage()), want)
	}
}

func TestTuneRefusesABadFlagInOneLine(t *testing.T) {
	for args, want := range map[string]string{
		"--senders=0":                         "--senders must be",
		"--size=1,5KB":                        "want a number of bytes",
		"--size=-1":                           "want a number of bytes",
		"--size=1TB":                          "--size must be",
		"--size=8MiB --senders=100":           "--size times --senders",
		"--guarantee=sure":                    "want durable",
		"--messages-per-session=0":            "at least 1",
		"--template --messages-per-session=2": "cannot go with",
		"--destinations=65":                   "from 1 to 64",
		"--budget=10ms":                       "from 1s to",
		"--p99=-1s":                           "negative",
		"--idle-timeout=30":                   "no unit",
		"--out=absent/pool.conf":              "--out",
		"--template --loans":                  "leave both out",
		"--queue-type=stream":                 "want classic or quorum",
		"--queue-type=quorum":                 "only for RabbitMQ",
		"--handler-time=1ms":                  "--handler-time needs --listener",
		"--max-workers=4":                     "--max-workers needs --listener",
		"--listener":                          "needs --handler-time",
		"--listener --handler-time=-1s":       "--handler-time must be",
		"--listener --handler-time=2s":        "--budget must be at least 2m0s",
		"--listener --handler-time=2ms --batch-time=1ms": "--batch-time is for 100",
		"--listener --handler-time=0 --max-workers=0":    "--max-workers must be",
		"--listener --handler-time=0 --size=8MiB":        "--size times --max-workers",
		"--listener --handler-time=0 --senders=2":        "--senders is for senders",
		"--listener --handler-time=0 --out=pool.conf":    "--out is for senders",
		"--listener --handler-time=0 --cache-level=none": "--cache-level is for senders",
	} {
		code, stdout, stderr := runTune(t, strings.Fields(args)...)
		if code == 0 || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit code %d, %q; want %q", args, code, stderr, want)
		}
	}
}
