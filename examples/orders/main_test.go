package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func checkRun(t *testing.T, url string) {
	const want = `dead letter A3: quantity is 0
status of A1: shipped on attempt 1
status of A2: shipped on attempt 2
status of A3: refused
`
	var out strings.Builder
	if err := run(t.Context(), url, &out); err != nil || out.String() != want {
		t.Fatalf("error %v, and output:\n%s", err, out.String())
	}
}

func TestOrdersAreShippedRetriedAndDeadLettered(t *testing.T) { checkRun(t, "") }

func TestRealOrdersAreShippedRetriedAndDeadLettered(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) { checkRun(t, b.STOMPURL()) })
}
