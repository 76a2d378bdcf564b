package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

var (
	requesters   = []int{1, 4, 16, manySenders}
	payloadSizes = []int{16, 1 << 10, 16 << 10, 64 << 10}
)

// maxRequests bounds the latencies that a cell keeps in memory.
const maxRequests = 1_000_000

func concurrency(ctx context.Context, r *run) report.Report {
	out := report.Report{
		Settings: []report.Setting{{Key: "workload", Value: fmt.Sprintf(
			"each sender makes one request after another to a listener with %d workers, which echoes it; both messages are confirmed", manySenders)}},
		Columns: columns([]report.Column{
			{Key: "added_latency_ms", Heading: "added ms", Decimals: 1}, {Key: "payload_bytes", Heading: "payload B"}, {Key: "senders", Heading: "senders"},
		}, latencyColumns...),
		Notes: []string{"A request and its reply count as one message, and take two round trips. " +
			"Received is what the listener saw. Every reply matched its request."},
	}
	gridSteps := len(payloadSizes) * len(requesters)
	if !r.embedded() {
		r.Progress.Start(gridSteps)
		r.echoGrid(ctx, &out, 0, "On this broker")
		return out
	}

	latencies := []time.Duration{0, time.Millisecond, 5 * time.Millisecond}
	if r.Target.Latency > 0 {
		latencies = []time.Duration{0, r.Target.Latency}
	}
	r.Progress.Start(len(latencies) * gridSteps)
	var added []string
	for _, latency := range latencies {
		added = append(added, latency.String())
		r.onEmbedded(ctx, testbroker.Config{Latency: latency}, func(r *run) {
			r.echoGrid(ctx, &out, latency, fmt.Sprintf("With %v added to the round trip", latency))
		})
	}
	out.Settings = slices.Insert(out.Settings, 0, report.Setting{Key: "added_latency", Value: report.List(added)})
	return out
}

// echoGrid measures each payload with each number of senders, and adds the rows and a
// chart to out. Its conclusion, which begins with where, replaces any earlier one.
func (r *run) echoGrid(ctx context.Context, out *report.Report, latency time.Duration, where string) {
	chart := report.Chart{
		Title: fmt.Sprintf("Requests a second, with %v added to the round trip", latency),
		X:     report.Axis{Label: "senders", Log: true}, Y: report.Axis{Label: "requests/s", Log: true},
	}
	if latency == 0 {
		chart.Title = "Requests a second, with no added latency"
	}
	rates := map[int][]float64{} // by senders, then in the order of payloadSizes
	for _, size := range payloadSizes {
		for _, senders := range requesters {
			label := fmt.Sprintf("%s, %d sending, +%v", payloadName(size), senders, latency)
			s := cell(ctx, r, label, func(ctx context.Context) (sample, error) { return r.echo(ctx, senders, size) })
			rates[senders] = append(rates[senders], s.Rate())
			out.Rows = append(out.Rows, s.row(report.Row{"added_latency_ms": report.Milliseconds(latency), "payload_bytes": size, "senders": senders}))
			chart.Add(payloadName(size), report.Point{X: float64(senders), Y: s.Rate()})
		}
	}
	many := rates[manySenders]
	out.Charts = append(out.Charts, chart)
	out.Conclusion = fmt.Sprintf("%s, %d senders of %s make %s, %s one sender. %s",
		where, manySenders, payloadName(payloadSizes[0]), report.Rate(many[0]), versus(many[0], rates[1][0]), sizeConclusion(many))
}

// echo measures requests to a responder that has a factory of its own.
func (r *run) echo(ctx context.Context, senders, size int) (s sample, err error) {
	queue := r.broker.Queue("a")
	var answered atomic.Int64
	both, running := errgroup.WithContext(ctx)
	receiving, stop := context.WithCancel(running)
	defer stop()
	both.Go(func() error {
		return r.withFactory(ctx, r.Pool, func(f *pool.Factory) error {
			return listen(receiving, f, consumer.Config{Destination: queue, Concurrency: manySenders}, func(ctx context.Context, d *consumer.Delivery) error {
				answered.Add(1)
				return d.Reply(ctx, pool.Message{Body: d.Body, Guarantee: pool.Confirmed})
			})
		})
	})
	both.Go(func() error {
		defer stop()
		return r.withTemplate(running, r.Pool, func(t *producer.Template) (err error) {
			request := func(ctx context.Context, _ int, body []byte) error {
				reply, err := t.Request(ctx, queue, pool.Message{Body: body, Guarantee: pool.Confirmed})
				if err == nil && !bytes.Equal(reply.Body, body) {
					err = errors.New("a reply differs from its request")
				}
				return err
			}
			// The first request waits for both sides to subscribe.
			var numbers sequence
			if err := request(running, 0, numbers.stamp(make([]byte, size))); err != nil {
				return err
			}
			s, err = sendNumbered(running, r.timedLoad(senders, maxRequests), size, &numbers, request)
			return err
		})
	})
	err = both.Wait()
	s.received = answered.Load() - 1
	return s, cmp.Or(err, checkCounts(s.Sent, s.received))
}

func payloadName(size int) string {
	if size < 1<<10 {
		return strconv.Itoa(size) + " B"
	}
	return strconv.Itoa(size>>10) + " KiB"
}

// sizeConclusion says at which payload the rate falls below that of the smallest, and stays there.
func sizeConclusion(rates []float64) string {
	first := len(payloadSizes)
	for first > 1 && rates[first-1] < rates[0] && !tied(rates[first-1], rates[0]) {
		first--
	}
	if first == len(payloadSizes) {
		return fmt.Sprintf("For them, size costs nothing measurable up to %s.", payloadName(payloadSizes[first-1]))
	}
	return fmt.Sprintf("For them, size begins to cost at %s, which makes %s that rate.", payloadName(payloadSizes[first]), times(rates[first]/rates[0]))
}
