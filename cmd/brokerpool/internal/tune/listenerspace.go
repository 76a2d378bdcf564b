package tune

import (
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
)

const (
	// maxPrefetch is the largest that is tried, unless the default is larger.
	maxPrefetch = 2048
	// maxUnshared bounds the workers below level consumer, where each has a connection.
	maxUnshared = 64
	// lookAhead is how much work a listener prefetches, if Prefetch allows it.
	lookAhead = 500 * time.Millisecond
)

// A listenerSpace is the space of listeners for one handler.
type listenerSpace struct {
	ListenerOptions
	fastest float64 // the highest rate of any trial so far
}

func (o *listenerSpace) start() listenerSize {
	return o.ample(listenerSize{level: cachelevel.Consumer, workers: o.MaxWorkers, batch: 1})
}

const prefetchStage stage = "prefetch"

// steps leave the prefetch to the last, so that it holds back none of the others.
func (o *listenerSpace) steps() []step[listenerSize] {
	return []step[listenerSize]{
		{stage: "workers", title: "How many workers", weight: 4, variants: o.workerCandidates, choice: listenerSize.workersPhrase},
		{stage: levelStage, title: "Which cache level", weight: 3, variants: o.levelCandidates},
		{stage: "batch", title: "Which batch size", weight: 2, variants: o.batchCandidates, choice: listenerSize.batchPhrase},
		{stage: "batch workers", title: "How many workers for batches", weight: 2, variants: o.batchWorkerCandidates, choice: listenerSize.workersPhrase},
		{stage: prefetchStage, title: "How much prefetch", weight: 2, variants: o.prefetchCandidates, choice: listenerSize.prefetchPhrase},
	}
}

func (*listenerSpace) objections(*measurement[listenerSize]) []string { return nil }

func (*listenerSpace) alike(a, b *measurement[listenerSize]) bool { return a.candidate == b.candidate }

// mostWorkers returns how many are tried with batches of that size.
func (o ListenerOptions) mostWorkers(batch int) int { return min(o.MaxWorkers, o.room()/batch) }

// workerCandidates leave out numbers that could not come near a rate that has been seen.
func (o *listenerSpace) workerCandidates(c listenerSize) (cs []listenerSize) {
	most := o.mostWorkers(c.batch)
	for _, c.workers = range doublings(1, most) {
		if o.ceiling(c) >= o.fastest/5 || 2*c.workers >= most {
			cs = append(cs, o.ample(c))
		}
	}
	return cs
}

func (o ListenerOptions) levelCandidates(c listenerSize) []listenerSize {
	cs := []listenerSize{c}
	for _, level := range listenerLevels[1:] {
		cs = append(cs, listenerSize{level: level, workers: min(c.workers, maxUnshared), batch: 1})
	}
	return cs
}

// batchCandidates leave out a size whose calls would use up the budget. That happens only
// without BatchTime, when the handler is so slow that nothing else counts.
func (o ListenerOptions) batchCandidates(c listenerSize) []listenerSize {
	cs := []listenerSize{c}
	for _, n := range []int{10, 30, fullBatch} {
		if c.level == cachelevel.Consumer && n <= o.room() && (o.BatchTime > 0 || o.callTime(n) <= o.trialTime(listenerTrials)/4) {
			cs = append(cs, o.ample(listenerSize{level: c.level, workers: min(c.workers, o.mostWorkers(n)), batch: n}))
		}
	}
	return cs
}

func (o *listenerSpace) batchWorkerCandidates(c listenerSize) []listenerSize {
	if c.batch == 1 {
		return nil
	}
	return o.workerCandidates(c)
}

// prefetchCandidates are the default, and larger ones as far as the workers could use them.
func (o ListenerOptions) prefetchCandidates(c listenerSize) []listenerSize {
	c.prefetch = 0
	cs := []listenerSize{c}
	if c.level != cachelevel.Consumer {
		return cs
	}
	usable := float64(c.inHand()) + o.ceiling(c)*lookAhead.Seconds()
	sizes := doublings(c.defaultPrefetch(), min(maxPrefetch, o.room()))
	for i := 1; i < len(sizes) && float64(sizes[i-1]) < usable; i++ {
		c.prefetch = sizes[i]
		cs = append(cs, c)
	}
	return cs
}

// ample returns c with the largest prefetch that is tried for it.
func (o ListenerOptions) ample(c listenerSize) listenerSize {
	cs := o.prefetchCandidates(c)
	return cs[len(cs)-1]
}
