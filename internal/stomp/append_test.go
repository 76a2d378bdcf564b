package stomp

import (
	"strings"
	"testing"
)

func TestAppendEncodesAFrameWithoutAllocating(t *testing.T) {
	buf, body := make([]byte, 0, 256), []byte("hi")
	allocs := testing.AllocsPerRun(10, func() {
		buf = AppendCommand(buf[:0], "SEND")
		buf = AppendField(buf, Escaping12, "a:b", "c\r\n\\d")
		buf = AppendField(buf, Escaping12, body, body)
		buf = AppendIntField(buf, "n", -12)
		buf = AppendBody(buf, body)
	})
	if want := "SEND\na\\cb:c\\r\\n\\\\d\nhi:hi\nn:-12\n\nhi\x00"; string(buf) != want || allocs != 0 {
		t.Fatalf("%q in %v allocations", buf, allocs)
	}
}

func TestTextNeverBecomesAHeaderOfItsOwn(t *testing.T) {
	for _, e := range []Escaping{NoEscaping, Escaping11, Escaping12} {
		if line := string(AppendField(nil, e, "a\nb", "c\nreceipt:1")); strings.Count(line, "\n") != 1 {
			t.Errorf("escaping %d wrote %q", e, line)
		}
	}
}

func TestCanCarryFollowsTheVersion(t *testing.T) {
	for _, tc := range []struct {
		version, text string
		name, value   bool
	}{
		{"", "a:b", false, true},
		{"1.0", `a\b`, true, true},
		{"1.0", "a\nb", false, false},
		{"1.1", "a:\n\\", true, true},
		{"1.1", "a\r", false, false},
		{"1.2", "a:\r\n\\", true, true},
		{"1.2", "a\x00", false, false},
	} {
		e := EscapingFor(tc.version)
		if name, value := e.CanCarry(tc.text, true), e.CanCarry(tc.text, false); name != tc.name || value != tc.value {
			t.Errorf("version %q, %q: as name %v, as value %v", tc.version, tc.text, name, value)
		}
	}
}

func TestPingAndDisconnectAskForOneReceipt(t *testing.T) {
	got := string(AppendDisconnect(AppendPing(nil, "7"), "8"))
	if want := "BEGIN\ntransaction:7\n\n\x00ABORT\ntransaction:7\nreceipt:7\n\n\x00DISCONNECT\nreceipt:8\n\n\x00"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
