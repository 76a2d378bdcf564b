package testbroker

import "github.com/go-stomp/stomp/v3/frame"

const (
	maxTransactionBytes = 1 << 30
	// publicationCost is what a send adds to its transaction's size, besides its bytes.
	publicationCost = 64
)

// transaction is the work put off until a COMMIT. Broker.mu guards it.
type transaction struct {
	sends []publication
	acks  []transactedAck
	size  int
	// rollbackOnly says that one of its SENDs was refused, so that COMMIT fails.
	rollbackOnly bool
}

// transactedAck is an ACK or NACK within a transaction.
type transactedAck struct {
	sub *subscription
	delivery
	result ackResult
}

func unknownTransaction(id []byte) error { return refusef("unknown transaction %q", id) }

// transact carries out a BEGIN, COMMIT or ABORT.
func (c *Conn) transact(req *request) error {
	id := req.Get(frame.Transaction)
	_, open := c.transactions[string(id)]
	switch {
	case id == nil:
		return refusef("%s has no transaction header", req.Command)
	case req.Command == frame.BEGIN && open:
		return refusef("transaction %q has already begun", id)
	case req.Command == frame.BEGIN:
		if c.transactions == nil {
			c.transactions = map[string]*transaction{}
		}
		c.transactions[string(id)] = &transaction{}
		c.b.stats.Transactions++
	case !open:
		return unknownTransaction(id)
	case req.Command == frame.COMMIT && c.transactions[string(id)].rollbackOnly:
		c.abort(string(id))
		return refusef("COMMIT FAILED: Transaction marked rollback only")
	case req.Command == frame.COMMIT:
		c.commit(string(id))
	default:
		c.abort(string(id))
	}
	return nil
}

func (c *Conn) sendInTransaction(id []byte, p publication) error {
	tx := c.transactions[string(id)]
	if tx == nil {
		return unknownTransaction(id)
	}
	if limit := c.b.cfg.MaxUncommitted; limit > 0 && len(tx.sends) >= limit {
		c.abort(string(id))
		return refusef("transaction %q has reached its limit of %d messages", id, limit)
	}
	if tx.size += publicationCost; p.msg != nil {
		tx.size += p.msg.size()
	}
	if tx.size > maxTransactionBytes {
		return &refusal{text: "transaction is over the limit of 1 GiB", then: endConn}
	}
	tx.sends = append(tx.sends, p)
	return nil
}

// markRollbackOnly is called for each refused frame. The caller does not hold Broker.mu.
func (c *Conn) markRollbackOnly(req *request) {
	if cfg := &c.b.cfg; !cfg.SurviveErrors || cfg.NoAsyncRollback || req.Command != frame.SEND || req.Get(frame.Receipt) != nil {
		return
	}
	c.lock()
	defer c.b.mu.Unlock()
	if tx := c.transactions[string(req.Get(frame.Transaction))]; tx != nil {
		tx.rollbackOnly = true
	}
}

func (c *Conn) takeTransaction(id string) *transaction {
	tx := c.transactions[id]
	delete(c.transactions, id)
	c.b.stats.Transactions--
	return tx
}

// commit is atomic on disk too: the journal is only written between holds of Broker.mu.
func (c *Conn) commit(id string) {
	tx := c.takeTransaction(id)
	for _, v := range tx.acks {
		v.sub.queue.settle(v.msg, v.result)
		if v.msg.persistent {
			c.mustSync(c.b.store.journal)
		}
	}
	tx.dispatch()
	for _, p := range tx.sends {
		c.mustSync(c.b.publish(p, true))
	}
}

func (c *Conn) abort(id string) {
	tx := c.takeTransaction(id)
	for _, v := range tx.acks {
		if v.sub.cancelled {
			v.sub.queue.putBack(v.msg)
		} else {
			v.sub.unacked.restore(v.delivery)
		}
	}
	tx.dispatch()
}

// dispatch sends out again whatever the transaction's end has returned to a queue.
func (tx *transaction) dispatch() {
	for _, v := range tx.acks {
		v.sub.queue.dispatch()
	}
}
