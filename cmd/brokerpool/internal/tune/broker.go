package tune

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/driver"
)

const (
	// A real broker's queues hold no more than these, or else four messages
	// for each sender or worker.
	backlogMessages = 20_000
	backlogBytes    = 32 << 20
	// discardedMessages bounds the latencies that a trial keeps, where no backlog does.
	discardedMessages = 2_000_000
	// maxDials keeps a trial at level none from using up the machine's ports.
	maxDials = 500
	// maxOutage is how long a trial waits for a broker that is down.
	maxOutage = 10 * time.Second
)

// A broker is where trials run.
type broker struct {
	connector driver.Connector
	queues    []string
	// empty is nil if the broker keeps no messages.
	empty func(ctx context.Context, queue string) error
}

// maxBacklog returns how many messages the queues may hold, for so many senders or workers.
func (c Common) maxBacklog(goroutines int) int {
	return max(min(backlogMessages, backlogBytes/max(c.Size, 1)), 4*goroutines)
}

// body returns bytes that do not compress.
func (c Common) body() []byte {
	body := make([]byte, c.Size)
	_, _ = rand.Read(body) // cannot fail
	return body
}

// trialTime returns how long to measure for, so that about n trials fit the budget.
func (c Common) trialTime(n int) time.Duration {
	return min(max(c.Budget/time.Duration(n), 20*time.Millisecond), 2*time.Second)
}

// onTarget calls search with a broker that has so many queues. It cleans up after it,
// even if ctx ends. If only that fails, it returns the result with the error.
func (c Common) onTarget(ctx context.Context, where target.Options, queues int, search func(context.Context, broker, *budget) (*Result, error)) (res *Result, err error) {
	b := c.newBudget()
	t, err := target.Open(ctx, where)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.Close(ctx)) }()
	defer c.Progress.Clear()

	on := broker{connector: t.Connector, queues: make([]string, queues), empty: t.Empty}
	if t.Embedded != nil && where.Embedded.Discard {
		on.empty = nil
	}
	for i := range on.queues {
		if on.queues[i], err = t.QueueOfType(ctx, fmt.Sprint("tune-", i), c.QueueType); err != nil {
			return nil, err
		}
	}
	if res, err = search(ctx, on, b); err != nil {
		return nil, err
	}
	settings := t.Settings()
	if c.QueueType != "" {
		settings = append(settings, report.Setting{Key: "queue_type", Value: c.QueueType.String()})
	}
	res.Report.Settings = append(settings, res.Report.Settings...)
	if t.Embedded != nil {
		res.Report.Notes = append(res.Report.Notes, "The embedded test broker has no disk and shares this machine. Use --url for an answer that holds on yours.")
	}
	return res, nil
}
