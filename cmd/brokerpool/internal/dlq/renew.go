package dlq

import (
	"cmp"
	"fmt"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/pool"
)

// renewedHeader holds the ID of the scan that made a copy, so that it knows the copy when that arrives.
const renewedHeader = "dlq-renewed"

// minDeliveryLimit lets a new copy be delivered once without being due itself.
const minDeliveryLimit = 2

// A renewal keeps a quorum queue from dropping messages that have only been read. It replaces
// one that has used half of the delivery limit by a copy at the end of the queue. The other
// half is for scans that are cut off.
type renewal struct {
	batch
	begun  bool // from then on each message is replaced, to keep their order
	coming int  // copies that the queue has yet to deliver
	failed int
	cause  error // of the first failure
}

func (s *scan) renewIfDue(l *letter) {
	r, limit := &s.renewal, s.state.DeliveryLimit
	due := l.DeliveryCount > limit/2
	if !due && (!r.begun || l.late) {
		return
	}
	// A copy that lacks something is made only when the alternative is to lose the message.
	if err := l.checkReceived(s.protocol); err != nil && (l.DeliveryCount < limit || l.Err != nil) {
		if due {
			r.fail(err)
		}
		return
	}
	r.begun = true
	if r.add(l) {
		s.renew()
	}
}

func (s *scan) renew() {
	letters := s.renewal.drain()
	if len(letters) == 0 {
		return
	}
	copies := make([]driver.Message, len(letters))
	for i, l := range letters {
		copies[i] = l.copy()
		copies[i].Header[renewedHeader] = s.id
		if err := l.checkReceived(s.protocol); err != nil {
			copies[i].Header[pool.DeadLetterPartial] = "it was copied at the queue's delivery limit, and " + err.Error()
			s.renewal.fail(fmt.Errorf("only a partial copy is left, since %w", err))
		}
	}
	for i, err := range s.send(s.address(s.name), copies) {
		if err == nil {
			s.renewal.coming++
			err = s.take(letters[i])
		}
		if err != nil {
			s.renewal.fail(err)
		}
	}
}

func (r *renewal) fail(err error) { r.failed, r.cause = r.failed+1, cmp.Or(r.cause, err) }

// isOwnCopy reports whether this scan made l, and notes that it has come.
func (s *scan) isOwnCopy(l *letter) bool {
	if l.Header.Get(renewedHeader) != s.id {
		return false
	}
	s.renewal.coming--
	return true
}

// finishRenewal sends the last copies. It waits to receive them all, since the queue would put those that
// are on their way as the scan ends in front of the others.
func (s *scan) finishRenewal() error {
	s.renew()
	for s.renewal.coming > 0 {
		l, _ := s.receive(s.work, s.Wait) // only their order depends on it
		if l == nil {
			break
		}
		s.isOwnCopy(l)
	}
	if s.renewal.failed == 0 {
		return nil
	}
	return fmt.Errorf("reading %s again may drop messages at its delivery limit of %d, since %s could not be replaced: %w",
		s.name, s.state.DeliveryLimit, report.Count(s.renewal.failed, "message"), s.renewal.cause)
}
