package engine

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestAThrottleLogsOnceAMinuteInItsCallersName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, seen := observer.New(zap.WarnLevel)
		log, throttle := zap.New(core, zap.AddCaller()), new(Throttle)
		throttle.Warn(log, "first")
		if n := testing.AllocsPerRun(1, func() { throttle.Warn(log, "held back", zap.Int("n", 1)) }); n > 0 {
			t.Errorf("a line that is held back costs %v allocations", n)
		}
		time.Sleep(time.Minute)
		throttle.Error(log, "second")

		lines := seen.All()
		if len(lines) != 2 || lines[0].Level != zap.WarnLevel || lines[1].Level != zap.ErrorLevel || lines[1].ContextMap()["times"] != int64(3) {
			t.Fatalf("got %v", lines)
		}
		if file := lines[0].Caller.File; !strings.HasSuffix(file, "throttle_test.go") {
			t.Errorf("the caller is %s", file)
		}
	})
}
