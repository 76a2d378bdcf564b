package prefetch

import (
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

const (
	// lookAhead is how much work a subscription holds beyond its messages in progress. It hides
	// any round trip that is shorter. The size shrinks only once it holds twice as much.
	lookAhead = 500 * time.Millisecond

	// minSettled is how many messages in a row must be settled, none of them a suspect,
	// before their pace is trusted.
	minSettled = 4

	// minSamples is the least number of messages that the pace is averaged over.
	minSamples = 8
)

// A Policy watches a consumer's calls, and says how many unacknowledged messages it
// should hold. Its user guards it with a lock.
//
// Each call to Receive is one call to Ask, and then one to Took or GaveUp.
type Policy struct {
	sub   driver.Subscription
	start time.Time
	size  int

	inProgress int // received and not settled
	waiting    int // calls to Receive
	// peak is the most that those two have lately added up to. nextPeak replaces it
	// after untilNextPeak more settlements.
	peak, nextPeak, untilNextPeak int

	bodySize     int  // of a recent message, erring on the large side; 0 before the first
	suspect      bool // the latest message was a suspect
	settledInRow int  // settlements since the latest suspect

	// handling runs from receiving a message to settling it. A caller may settle
	// first and work later, so away counts the time for which nobody is in Receive.
	handling, away movingAverage
	leftAt         time.Duration // when the last caller left Receive
	awaySinceTook  time.Duration // time with nobody in Receive, since the latest message
}

type movingAverage struct {
	value   time.Duration
	samples int
}

func (m *movingAverage) add(sample time.Duration, over int) {
	m.samples = min(m.samples+1, max(over, minSamples))
	m.value += (sample - m.value) / time.Duration(m.samples)
}

// A Timestamp is when a message was received.
type Timestamp time.Duration

// NewPolicy returns the policy for sub.
func NewPolicy(sub driver.Subscription) Policy {
	sub.FixedPrefetch = sub.FixedPrefetch || sub.Replies || sub.Prefetch <= 1
	p := Policy{sub: sub, start: time.Now(), size: 1, peak: 1}
	if sub.FixedPrefetch {
		p.size = sub.Prefetch
	}
	return p
}

// Size returns how many unacknowledged messages to hold, from 1 to Prefetch.
func (p *Policy) Size() int { return p.size }

// Ask notes that a call to Receive has begun.
func (p *Policy) Ask() {
	if p.waiting++; p.waiting == 1 && p.bodySize > 0 {
		p.awaySinceTook += time.Since(p.start) - p.leftAt
	}
	p.meetDemand()
}

// GaveUp notes that a call to Receive has ended with no message.
func (p *Policy) GaveUp() {
	p.waiting--
	p.leftAt = time.Since(p.start)
}

// Took notes that a call to Receive has returned d.
func (p *Policy) Took(d *driver.Delivery) Timestamp {
	p.GaveUp()
	p.inProgress++
	p.bodySize = max(1, len(d.Body), p.bodySize-p.bodySize/16-1)
	if p.suspect = d.Suspect() && !p.sub.Scans; p.suspect {
		p.settledInRow = 0
	}
	p.away.add(p.awaySinceTook, p.size)
	p.awaySinceTook = 0
	p.meetDemand()
	return Timestamp(p.leftAt)
}

// Settled notes that a message has been acknowledged or requeued.
func (p *Policy) Settled(took Timestamp) {
	p.inProgress--
	p.handling.add(time.Since(p.start)-time.Duration(took), p.size)
	if !p.suspect {
		p.settledInRow = min(p.settledInRow+1, minSettled)
	}
	if p.untilNextPeak--; p.untilNextPeak < 0 {
		p.peak, p.nextPeak = max(p.nextPeak, 1), p.inProgress+p.waiting
		p.untilNextPeak = 2 * p.peak
	}
	p.followPace()
}

// startOver forgets the pace, and holds only what is asked for until it is known again.
func (p *Policy) startOver() {
	p.size, p.settledInRow, p.handling, p.away = min(p.peak, p.sub.Prefetch), 0, movingAverage{}, movingAverage{}
}

// meetDemand makes room for a message for each caller, once the first message has
// shown what the queue holds.
func (p *Policy) meetDemand() {
	if p.bodySize == 0 {
		return
	}
	need := p.inProgress + p.waiting
	p.peak, p.nextPeak = max(p.peak, need), max(p.nextPeak, need)
	if need <= p.size {
		return
	}
	if !p.suspect {
		// The other workers are about to ask too, and so is a caller that collects a batch.
		need = max(need+p.batchRoom(need), p.sub.Workers)
	}
	p.size = min(need, p.sub.Prefetch)
}

// batchRoom returns how far to prefetch beyond n messages, for a pull consumer that holds
// or awaits so many.
func (p *Policy) batchRoom(n int) int {
	if p.sub.Workers > 0 || p.suspect {
		return 0
	}
	return p.withinBytes(n - 1)
}

func (p *Policy) withinBytes(messages int) int {
	if p.sub.PrefetchBytes <= 0 {
		return messages
	}
	return min(messages, p.sub.PrefetchBytes/p.bodySize)
}

// followPace changes the size only by large steps, since some protocols pay round
// trips for each.
func (p *Policy) followPace() {
	if p.sub.FixedPrefetch {
		return
	}
	ideal := p.sizeFor(lookAhead)
	switch {
	case ideal >= min(2*p.size, p.sub.Prefetch):
		p.size = ideal
	case ideal < p.size && max(p.sizeFor(2*lookAhead), p.peak+p.batchRoom(p.peak), p.idleWorkers()) < p.size:
		p.size = ideal
	}
}

// idleWorkers returns how many workers may ask at any moment.
func (p *Policy) idleWorkers() int {
	if p.suspect {
		return 0
	}
	return p.sub.Workers
}

// sizeFor returns the size that holds the messages in progress, and work for the given time.
func (p *Policy) sizeFor(work time.Duration) int {
	if p.settledInRow < minSettled {
		return min(p.peak, p.sub.Prefetch)
	}
	each := max(p.handling.value/time.Duration(p.peak), p.away.value, time.Microsecond)
	return min(p.peak+p.withinBytes(int(work/each)), p.sub.Prefetch)
}
