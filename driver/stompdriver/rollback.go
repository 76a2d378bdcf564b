package stompdriver

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// When ActiveMQ refuses a SEND that is in a transaction and asks for no receipt, it normally refuses
// the COMMIT too. With rollbackOnlyOnAsyncException="false", or before version 5.14, it commits the
// other messages, and the ERROR can come after the COMMIT's receipt. No header tells the two apart.
// So before a connection relies on a COMMIT, it commits a message for rollbackCheckQueue, a
// temporary queue that does not exist.
const rollbackCheckQueue = "brokerpool.rollback-check"

type rollbackAnswer uint8

const (
	notAsked rollbackAnswer = iota
	beingAsked
	rollsBack   // the broker refuses the COMMIT
	commitsRest // it commits the other messages, or gave no clear answer
)

// A rollbackCheck is what a connection knows of how its broker treats such a COMMIT.
// conn.mu guards answer.
type rollbackCheck struct {
	answer rollbackAnswer
	done   chan struct{} // closed once answer is rollsBack or commitsRest
	// remember, if set, passes the answer on to later connections.
	remember func(rollbackAnswer)
}

// rollbackAnswers has the answer of each broker of a Connector, for as long as that broker's
// process runs, since each check puts warnings in its log.
type rollbackAnswers struct{ byHost sync.Map }

type processAnswer struct {
	process string
	answer  rollbackAnswer
}

// checkFor returns the check for a new connection. session is that header of CONNECTED. Unless the
// client chose it, ActiveMQ makes it of an ID of its process, a colon and a number.
func (a *rollbackAnswers) checkFor(host, session string) rollbackCheck {
	check := rollbackCheck{done: make(chan struct{})}
	if !strings.HasPrefix(session, "ID:") {
		return check
	}
	process := session[:strings.LastIndexByte(session, ':')]
	if known, ok := a.byHost.Load(host); ok && known.(processAnswer).process == process {
		check.answer = known.(processAnswer).answer
		close(check.done)
	}
	check.remember = func(answer rollbackAnswer) { a.byHost.Store(host, processAnswer{process, answer}) }
	return check
}

func (c *conn) askAboutRollbackLocked() {
	c.rollback.answer = beingAsked
	p := c.expectLocked(kindRequest, c.nextIDLocked())
	p.claims = append(p.claims, claim{outcome: rollbackOutcome{c}})
	c.expectLateErrorsLocked()

	b := appendTxFrame(c.batch.buf, frame.BEGIN, p.id, 0)
	// A broker that creates the queue (allowTempAutoCreationOnSend) drops the message as expired.
	b = c.appendFields(append(b, sendLine...), []field{{frame.Destination, "/remote-temp-queue/" + rollbackCheckQueue}, {expiresHeader, "1"}})
	b = stomp.AppendBody(appendID(b, frame.Transaction, p.id), "")
	c.batch.buf = appendTxFrame(b, frame.COMMIT, p.id, p.id)
}

// A rollbackOutcome takes the answer to the check's COMMIT.
type rollbackOutcome struct{ conn *conn }

func (r rollbackOutcome) Settle(err error) {
	c, answer := r.conn, commitsRest
	if errors.Is(err, driver.ErrRejected) && strings.Contains(err.Error(), "rollback only") {
		answer = rollsBack
	}
	if c.rollback.remember != nil && (err == nil || answer == rollsBack) {
		c.rollback.remember(answer)
	}
	c.mu.Lock()
	c.rollback.answer = answer
	close(c.rollback.done)
	c.expectLateErrorsLocked()
	for _, o := range c.outboxes {
		c.scheduleLocked(o)
	}
	c.unlockAndWake()
}

// awaitRollbackCheck reports whether the broker refuses a COMMIT after it has refused one of its SENDs.
func (c *conn) awaitRollbackCheck(ctx context.Context) (bool, error) {
	if err := c.lockWithRoom(ctx); err != nil {
		return false, err
	}
	ask := c.rollback.answer == notAsked
	if ask {
		c.askAboutRollbackLocked()
	}
	c.unlockAndWakeIf(ask)
	select {
	case <-c.rollback.done:
		return c.rollback.answer == rollsBack, nil // it no longer changes
	case <-ctx.Done():
		return false, ctx.Err()
	}
}
