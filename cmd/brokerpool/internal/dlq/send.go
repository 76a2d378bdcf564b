package dlq

import (
	"context"
	"errors"
	"slices"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/producer"
)

// Limits on the messages that are in flight together.
const (
	maxBatch      = 256
	maxBatchBytes = 16 << 20
)

// A batch is letters that wait to be sent.
type batch struct {
	letters []*letter
	bytes   int
}

// add reports whether the batch is now full.
func (b *batch) add(l *letter) bool {
	b.letters, b.bytes = append(b.letters, l), b.bytes+len(l.Body)
	return len(b.letters) >= maxBatch || b.bytes >= maxBatchBytes
}

func (b *batch) drain() (letters []*letter) {
	letters, *b = b.letters, batch{}
	return letters
}

// send sends the messages in order, and returns each one's outcome. It sends none once the scan's
// connection has gone, since their letters could not be removed.
func (s *scan) send(to driver.Destination, messages []driver.Message) []error {
	if lost := s.conn.Err(); lost != nil {
		return slices.Repeat([]error{lost}, len(messages))
	}
	ctx, cancel := context.WithTimeout(s.work, s.Timeout)
	defer cancel()
	err := s.template.SendBatch(ctx, to.String(), messages)
	if failed, ok := errors.AsType[*producer.BatchError](err); ok {
		return failed.Outcomes
	}
	return slices.Repeat([]error{err}, len(messages))
}
