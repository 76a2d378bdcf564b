package consumer

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"sync"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/scalar"
	"github.com/brokerpool/brokerpool/pool"
)

// A transaction holds what one attempt of a Transacted handler sends.
type transaction struct {
	sub    *engine.Subscription
	driver driver.Tx

	mu      sync.Mutex
	replies []reply // to send after the commit
	ended   bool
}

type reply struct {
	to      string
	message pool.Message
}

func (t *transaction) replyLater(to string, m pool.Message) error {
	if err := m.Validate(); err != nil {
		return fault.NotSent(err)
	}
	m.Body, m.Header = bytes.Clone(m.Body), maps.Clone(m.Header)
	scalar.Unshare(m.Header)
	if m.Priority != nil {
		m.Priority = new(*m.Priority)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return fault.NotSent(fmt.Errorf("transaction is %w", pool.ErrClosed))
	}
	t.replies = append(t.replies, reply{to, m})
	return nil
}

// end returns the replies, and refuses any more.
func (t *transaction) end() []reply {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	return t.replies
}

// attemptInTx is attempt for a Transacted listener. After any failure but the
// handler's it drops the subscription, since only a new one shows what the
// broker still holds.
func (w *worker) attemptInTx(m engine.Received, d *Delivery, refused bool) error {
	// A broker does not say whose send it refuses, so every transaction on the
	// connection fails with it. Trying each of them alone finds the culprit.
	if refused {
		w.inTx.Lock()
		defer w.inTx.Unlock()
	} else {
		w.inTx.RLock()
		defer w.inTx.RUnlock()
	}
	if w.intake.Err() != nil {
		return nil
	}
	tx, err := m.Sub.Begin(w.work)
	if err != nil {
		w.receiver.Abandon(m.Sub, err)
		return nil
	}
	d.tx = &transaction{sub: m.Sub, driver: tx}
	attempt := d.Attempt
	err = w.call(d)
	replies := d.tx.end()
	if err != nil {
		if lost := tx.Rollback(w.work); lost != nil {
			w.receiver.Abandon(m.Sub, lost)
			if fault.FromBroker(lost) {
				w.noteRefusedTx(m, failure{attempt, errors.Join(err, lost)}, refused)
				return nil
			}
		}
		return err
	}

	if err = m.Ack.Ack(w.work, tx); err == nil {
		err = tx.Commit(w.work)
	}
	if err != nil {
		if fault.FromBroker(err) {
			w.noteRefusedTx(m, failure{attempt, err}, refused)
		}
		w.receiver.Abandon(m.Sub, err)
		return nil
	}
	w.counts.handled.Add(1)
	for _, r := range replies {
		if err := unlessGone(w.sender.Send(w.work, r.to, &r.message)); err != nil {
			w.logs.reply.Warn(w.log, "cannot send a reply after its commit", zap.Error(err))
		}
	}
	return nil
}

// noteRefusedTx remembers, for m's next delivery, that the broker refused its transaction or
// ended the connection over it. That counts as an attempt if no other transaction can be the
// cause, or a send that is always refused would loop.
func (w *worker) noteRefusedTx(m engine.Received, f failure, refusedBefore bool) {
	if m.ID == "" {
		return
	}
	if alone := refusedBefore || w.shared == nil || w.cfg.MaxConcurrency == 1; alone {
		w.counts.failures.Add(1)
	} else {
		f.attempts--
	}
	w.failedCommits.Add(m.ID, f)
}
