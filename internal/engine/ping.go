package engine

import "context"

// Ping makes a round trip to the broker, dialling if it must. It fails while the broker blocks
// publishers, even though a connection that has not published would answer.
func (p *Pool) Ping(ctx context.Context) error {
	if err := p.blockReason(); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		c, err := p.attachHealthiest(ctx)
		if err != nil {
			return p.explainBlock(err)
		}
		err = c.driver.Ping(ctx)
		c.pingIfTimedOut(err)
		lost := c.driver.Err() != nil
		p.mu.Lock()
		p.detachLocked(c)
		p.mu.Unlock()
		if err == nil || !lost || ctx.Err() != nil || tries > p.maxRepeats() {
			return p.explainBlock(err)
		}
	}
}

// attachHealthiest returns a connection that the caller is now a user of.
func (p *Pool) attachHealthiest(ctx context.Context) (*conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c, err := p.attachLocked(ctx, new(p.newWaitLimit()), &p.reconnect.waitingOther, p.healthiestLocked)
	if err == nil {
		p.countUseLocked(c)
	}
	return c, err
}

// healthiestLocked returns the connection whose destinations delay others least, or nil.
func (p *Pool) healthiestLocked() (best *conn) {
	for _, c := range p.conns {
		if p.lendsLocked(c) && (best == nil || c.worstLocked(nil) < best.worstLocked(nil)) {
			best = c
		}
	}
	return best
}
