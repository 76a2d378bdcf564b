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

// An echoGrid holds one round trip's samples, by payload and then by senders.
type echoGrid struct {
	latency time.Duration
	samples [][]sample
}

func concurrency(ctx context.Context, r *run) (report.Report, error) {
	latencies := []time.Duration{0, time.Millisecond, 5 * time.Millisecond}
	if !r.embedded() {
		latencies = latencies[:1]
	} else if r.Target.Latency > 0 {
		latencies = []time.Duration{0, r.Target.Latency}
	}
	r.Progress.Start(len(latencies) * len(payloadSizes) * len(requesters))
	grids := make([]echoGrid, len(latencies))
	for i, latency := range latencies {
		grids[i].latency = latency
		var err error
		if r.embedded() {
			err = r.onEmbedded(ctx, testbroker.Config{Latency: latency}, func(r *run) error { return grids[i].measure(ctx, r) })
		} else {
			err = grids[i].measure(ctx, r)
		}
		if err != nil {
			return report.Report{}, err
		}
	}
	return concurrencyReport(r, grids), nil
}

func (g *echoGrid) measure(ctx context.Context, r *run) error {
	for _, size := range payloadSizes {
		var row []sample
		for _, senders := range requesters {
			label := fmt.Sprintf("%s, %d sending, +%v", payloadName(size), senders, g.latency)
			s, err := cell(ctx, r, label, func(ctx context.Context) (sample, error) { return r.echo(ctx, senders, size) })
			if err != nil {
				return err
			}
			row = append(row, s)
		}
		g.samples = append(g.samples, row)
	}
	return nil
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

func concurrencyReport(r *run, grids []echoGrid) report.Report {
	out := report.Report{
		Settings: []report.Setting{{Key: "workload", Value: fmt.Sprintf(
			"each sender makes one request after another to a listener with %d workers, which echoes it; both messages are confirmed", manySenders)}},
		Columns: columns([]report.Column{
			{Key: "added_latency_ms", Heading: "added ms", Decimals: 1}, {Key: "payload_bytes", Heading: "payload B"}, {Key: "senders", Heading: "senders"},
		}, latencyColumns...),
		Notes: []string{"A request and its reply count as one message, and take two round trips. " +
			"Received is what the listener saw. Every reply matched its request."},
	}
	var added []string
	for _, g := range grids {
		added = append(added, g.latency.String())
		chart := report.Chart{
			Title: fmt.Sprintf("Requests a second, with %v added to the round trip", g.latency),
			X:     report.Axis{Label: "senders", Log: true}, Y: report.Axis{Label: "requests/s", Log: true},
		}
		if g.latency == 0 {
			chart.Title = "Requests a second, with no added latency"
		}
		for i, size := range payloadSizes {
			for j, senders := range requesters {
				s := g.samples[i][j]
				out.Rows = append(out.Rows, s.row(report.Row{"added_latency_ms": report.Milliseconds(g.latency), "payload_bytes": size, "senders": senders}))
				chart.Add(payloadName(size), report.Point{X: float64(senders), Y: s.Rate()})
			}
		}
		out.Charts = append(out.Charts, chart)
	}

	most, farthest := len(requesters)-1, grids[len(grids)-1]
	where := "On this broker"
	if r.embedded() {
		out.Settings = slices.Insert(out.Settings, 0, report.Setting{Key: "added_latency", Value: report.List(added)})
		where = fmt.Sprintf("With %v added to the round trip", farthest.latency)
	}
	small := farthest.samples[0]
	out.Conclusion = fmt.Sprintf("%s, %d senders of %s make %s, %s one sender. ",
		where, manySenders, payloadName(payloadSizes[0]), report.Rate(small[most].Rate()), versus(small[most].Rate(), small[0].Rate()))
	out.Conclusion += farthest.sizeConclusion()
	return out
}

// sizeConclusion says at which payload the rate falls below that of the smallest, and stays there.
func (g echoGrid) sizeConclusion() string {
	rate := func(size int) float64 { return g.samples[size][len(requesters)-1].Rate() }
	first := len(payloadSizes)
	for first > 1 && rate(first-1) < rate(0) && !tied(rate(first-1), rate(0)) {
		first--
	}
	if first == len(payloadSizes) {
		return fmt.Sprintf("For them, size costs nothing measurable up to %s.", payloadName(payloadSizes[first-1]))
	}
	return fmt.Sprintf("For them, size begins to cost at %s, which makes %s that rate.", payloadName(payloadSizes[first]), times(rate(first)/rate(0)))
}
