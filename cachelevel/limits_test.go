package cachelevel_test

import (
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/cachelevel"
)

func TestLongNameIsRefusedWithTheLimit(t *testing.T) {
	_, err := cachelevel.Parse(strings.Repeat("X", 1<<20))
	if err == nil || !strings.Contains(err.Error(), "256 bytes") || len(err.Error()) > 200 {
		t.Errorf("%.300v", err)
	}
	if l, err := cachelevel.Parse("session" + strings.Repeat(" ", 1000)); err != nil || l != cachelevel.Session {
		t.Errorf("with spaces after it: %v, %v", l, err)
	}
}
