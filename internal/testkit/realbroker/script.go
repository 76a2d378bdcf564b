package realbroker

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func check(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatalf("realbroker: %v", err)
	}
}

// runScript runs scripts/broker and returns what it printed. It takes no
// context because it also runs during cleanup; the script bounds its own waits.
func runScript(tb testing.TB, env []string, args ...string) string {
	tb.Helper()
	var stderr strings.Builder
	cmd := exec.Command(findScript(tb), args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("realbroker: scripts/broker %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// findScript searches upward from this file or, in a build with -trimpath, from
// the working directory.
func findScript(tb testing.TB) string {
	tb.Helper()
	_, file, _, _ := runtime.Caller(0)
	dir := filepath.Dir(file)
	if !filepath.IsAbs(dir) {
		var err error
		dir, err = os.Getwd()
		check(tb, err)
	}
	for {
		script := filepath.Join(dir, "scripts", "broker")
		if _, err := os.Stat(script); err == nil {
			return script
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			tb.Fatal("realbroker: cannot find scripts/broker")
		}
		dir = parent
	}
}
