package dlq

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig lists and replays its DeadLetters, and keeps the warnings.
type rig struct {
	*testkit.Rig
	target   *target.Target
	warnings []string
}

func embedded(t *testing.T) *rig {
	return newRig(testkit.Embedded(t, pool.Config{}, testbroker.Config{}))
}

func newRig(r *testkit.Rig) *rig {
	url := r.URL
	if scheme, ok := map[realbroker.Protocol]string{realbroker.AMQP10: "amqp10", realbroker.OpenWire: "openwire"}[r.Protocol]; ok {
		_, rest, _ := strings.Cut(url, ":")
		url = scheme + ":" + rest
	}
	t, err := target.Open(r.Ctx, target.Options{URL: url})
	testkit.OK(r, err)
	return &rig{Rig: r, target: t}
}

var (
	rabbitMQs = []realbroker.Kind{realbroker.RabbitMQ, realbroker.RabbitMQ4}
	allKinds  = append([]realbroker.Kind{realbroker.ActiveMQ, realbroker.ActiveMQ6, realbroker.Artemis257}, rabbitMQs...)
)

// eachReal runs test on each protocol of the given brokers.
func eachReal(t *testing.T, kinds []realbroker.Kind, test func(*rig)) {
	realbroker.EachProtocol(t, realbroker.AllProtocols, func(t *testing.T, b *realbroker.Broker, p realbroker.Protocol) {
		test(newRig(testkit.Real(t, b, p)))
	}, kinds...)
}

func (r *rig) open(o Options) (*Queue, error) {
	o.Warn = func(text string) { r.warnings = append(r.warnings, text) }
	if r.Embedded != nil {
		o.Wait = cmp.Or(o.Wait, 100*time.Millisecond)
	}
	return Open(r.Ctx, r.target, r.DeadLetters, o)
}

func (r *rig) tryList(o Options) ([]report.Row, error) {
	q, err := r.open(o)
	if err != nil {
		return nil, err
	}
	defer q.Close(r.Ctx)
	table, err := q.List(r.Ctx)
	return table.Rows, err
}

func (r *rig) list(o Options) []report.Row {
	r.Helper()
	rows, err := r.tryList(o)
	testkit.OK(r, err)
	return rows
}

func bodies(rows []report.Row) (bodies []string) {
	for _, row := range rows {
		bodies = append(bodies, row["body"].(string))
	}
	return bodies
}

func (r *rig) tryReplay(ctx context.Context, o Options, how ReplayOptions) (*Result, error) {
	r.Helper()
	q, err := r.open(o)
	testkit.OK(r, err)
	defer q.Close(ctx)
	return q.Replay(ctx, how)
}

func (r *rig) replay(o Options, how ReplayOptions) *Result {
	r.Helper()
	result, err := r.tryReplay(r.Ctx, o, how)
	testkit.OK(r, err)
	return result
}

// firstRelease returns a dead letter with just the headers that the first release wrote.
func firstRelease(body, reason, origin string) pool.Message {
	return pool.Message{Body: []byte(body), Header: pool.Header{"dlq-reason": reason, "dlq-origin": origin, "dlq-attempts": 5}}
}

// store puts messages in the dead-letter queue.
func (r *rig) store(messages ...pool.Message) {
	r.Helper()
	testkit.OK(r, r.Template.SendBatch(r.Ctx, r.DeadLetters, messages))
}

// storeNumbers stores n dead letters from r.Queue, whose reasons are "even" and "odd". It returns
// all their bodies, and those of each reason.
func (r *rig) storeNumbers(n int) (all []string, byReason map[string][]string) {
	r.Helper()
	messages, byReason := make([]pool.Message, n), make(map[string][]string)
	for i := range n {
		body, reason := strconv.Itoa(i), [...]string{"even", "odd"}[i%2]
		messages[i], all, byReason[reason] = firstRelease(body, reason, r.Queue), append(all, body), append(byReason[reason], body)
	}
	r.store(messages...)
	return all, byReason
}

// reject has the library move the next message of a queue to its dead-letter queue.
func (r *rig) reject(queue string) *pool.Delivery {
	r.Helper()
	c := r.Pull(pool.ConsumerConfig{Destination: queue, Prefetch: 1, DeadLetterDestination: r.DeadLetters})
	d := r.Receive(c)
	testkit.OK(r, errors.Join(d.Reject(r.Ctx, errors.New("no stock")), c.Close(r.Ctx)))
	return d
}

// holdsInOrder empties a queue, and asserts that it held just these bodies.
func (r *rig) holdsInOrder(queue string, want []string) {
	r.Helper()
	c := r.Pull(pool.ConsumerConfig{Destination: queue, FixedPrefetch: true})
	for i, body := range want {
		d := r.Receive(c)
		if string(d.Body) != body {
			r.Errorf("message %d of %s is %q, want %q", i, queue, d.Body, body)
			want = nil
		}
		testkit.OK(r, d.Ack(r.Ctx))
		if want == nil {
			break
		}
	}
	testkit.OK(r, c.Close(r.Ctx))
	r.Holds(queue)
}
