package dlq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/inspect"
	"github.com/brokerpool/brokerpool/pool"
)

const (
	// firstPause is how long a scan waits for a message before it first prompts the broker.
	firstPause = 20 * time.Millisecond
	// patience multiplies Wait while messages are known to be missing.
	patience = 5
	// maxReadOn is the most messages that a scan reads only to keep their order.
	maxReadOn = 10_000
)

var errWindowFull = errors.New("its end was not reached, since this protocol can hold only so many")

// A scan is one pass over the queue. It browses where that shows the whole queue. Elsewhere
// it holds each message unacknowledged, and the broker takes them back when the scan ends.
type scan struct {
	*Queue
	// work outlasts Ctrl-C by grace, and is for whatever must not be left half done.
	work context.Context

	id       string
	sub      driver.Subscription
	conn     driver.Conn
	consumer driver.Consumer
	browses  bool

	expected int           // how many messages the queue had, or inspect.Unknown
	read     int           // those of them that have been received
	late     int           // later ones that have been received
	held     int           // all that are unacknowledged
	waited   time.Duration // in receive, since the first late message or the last that counts in read
	ended    bool
	err      error // a failure, after which acknowledgements may not arrive
	unread   error // why it ended before the queue did, though nothing failed

	renewal renewal
}

// A purpose says whether a scan may remove messages.
type purpose bool

const (
	toLook purpose = false
	toTake purpose = true
)

// scan calls use with a new scan, and then ends that. use passes each letter that it gets to take or leave.
func (q *Queue) scan(ctx context.Context, p purpose, expected int, use func(*scan)) error {
	work, cancel := target.WithGrace(ctx, grace)
	defer cancel()
	s := &scan{Queue: q, work: work, id: rand.Text(), sub: q.subscription(q.name), expected: expected}
	if expected == 0 { // there is no need to subscribe
		use(s)
		return ctx.Err()
	}
	if err := s.subscribe(ctx, p); err != nil {
		return fmt.Errorf("read %s: %w", q.name, explainMissing(q.name, err))
	}
	use(s)
	s.readOn(ctx)
	renewErr := s.finishRenewal()
	if renewErr != nil && ctx.Err() != nil { // after Ctrl-C, the command prints no error
		q.Warn(renewErr.Error())
	}

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(q.Timeout, grace))
	defer cancel()
	s.err = cmp.Or(s.err, s.consumer.Close(closing), s.conn.Close(closing))
	err := cmp.Or(s.err, s.unread)
	if err != nil {
		err = fmt.Errorf("read %s: %w", q.name, err)
	}
	return errors.Join(err, renewErr, ctx.Err())
}

// readOn reads the rest of the queue, where stopping early could drop messages or change their order.
func (s *scan) readOn(ctx context.Context) {
	most := maxReadOn
	switch {
	case s.limited(): // what the broker has sent ahead has been counted, and may need renewing
		ctx, most = s.work, math.MaxInt
	case s.product == activeMQ, s.state.Type == "quorum":
		// These put the messages that a scan hands back behind those of an earlier one.
	default:
		return
	}
	for range most {
		l := s.next(ctx)
		if l == nil {
			return
		}
		s.leave(l)
	}
}

func (s *scan) subscribe(ctx context.Context, p purpose) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	conn, session, err := s.connect(ctx)
	if err != nil {
		return err
	}
	s.conn, err = conn, driver.ErrUnsupported
	if browser, ok := session.(inspect.Browser); ok && p == toLook {
		sub := s.sub
		sub.Prefetch = maxBatch
		s.consumer, err = browser.OpenBrowser(ctx, sub)
		s.browses = err == nil
	}
	if errors.Is(err, driver.ErrUnsupported) {
		s.warning.Do(s.warnOfCounting)
		s.consumer, err = session.OpenConsumer(ctx, s.sub)
	}
	if err != nil {
		_ = conn.Close(ctx) // it holds no message
	}
	return err
}

// next returns nil once the queue has been read, or has failed, or ctx has ended. Unless the number
// of its messages is known, it has been read when nothing but late ones has come for Wait.
func (s *scan) next(ctx context.Context) *letter {
	for !s.ended && ctx.Err() == nil {
		wait, missing := s.Wait, s.read+s.late < s.expected
		if missing {
			wait *= patience
		}
		if s.read == s.expected || s.late > 0 && s.waited > wait {
			s.end(nil)
			break
		}
		began := time.Now()
		l, err := s.receive(ctx, wait-s.waited)
		s.waited += time.Since(began)
		switch {
		case l == nil && ctx.Err() != nil:
		case l == nil && err == nil && missing:
			s.ended, s.unread = true, fmt.Errorf("only %d of its %d messages came; another consumer may have the rest", s.read+s.late, s.expected)
		case errors.Is(err, errWindowFull):
			s.ended, s.unread = true, err
		case l == nil:
			s.end(err)
		case s.isOwnCopy(l):
		case l.failedAfter(s.opened):
			if s.late == 0 {
				s.waited = 0
			}
			l.late, s.late = true, s.late+1
			return l
		default:
			s.read, s.waited = s.read+1, 0
			return l
		}
	}
	return nil
}

// end has next return nil from now on. err is nil at the end of the queue.
func (s *scan) end(err error) { s.ended, s.err = true, cmp.Or(s.err, err) }

// receive returns no letter and no error if none comes within wait, and a round trip after that.
func (s *scan) receive(ctx context.Context, wait time.Duration) (*letter, error) {
	if s.held == s.sub.Prefetch {
		return nil, fmt.Errorf("%w: %s at a time", errWindowFull, report.Count(s.held, "message"))
	}
	var silence time.Duration // the sum of the pauses, so that a stall of this process or a slow prompt is left out
	for pause, pinged := firstPause, false; ; pause = min(2*pause, max(wait/8, firstPause)) {
		brief, cancel := context.WithTimeout(ctx, pause)
		d, ack, err := s.consumer.Receive(brief)
		silent := brief.Err() != nil
		cancel()
		switch {
		case err == nil:
			s.held++
			return &letter{Delivery: d, ack: ack}, nil
		case !silent || ctx.Err() != nil:
			return nil, err
		case pinged:
			return nil, nil
		}
		silence += pause
		pinged = silence > wait
		if err := s.prompt(ctx, pinged); err != nil {
			return nil, err
		}
	}
}

// prompt has the broker deliver what it has. The answer to a ping comes behind any message that is on its way.
func (s *scan) prompt(ctx context.Context, ping bool) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	if s.product == activeMQ {
		// It reads further pages of a queue only when something happens there, such as a new consumer.
		c, err := s.factory.Consumer(ctx, pool.ConsumerConfig{Destination: s.sub.Destination.String(), Selector: "1 = 0", Prefetch: 1})
		if err == nil {
			err = c.Close(ctx)
		}
		if err != nil {
			return err
		}
	}
	if !ping {
		return nil
	}
	return s.conn.Ping(ctx)
}

// take acknowledges l, which removes it unless the scan browses. A failure ends the scan.
func (s *scan) take(l *letter) error {
	s.held--
	err := l.ack.Ack(s.work, nil)
	if err != nil {
		s.end(err)
	}
	return err
}

// leave keeps l in the queue.
func (s *scan) leave(l *letter) {
	if s.browses {
		_ = s.take(l) // the scan reports a failure
	} else if s.limited() {
		s.renewIfDue(l)
	}
}
