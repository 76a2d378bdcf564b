package prefetch

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

func subscription(workers int) driver.Subscription {
	return driver.Subscription{Prefetch: 256, PrefetchBytes: 1 << 20, Workers: workers}
}

var (
	fresh   = &driver.Delivery{DeliveryCount: 1}
	suspect = &driver.Delivery{DeliveryCount: 3}
)

// handle has one worker take n messages like d, and work on each.
func handle(p *Policy, n int, d *driver.Delivery, work time.Duration) {
	for range n {
		p.Ask()
		took := p.Took(d)
		time.Sleep(work)
		p.Settled(took)
	}
}

func TestSizeFollowsWhatIsSeen(t *testing.T) {
	const ms = time.Millisecond
	large := &driver.Delivery{Message: driver.Message{Body: make([]byte, 300<<10)}}
	collect := func(p *Policy, n int, d *driver.Delivery) {
		for range n {
			p.Ask()
			p.Took(d)
		}
	}
	for name, c := range map[string]struct {
		workers     int
		history     func(*Policy)
		least, most int
	}{
		"at the start":                  {1, func(*Policy) {}, 1, 1},
		"before the first message":      {8, func(p *Policy) { p.Ask(); p.Ask(); p.Ask() }, 1, 1},
		"before the pace is trusted":    {1, func(p *Policy) { handle(p, minSettled-1, fresh, 0) }, 1, 1},
		"with a quick handler":          {1, func(p *Policy) { handle(p, minSettled, fresh, 0) }, 256, 256},
		"with a 100 ms handler":         {1, func(p *Policy) { handle(p, 50, fresh, 100*ms) }, 6, 6},
		"with a slow handler":           {1, func(p *Policy) { handle(p, 50, fresh, time.Second) }, 1, 1},
		"when the handler turns slow":   {1, func(p *Policy) { handle(p, 1000, fresh, 0); handle(p, 30, fresh, 2*time.Second) }, 1, 1},
		"when it turns quick again":     {1, func(p *Policy) { handle(p, 50, fresh, time.Second); handle(p, 2000, fresh, 0) }, 256, 256},
		"among suspects":                {1, func(p *Policy) { handle(p, 50, suspect, 0) }, 1, 1},
		"when a suspect comes":          {1, func(p *Policy) { handle(p, 50, fresh, 0); handle(p, 1, suspect, 0) }, 1, 1},
		"after the suspects":            {1, func(p *Policy) { handle(p, 50, suspect, 0); handle(p, minSettled, fresh, 0) }, 256, 256},
		"among second deliveries":       {1, func(p *Policy) { handle(p, minSettled, &driver.Delivery{DeliveryCount: 2}, 0) }, 256, 256},
		"with large bodies":             {1, func(p *Policy) { handle(p, 50, large, 0) }, 4, 4},
		"when bodies turn large":        {1, func(p *Policy) { handle(p, 50, fresh, 0); handle(p, 1, large, 0) }, 4, 4},
		"when a second worker asks":     {8, func(p *Policy) { collect(p, 1, fresh); p.Ask() }, 8, 8},
		"for a batch":                   {0, func(p *Policy) { collect(p, 100, fresh) }, 100, 199},
		"for a batch above Prefetch":    {0, func(p *Policy) { collect(p, 256, fresh); p.Ask() }, 256, 256},
		"for a batch of suspects":       {0, func(p *Policy) { collect(p, 100, suspect) }, 100, 100},
		"for a batch of large messages": {0, func(p *Policy) { collect(p, 100, large) }, 100, 103},
		"when the queue is mostly empty": {1, func(p *Policy) {
			for range 10 {
				p.Ask()
				time.Sleep(time.Hour)
				p.Settled(p.Took(fresh))
			}
		}, 256, 256},
		"for a caller that settles first and works later": {0, func(p *Policy) {
			for range 50 {
				handle(p, 1, fresh, 0)
				time.Sleep(time.Second)
			}
		}, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := NewPolicy(subscription(c.workers))
				if c.history(&p); p.Size() < c.least || p.Size() > c.most {
					t.Errorf("the size is %d; want %d to %d", p.Size(), c.least, c.most)
				}
			})
		})
	}
}

func TestFixedSizeNeverChanges(t *testing.T) {
	sub := subscription(1)
	sub.FixedPrefetch = true
	p := NewPolicy(sub)
	if handle(&p, 50, suspect, 0); p.Size() != sub.Prefetch {
		t.Errorf("the size is %d", p.Size())
	}
}
