package stompdriver_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

func TestDurableSendsGatherWhileASyncIsOutstanding(t *testing.T) {
	for name, release := range map[string]string{"its receipt": "RECEIPT\nreceipt-id:2\n\n\x00", "a limit": ""} {
		t.Run("until "+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l, broker := piped(t, asActiveMQ, "0,0")
				nextWrite := func() string {
					buf := make([]byte, 4096)
					n, err := broker.Read(buf)
					noError(t, err)
					return string(buf[:n])
				}
				synctest.Wait()
				start := time.Now()
				l.post("q", text("1", driver.Durable))
				if first := nextWrite(); strings.Contains(first, "BEGIN") || time.Since(start) != 0 {
					t.Fatalf("a lone message went after %v, as %q", time.Since(start), first)
				}
				for range 3 {
					l.post("q", text("2", driver.Durable))
					synctest.Wait()
				}
				want := 10 * time.Millisecond
				if release != "" {
					want = 0
					say(t, broker, release)
				}
				if group := nextWrite(); strings.Count(group, "SEND") != 3 || strings.Count(group, "receipt:") != 1 || time.Since(start) != want {
					t.Errorf("after %v came %q", time.Since(start), group)
				}
			})
		})
	}
}
