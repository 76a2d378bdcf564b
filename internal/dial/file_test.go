package dial

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFileIsReadUpToTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, make([]byte, 1<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(path, 1); len(data) != 1<<20 || err != nil {
		t.Errorf("%d bytes, and error %v", len(data), err)
	}
}

func TestEndlessFileIsRefused(t *testing.T) {
	const endless = "/dev/zero"
	if _, err := os.Stat(endless); err != nil {
		t.Skip(err)
	}
	if _, err := ReadFile(endless, 1); err == nil || !strings.Contains(err.Error(), "above 1 MiB") {
		t.Error(err)
	}
}
