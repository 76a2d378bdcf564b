package realbroker

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	brokersVar = "BROKERPOOL_BROKERS"
	requireVar = "BROKERPOOL_REQUIRE_BROKERS"
)

// Get returns the shared broker of the given kind. If none is listed it skips
// the test, or fails it when brokers are required. Qpid is never required.
func Get(tb testing.TB, kind Kind) *Broker {
	tb.Helper()
	if !kind.known() {
		tb.Fatalf("realbroker: unknown kind %q", kind)
	}
	ports, err := parseBrokers(os.Getenv(brokersVar))
	if err != nil {
		tb.Fatalf("realbroker: %s: %v", brokersVar, err)
	}
	port, ok := ports[kind]
	if !ok {
		if os.Getenv(requireVar) == "1" && kind != Qpid {
			tb.Fatalf("realbroker: %s is set, but %s lists no %s", requireVar, brokersVar, kind)
		}
		tb.Skipf("%s lists no %s; see scripts/broker", brokersVar, kind)
	}
	return &Broker{Kind: kind, port: port}
}

// Each runs test as a subtest on the shared broker of each kind, or on ActiveMQ,
// RabbitMQ, RabbitMQ4 and Artemis257 if none is given.
func Each(t *testing.T, test func(*testing.T, *Broker), kinds ...Kind) {
	t.Helper()
	if len(kinds) == 0 {
		kinds = defaultKinds
	}
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) { test(t, Get(t, kind)) })
	}
}

// Name returns a destination name that no other call returns, in any process.
// It holds only letters, digits and hyphens, which no broker reads as a
// wildcard or a separator, and starts with the test's name for the logs' sake.
func Name(tb testing.TB) string {
	const maxLabel = 60
	label := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '-'
	}, tb.Name())
	return label[:min(len(label), maxLabel)] + "-" + rand.Text()[:16]
}

func parseBrokers(list string) (map[Kind]int, error) {
	ports := make(map[Kind]int)
	if list == "" {
		return ports, nil
	}
	for entry := range strings.SplitSeq(list, ",") {
		name, number, _ := strings.Cut(strings.TrimSpace(entry), "=")
		if !Kind(name).known() {
			return nil, fmt.Errorf("entry %q: kind is not one of %v", entry, slices.Sorted(maps.Keys(traits)))
		}
		port, err := strconv.ParseUint(number, 10, 16)
		if err != nil || port == 0 {
			return nil, fmt.Errorf("entry %q: want KIND=PORT", entry)
		}
		ports[Kind(name)] = int(port)
	}
	return ports, nil
}
