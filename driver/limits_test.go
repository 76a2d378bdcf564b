package driver_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

func TestHeadersAndPropertiesPassAtEachLimitAndNotBeyond(t *testing.T) {
	const most = 4 << 20
	text := func(n int) string { return strings.Repeat("x", n) }
	type named string
	for name, c := range map[string]struct {
		limit   int
		stated  string
		message func(n int) driver.Message
	}{
		"count": {16384, "16384", func(n int) driver.Message {
			h := make(driver.Header)
			for i := range n {
				h[strconv.Itoa(i)] = i
			}
			return driver.Message{Header: h}
		}},
		"name":   {4096, "4096 bytes", func(n int) driver.Message { return driver.Message{Header: driver.Header{text(n): 1}} }},
		"string": {most, "4 MiB", func(n int) driver.Message { return driver.Message{Header: driver.Header{"a": text(n - 1)}} }},
		"named":  {most, "4 MiB", func(n int) driver.Message { return driver.Message{Header: driver.Header{"a": named(text(n - 1))}} }},
		"bytes":  {most, "4 MiB", func(n int) driver.Message { return driver.Message{Header: driver.Header{"a": make([]byte, n-1)}} }},
		"list": {most, "4 MiB", func(n int) driver.Message {
			return driver.Message{Header: driver.Header{"a": []string{"b", text(n - 2)}}}
		}},
		"key": {most, "4 MiB", func(n int) driver.Message {
			return driver.Message{Header: driver.Header{"a": map[string]int{text(n - 1): 1}}}
		}},
		"property": {most, "4 MiB", func(n int) driver.Message { return driver.Message{Type: text(n)} }},
		"together": {most, "4 MiB", func(n int) driver.Message {
			return driver.Message{
				ContentType: "a", CorrelationID: "a", ReplyTo: "a", MessageID: "a", Type: "a", AppID: "a", ContentEncoding: "a", GroupID: "a",
				Header: driver.Header{"a": text(n - 9)},
			}
		}},
	} {
		at, beyond := c.message(c.limit), c.message(c.limit+1)
		if err := at.Validate(); err != nil {
			t.Errorf("%s, at the limit: %.300v", name, err)
		}
		err := beyond.Validate()
		if !errors.Is(err, driver.ErrTooLarge) || !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), c.stated) || len(err.Error()) > 200 {
			t.Errorf("%s, beyond the limit: %.300v", name, err)
		}
	}
}

func TestValidatingAnOrdinaryMessageAllocatesNothing(t *testing.T) {
	m := driver.Message{Type: "order", ReplyTo: "/queue/r", Header: driver.Header{"a": "b", "n": 1000, "ok": true}}
	var err error
	if n := testing.AllocsPerRun(10, func() { err = m.Validate() }); n > 0 || err != nil {
		t.Errorf("%v allocations, and error %v", n, err)
	}
}
