package stompdriver

import (
	"context"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// sendThroughOutbox is Send for a message to ActiveMQ outside a transaction.
func (p *producer) sendThroughOutbox(ctx context.Context, t *driver.Transfer) error {
	c, m := p.conn, &t.Message
	o, err := c.outboxes.LockWithRoom(ctx, p.to, m.Guarantee)
	if err != nil {
		return fault.NotSent(err)
	}
	b, _, err := p.appendHeadLocked(o.Buffer(), t, int64(len(m.Body)), false)
	if err != nil {
		c.w.Unlock()
		return fault.NotSent(err)
	}
	o.AddAndUnlock(t, p.session.Session.Begin(t), append(append(b, m.Body...), 0), len(m.Body), len(m.Header) > 0 && c.dialect.interprets(m.Header))
	return nil
}

// outboxConn is a conn as an activemq.Conn.
type outboxConn struct {
	*conn
	*dial.Writer
}

func (c outboxConn) WriteLocked(p activemq.Pending, messages []activemq.Message) {
	r := c.Receipts.ExpectNext()
	r.Extra.pending = p
	if p.Method == activemq.Group {
		c.Buf = appendTxFrame(c.Buf, frame.BEGIN, r.ID, 0)
	}
	for i := range messages {
		m := &messages[i]
		r.Sends = append(r.Sends, m.Send)
		c.GrowLocked()
		switch {
		case p.Method == activemq.Group:
			c.Buf = appendWithID(c.Buf, m.Data, frame.Transaction, r.ID)
		case i == len(messages)-1:
			c.Buf = appendWithID(c.Buf, m.Data, frame.Receipt, r.ID)
		default:
			c.Buf = append(c.Buf, m.Data...)
		}
	}
	if p.Method == activemq.Group {
		c.Buf = appendTxFrame(c.Buf, frame.COMMIT, r.ID, r.ID)
	}
}

func (c outboxConn) CheckRollbackLocked() {
	id := c.Receipts.ExpectNext(base.Request(rollbackOutcome{c.conn})).ID
	// A broker that creates the queue (allowTempAutoCreationOnSend) drops the message as expired.
	fields := []field{{frame.Destination, "/remote-temp-queue/" + activemq.RollbackCheckQueue}, {expiresHeader, "1"}}
	c.Buf = appendTxFrame(c.enc.appendTxSend(c.Buf, id, fields), frame.COMMIT, id, id)
}

// A rollbackOutcome takes the answer to the rollback check's COMMIT.
type rollbackOutcome struct{ conn *conn }

func (r rollbackOutcome) Settle(err error) {
	c := r.conn
	c.w.Lock()
	c.attribution.ExpectLateErrors()
	c.outboxes.RollbackCheckedLocked(err)
	c.w.UnlockAndWake()
}
