package dial

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

func TestAddressPassesAtEachLimitAndNotBeyond(t *testing.T) {
	text := func(n int) string { return strings.Repeat("x", n) }
	for stated, c := range map[string]struct {
		limit   int
		address func(n int) string
	}{
		"longer than 256 KiB":                    {256 << 10, func(n int) string { return "u:" + text(n-4) + "@a" }},
		"more than 256 brokers":                  {256, func(n int) string { return strings.Repeat("a,", n-1) + "a" }},
		"host is longer than 255 bytes":          {255, text},
		"the host is longer than 255":            {255, func(n int) string { return "[fe80::1%" + text(n-8) + "]" }},
		"virtual host is longer than 1024 bytes": {1024, func(n int) string { return "a/" + strings.Repeat("%2f", n) }},
		"cacertfile is longer than 4096 bytes":   {4096, func(n int) string { return "amqps://a?cacertfile=" + text(n) }},
	} {
		if _, err := ParseAddress(c.address(c.limit), AMQP091); err != nil {
			t.Errorf("%s, at the limit: %v", stated, err)
		}
		_, err := ParseAddress(c.address(c.limit+1), AMQP091)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), stated) || strings.Contains(err.Error(), "xx") {
			t.Errorf("%s, beyond the limit: %.300v", stated, err)
		}
	}
}

func TestLongListIsRefusedBeforeItsBrokersAreRead(t *testing.T) {
	list := strings.Repeat("127.0.0.1:1,", 10_000) + "a"
	var err error
	if n := testing.AllocsPerRun(1, func() { _, err = ParseAddress(list, STOMP) }); n > 50 || err == nil {
		t.Errorf("%v allocations, and error %v", n, err)
	}
}

func TestNestedListIsRefusedAsSuch(t *testing.T) {
	for _, s := range []string{"failover:(failover:(a,b),c)", "(a,(b,c))", strings.Repeat("(", 9999) + "a" + strings.Repeat(")", 9999)} {
		if _, err := ParseAddress(s, STOMP); err == nil || !strings.Contains(err.Error(), "cannot hold another list") {
			t.Errorf("%.40s: %v", s, err)
		}
	}
}

func TestRepeatedMechanismIsTriedOnce(t *testing.T) {
	list, err := ParseAddress("amqp://a?"+strings.Repeat("auth_mechanism=external&auth_mechanism=plain&", 1000), AMQP10)
	if err != nil {
		t.Fatal(err)
	}
	if got := list.Endpoints[0].AMQP.Mechanisms; !slices.Equal(got, []Mechanism{SASLExternal, SASLPlain}) {
		t.Errorf("%d mechanisms", len(got))
	}
}
