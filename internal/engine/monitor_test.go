package engine

import (
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/memdriver"
)

// An answer takes no lock, so it can come between a tick and the monitor's decision to stop.
func TestTheMonitorOutlastsAStallThatEndsJustAfterATick(t *testing.T) {
	withPool(t, Config{}, func(t *testing.T, p *Pool, b *memdriver.Broker) {
		answer, sent := make(chan struct{}), make(chan error)
		b.Set(memdriver.Deliver, memdriver.Until(answer))
		go func() { sent <- p.NewSender().Send(t.Context(), queue, &driver.Message{}) }()
		pass(2 * reportTicks * tick)
		if n := p.Stats().StalledDestinations; n != 1 {
			t.Errorf("%d destinations have stalled, want 1", n)
		}

		p.mu.Lock()
		p.observeLocked()
		close(answer)
		wantError(t, <-sent, nil)
		if !p.routes.activeLocked() {
			t.Error("the monitor would stop, and leave the destination ranked as stalled")
		}
		p.mu.Unlock()

		pass(time.Second)
		if n := p.Stats().StalledDestinations; n != 0 {
			t.Errorf("%d destinations have stalled, want 0", n)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.routes.monitoring {
			t.Error("the monitor still runs")
		}
	})
}
