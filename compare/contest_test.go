package compare

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

// turn is how long a contender sends for in one round.
const turn = 500 * time.Millisecond

var tenBytes = []byte("0123456789")

type workload struct {
	guarantee pool.Guarantee
	senders   int
}

func (w workload) String() string { return fmt.Sprintf("%v/%d", w.guarantee, w.senders) }

type contender struct {
	name, settings string
	// rival says that the ratios are to this contender, if no other rival is faster.
	rival bool
	// sendFor returns the number of messages once the broker has them all.
	sendFor func(time.Duration) (int, error)
}

// sendingWith returns a sendFor for a Go client.
func (w workload) sendingWith(send, flush func() error) func(time.Duration) (int, error) {
	return func(d time.Duration) (int, error) {
		var over atomic.Bool
		var sent atomic.Int64
		var g errgroup.Group
		for range w.senders {
			g.Go(func() error {
				for n := int64(1); ; n++ {
					if err := send(); err != nil || over.Load() {
						sent.Add(n)
						return err
					}
				}
			})
		}
		time.Sleep(d)
		over.Store(true)
		err := g.Wait()
		if err == nil && w.guarantee == pool.BestEffort {
			err = flush()
		}
		return int(sent.Load()), err
	}
}

// brokerpool is Template.Send.
func (w workload) brokerpool(tb testing.TB, c driver.Connector, queue string) contender {
	_, t := open(tb, c)
	ctx, m := tb.Context(), pool.Message{Body: tenBytes, Guarantee: w.guarantee}
	return contender{name: "brokerpool", settings: "defaults", sendFor: w.sendingWith(
		func() error { return t.Send(ctx, queue, m) },
		func() error { return t.Flush(ctx) })}
}

// A contest gives every contender a turn in each round, on an empty queue.
type contest struct {
	workload   workload
	contenders []contender
	warmUps    int
	empty      func()
}

// run makes a round of each iteration, and returns the results as a Markdown
// table. Each round starts with another contender, so that none always follows
// the same one.
func (c contest) run(b *testing.B) string {
	rates := make([][]float64, len(c.contenders))
	rounds := 0
	round := func() {
		for n := range c.contenders {
			i := (rounds + n) % len(c.contenders)
			start := time.Now()
			sent, err := c.contenders[i].sendFor(turn)
			elapsed := time.Since(start)
			testkit.OK(b, err)
			if rounds >= c.warmUps {
				rates[i] = append(rates[i], float64(sent)/elapsed.Seconds())
			}
			c.empty()
		}
		rounds++
	}
	for range c.warmUps {
		round()
	}
	for b.Loop() {
		round()
	}
	b.ReportMetric(0, "ns/op")
	return c.rows(rates)
}

// rows gives each contender's median rate, and the median and range of its
// ratios to the fastest rival, round by round.
func (c contest) rows(rates [][]float64) string {
	var best []float64
	for i, own := range rates {
		if c.contenders[i].rival && (best == nil || median(own) > median(best)) {
			best = own
		}
	}
	var table strings.Builder
	for i, own := range rates {
		ratios := make([]float64, len(own))
		for r := range own {
			ratios[r] = own[r] / best[r]
		}
		fmt.Fprintf(&table, "| %v | %d | %s | %s | %.0f | %.2f | %.2f-%.2f |\n",
			c.workload.guarantee, c.workload.senders, c.contenders[i].name, c.contenders[i].settings,
			median(own), median(ratios), slices.Min(ratios), slices.Max(ratios))
	}
	return table.String()
}

// printTable prints the rows of one or more contests.
func printTable(rival, rows string) {
	fmt.Printf("\n| Guarantee | Senders | Client | Settings | msg/s | Ratio to %s | Range |\n|---|--:|---|---|--:|--:|--:|\n%s\n", rival, rows)
}

func median(values []float64) float64 {
	values = slices.Sorted(slices.Values(values))
	low, high := values[(len(values)-1)/2], values[len(values)/2]
	return (low + high) / 2
}

func TestRatiosAreToTheFastestRivalRoundByRound(t *testing.T) {
	c := contest{workload: workload{pool.Durable, 64}, contenders: []contender{
		{name: "slow", settings: "a", rival: true},
		{name: "fast", settings: "b", rival: true},
		{name: "other", settings: "c"},
	}}
	got := c.rows([][]float64{{10, 10, 10}, {10, 20, 40}, {50, 40, 120}})
	want := `| durable | 64 | slow | a | 10 | 0.50 | 0.25-1.00 |
| durable | 64 | fast | b | 20 | 1.00 | 1.00-1.00 |
| durable | 64 | other | c | 50 | 3.00 | 2.00-5.00 |
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
