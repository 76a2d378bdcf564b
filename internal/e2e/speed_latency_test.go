package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	"golang.org/x/sync/errgroup"

	loadgen "github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

const (
	// latencyTurn is how long a contender sends for in one round.
	latencyTurn = time.Second
	// A bad neighbour is neighbourSenders goroutines that send neighbourBody to a full queue.
	neighbourSenders = 8
	neighbourBody    = 4 << 10
	// neighbourLead is how long it has been blocked before the first round.
	neighbourLead = 1500 * time.Millisecond
)

// A durableSend returns once the broker has confirmed a persistent message.
type durableSend func(ctx context.Context, to string, body []byte) error

// BenchmarkLatencyAtFixedRate starts each Durable send at its scheduled time, whether or not earlier
// ones have returned, and counts its latency from that time. The percentiles are over all rounds.
//
// brokerpool's bad neighbour shares the Template. go-stomp's has a connection for each of its senders: on a
// shared one, the first message that the broker held back would stop every other send.
func BenchmarkLatencyAtFixedRate(b *testing.B) {
	addr := realbroker.Start(b, realbroker.ActiveMQ, realbroker.Options{Stock: true}).STOMPAddr()
	const warmUpQueue = "/queue/warm-up" // for the broker's JIT compiler
	for _, c := range []contender{goStompSending(b, addr, 8, warmUpQueue, pool.Durable), templateSending(b, stompConnector(addr), 8, warmUpQueue, pool.Durable)} {
		for range 10 {
			_, err := c.run()
			testkit.OK(b, err)
		}
	}
	for _, company := range []string{"alone", "neighbour"} {
		for _, rate := range []int{200, 1000, 3000} {
			b.Run(fmt.Sprint(company, "/", rate), func(b *testing.B) {
				theirs, ours := goStompDurable(b, addr), templateDurable(b, addr)
				if company == "neighbour" {
					startNeighbour(b, func() durableSend { return ours })
					startNeighbour(b, func() durableSend { return goStompDurable(b, addr) })
					time.Sleep(neighbourLead)
				}
				compareLatency(b, rate, theirs, ours)
			})
		}
	}
}

func compareLatency(b *testing.B, rate int, theirs, ours durableSend) {
	b.Helper()
	queue := "/queue/" + realbroker.Name(b)
	var latencies [2][]time.Duration
	round := func() {
		for i, send := range []durableSend{theirs, ours} {
			got, err := sendAtRate(b.Context(), send, fmt.Sprint(queue, ".", i), rate, latencyTurn)
			testkit.OK(b, err)
			latencies[i] = append(latencies[i], got...)
		}
	}
	round() // it makes the queues and the connections
	latencies = [2][]time.Duration{}
	for b.Loop() {
		round()
	}
	b.ReportMetric(0, "ns/op")
	for i, name := range []string{"go-stomp", "brokerpool"} {
		b.ReportMetric(percentile(latencies[i], 50), name+"-p50-ms")
		b.ReportMetric(percentile(latencies[i], 99), name+"-p99-ms")
	}
	b.ReportMetric(percentile(latencies[1], 99)/percentile(latencies[0], 99), "brokerpool/go-stomp-p99")
}

// percentile is in milliseconds.
func percentile(latencies []time.Duration, p float64) float64 {
	return loadgen.Percentile(latencies, p).Seconds() * 1000
}

// sendAtRate returns the latency of each send. A Template's send fails if it has no answer ten seconds after the last.
func sendAtRate(ctx context.Context, send durableSend, to string, rate int, length time.Duration) ([]time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, length+10*time.Second)
	defer cancel()
	interval := time.Second / time.Duration(rate)
	latencies := make([]time.Duration, length/interval)
	var sends errgroup.Group
	start := time.Now()
	for i := range latencies {
		due := start.Add(time.Duration(i) * interval)
		time.Sleep(time.Until(due))
		sends.Go(func() error {
			err := send(ctx, to, tenBytes)
			latencies[i] = time.Since(due)
			return err
		})
	}
	return latencies, sends.Wait()
}

func templateDurable(b *testing.B, addr string) durableSend {
	b.Helper()
	f := testkit.Must(pool.New(stompConnector(addr), pool.Config{}))
	b.Cleanup(func() { _ = f.Close(b.Context()) }) // the context has ended, so Close does not wait for a full queue
	t := testkit.Must(producer.New(f, producer.Config{}))
	return func(ctx context.Context, to string, body []byte) error {
		return t.Send(ctx, to, pool.Message{Body: body})
	}
}

func goStompDurable(b *testing.B, addr string) durableSend {
	b.Helper()
	// The socket closes with b's context, since Disconnect would wait for a full queue.
	// A send that timed out would leave a goroutine of go-stomp's blocked for good.
	conn, err := stompBroker(addr).DialSTOMP(b.Context(), stomp.ConnOpt.RcvReceiptTimeout(0))
	testkit.OK(b, err)
	return func(_ context.Context, to string, body []byte) error {
		return conn.Send(to, "", body, stomp.SendOpt.Receipt, stomp.SendOpt.Header("persistent", "true"))
	}
}

// startNeighbour fills a queue that has no consumer, and goes on sending to it until b ends.
func startNeighbour(b *testing.B, newSender func() durableSend) {
	b.Helper()
	to, body := "/queue/"+realbroker.FlowPrefix+realbroker.Name(b), make([]byte, neighbourBody)
	var senders sync.WaitGroup
	b.Cleanup(senders.Wait)
	for range neighbourSenders {
		send := newSender()
		senders.Go(func() {
			for ctx := b.Context(); ctx.Err() == nil; {
				_ = send(ctx, to, body) // only the other queue is measured
			}
		})
	}
}
