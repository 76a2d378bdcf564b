package openwiredriver

import (
	"encoding/binary"

	"github.com/brokerpool/brokerpool/driver/internal/activemq"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/openwiredriver/internal/wire"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// outboxConn is a conn as an activemq.Conn. The Data of each message is its producer's number in
// 8 bytes, and then its encoded payload. Its envelope is encoded only as it is written, since
// that uses the cache.
type outboxConn struct {
	*conn
	*dial.Writer
}

func (c outboxConn) WriteLocked(pending activemq.Pending, messages []activemq.Message) {
	r := c.Receipts.ExpectNext()
	r.Extra = receiptExtra{stores: true, pending: pending}
	var e wire.Envelope
	if pending.Method == activemq.Group {
		e.Transaction = c.beginLocked()
		r.Extra.commits = e.Transaction.Value
	}
	var p *producer
	for i := range messages {
		m := &messages[i]
		if number := int64(binary.LittleEndian.Uint64(m.Data)); p == nil || p.id.Value != number {
			if p = c.producers[number]; p != nil {
				e.Destination = p.address
			} else {
				p = c.anonymousLocked()
				e.Destination, _ = c.dialect.destinationID(pending.Destination()) // OpenProducer has checked it
			}
		}
		if i == len(messages)-1 && pending.Method != activemq.Group {
			e.Header = requiring(r.ID)
		}
		p.numberLocked(&e)
		c.GrowLocked()
		c.Buf = c.encoder.AppendMessage(c.Buf, &e, m.Data[8:], 0)
		r.Sends = append(r.Sends, m.Send)
	}
	if pending.Method == activemq.Group {
		c.appendLocked(c.transactionInfo(e.Transaction, wire.Commit, r.ID))
	}
}

// anonymousLocked returns the connection's producer with no destination, and opens it if need be.
// It sends the rollback check, and the messages of producers that have been closed.
func (c *conn) anonymousLocked() *producer {
	if c.anonymous == nil {
		c.anonymous = &producer{id: wire.ID{Type: wire.ProducerID, Name: c.id.Name, Value: c.nextNumber()}}
		c.appendLocked(&wire.SessionInfo{Session: c.ownSession()})
		c.appendLocked(&wire.ProducerInfo{Producer: c.anonymous.id})
	}
	return c.anonymous
}

func (c outboxConn) CheckRollbackLocked() {
	m := &wire.Message{
		Envelope: wire.Envelope{Destination: wire.ID{Type: wire.TempQueue, Name: activemq.RollbackCheckQueue}},
		// A broker that creates the queue (allowTempAutoCreationOnSend) drops the message as expired.
		Payload: wire.Payload{Kind: wire.EmptyMessage, Expiration: 1},
	}
	c.anonymousLocked().numberLocked(&m.Envelope)
	m.Transaction = c.beginLocked()
	c.appendLocked(m)
	r := c.Receipts.ExpectNext(base.Request(rollbackOutcome{c.conn}))
	r.Extra.commits = m.Transaction.Value
	c.appendLocked(c.transactionInfo(m.Transaction, wire.Commit, r.ID))
}

// A rollbackOutcome takes the response to the rollback check's commit.
type rollbackOutcome struct{ conn *conn }

func (r rollbackOutcome) Settle(err error) {
	c := r.conn
	c.Writer.Lock()
	c.attribution.ExpectLateErrors()
	c.outboxes.RollbackCheckedLocked(err)
	c.Writer.UnlockAndWake()
}
