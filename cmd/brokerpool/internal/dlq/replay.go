package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inspect"
)

// ReplayOptions say where a replay may send messages.
type ReplayOptions struct {
	// DryRun only reads the queue, as List does.
	DryRun bool
	// To, if set, is the queue to use in place of each message's origin.
	To string
	// Topics allows origins that are topics or exchanges.
	Topics bool
}

// A replay is a scan that sends messages to their origins.
type replay struct {
	*scan
	ReplayOptions
	origins map[string]*origin
	batch   batch
	chosen  int // how many count against Limit
	result  *Result
}

// Replay sends each message that the filter chooses to its origin, and removes it once that
// is confirmed. It returns what it did, also with an error. A message that had to stay is an error.
func (q *Queue) Replay(ctx context.Context, o ReplayOptions) (*Result, error) {
	result := &Result{dryRun: o.DryRun}
	if o.To != "" {
		if _, err := q.parseQueue(o.To); err != nil {
			return result, fmt.Errorf("--to: %w", err)
		}
	}
	expected, countErr := q.state.Depth, error(nil)
	if expected == inspect.Unknown && !o.DryRun {
		// A dry run counts the messages, so that the replay cannot go on with those that fail again.
		counting := o
		counting.DryRun = true
		if expected, countErr = q.replay(ctx, counting, expected, new(Result)); countErr != nil && !errors.Is(countErr, errWindowFull) {
			return result, countErr
		}
	}
	_, err := q.replay(ctx, o, expected, result)
	if err != nil && result.Sent > 0 && !o.DryRun && !result.acknowledged {
		q.Warn("the broker may have missed the last acknowledgements, so some messages that were replayed may also be in " + q.name)
	}
	if result.Left > 0 {
		err = errors.Join(err, fmt.Errorf("%s could not be replayed, and stayed in %s: %w", report.Count(result.Left, "message"), q.name, result.firstCause))
	}
	return result, cmp.Or(err, countErr)
}

// replay makes one scan, and returns how many of the queue's messages it has read.
func (q *Queue) replay(ctx context.Context, o ReplayOptions, expected int, result *Result) (read int, err error) {
	r := &replay{ReplayOptions: o, origins: make(map[string]*origin), result: result}
	err = q.scan(ctx, purpose(!o.DryRun), expected, func(s *scan) {
		r.scan = s
		defer q.Progress.Clear()
		q.Progress.Start(expected)
		for q.Limit <= 0 || r.chosen < q.Limit {
			l := s.next(ctx)
			if l == nil {
				break
			}
			r.consider(l)
			r.showProgress()
		}
		if ctx.Err() == nil && s.err == nil {
			r.flush()
		}
		for _, l := range r.batch.drain() {
			s.leave(l)
		}
	})
	if r.scan == nil { // it could not subscribe
		return 0, err
	}
	result.acknowledged = r.err == nil
	return r.read, err
}

func (r *replay) showProgress() {
	switch {
	case r.read%32 != 1:
	case r.DryRun:
		r.Progress.Show(r.read, "read "+report.Count(r.read, "message"))
	default:
		r.Progress.Show(r.read, "replayed "+report.Count(r.result.Sent, "message"))
	}
}

// consider adds l to the batch, or leaves it.
func (r *replay) consider(l *letter) {
	switch {
	case l.late:
		r.result.Late++
	case !r.chooses(l):
		r.result.Skipped++
	default:
		if err := cmp.Or(l.checkCopied(), l.checkReceived(r.protocol), r.originOf(l).closed); err != nil {
			r.result.add(l, err)
			break
		}
		r.chosen++
		if r.DryRun {
			r.result.add(l, nil)
			break
		}
		if r.batch.add(l) {
			r.flush()
		}
		return
	}
	r.leave(l)
}

// flush replays the batch, one origin after another, so that one's failure cannot cut off another's messages.
func (r *replay) flush() {
	var order []*origin
	byOrigin := make(map[*origin][]*letter)
	for _, l := range r.batch.drain() {
		o := r.originOf(l)
		if byOrigin[o] == nil {
			order = append(order, o)
		}
		byOrigin[o] = append(byOrigin[o], l)
	}
	for _, o := range order {
		letters := byOrigin[o]
		for ; !o.proven && len(letters) > 1; letters = letters[1:] {
			r.deliver(o, letters[:1])
		}
		r.deliver(o, letters)
	}
}

// deliver sends letters to o, and removes those that it has confirmed.
func (r *replay) deliver(o *origin, letters []*letter) {
	outcomes := r.sendTo(o, letters)
	for i, l := range letters {
		err := outcomes[i]
		r.result.add(l, err)
		if err == nil {
			o.proven = true
			_ = r.take(l) // the scan reports a failure
			continue
		}
		r.leave(l)
		if o.closed == nil && !isUnfit(err) {
			o.closed = errors.New("an earlier message for this origin failed")
		}
	}
}

func (r *replay) sendTo(o *origin, letters []*letter) []error {
	if o.closed != nil {
		return slices.Repeat([]error{o.closed}, len(letters))
	}
	originals := make([]driver.Message, len(letters))
	for i, l := range letters {
		originals[i] = l.original()
		originals[i].Mandatory = o.queue == "" && r.product == rabbitMQ
	}
	outcomes := r.send(o.to, originals)
	// The queue may have been deleted since it was last looked for.
	if r.confirmsUnrouted() && slices.Contains(outcomes, nil) {
		if err := r.checkExists(o); err != nil {
			return slices.Repeat([]error{fmt.Errorf("%w: %w", driver.ErrOutcomeUnknown, err)}, len(letters))
		}
	}
	return outcomes
}

// isUnfit reports whether a send failed because of its message, and not of its destination.
func isUnfit(err error) bool {
	return errors.Is(err, driver.ErrNotSent) &&
		(errors.Is(err, driver.ErrInvalid) || errors.Is(err, driver.ErrUnsupported) || errors.Is(err, driver.ErrTooLarge))
}
