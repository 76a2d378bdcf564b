package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func loadSettings(t *testing.T, file string, args ...string) (pool.Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "pool.conf")
	testkit.OK(t, os.WriteFile(path, []byte(file), 0o600))
	fs := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config := settingsFlags(fs)
	new(brokerFlags).register(fs, "")
	testkit.OK(t, fs.Parse(append([]string{"--config", path}, args...)))
	return config()
}

func TestFlagsOverrideTheEnvironmentWhichOverridesTheFile(t *testing.T) {
	t.Setenv("BROKERPOOL_MAX_CONNECTIONS", "2")
	t.Setenv("BROKERPOOL_IDLE_TIMEOUT", "2s")
	got, err := loadSettings(t, "min-connections=3\nmax-connections=1\nidle-timeout=1s\nmax-lifetime=1s",
		"--max-connections=3", "--max-lifetime=default")
	if want := (pool.Config{MinConnections: 3, MaxConnections: 3, IdleTimeout: 2 * time.Second}); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestTheURLsVariableIsNoSetting(t *testing.T) {
	const name = "BROKERPOOL_MAX_CONNS_URL" // close to a setting's name
	t.Setenv(name, "stomp://mq")
	if _, err := loadSettings(t, ""); err == nil {
		t.Errorf("%s passes even without --url-env", name)
	}
	_, err := loadSettings(t, "", "--url-env", name)
	testkit.OK(t, err)
}

func TestErrorsNameTheFileOrTheFlag(t *testing.T) {
	for _, c := range []struct{ file, arg, want string }{
		{"\nmin-connections=3", "--max-connections=2", "pool.conf, line 2 and --max-connections: "},
		{"", "--idle-timeout=30", "--idle-timeout: idle-timeout has no unit"},
		{"", "--config=" + filepath.Join(t.TempDir(), "absent"), "--config: open "},
		{strings.Repeat("#", 1<<20+1), "--cache-level=none", "above 1 MiB"},
	} {
		if _, err := loadSettings(t, c.file, c.arg); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %v; want %q", c.arg, err, c.want)
		}
	}
}
