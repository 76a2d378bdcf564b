package tune

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

// When the stages and the checks are due, and when they are cut short, as shares of the
// budget. What one leaves over goes to the next, and the rest is for cleaning up.
const (
	stagesDue = 0.72
	stagesCut = 0.80
	checkDue  = 0.95
	checkCut  = 0.97
)

// A budget is the time that the searches of one run share.
type budget struct {
	begin    time.Time
	total    time.Duration
	shuffle  func(n int, swap func(i, j int))
	progress *report.Progress
	shown    int // steps of the progress bar
}

func (c Common) newBudget() *budget {
	return &budget{begin: time.Now(), total: c.Budget, shuffle: rand.Shuffle, progress: c.Progress}
}

func (b *budget) at(share float64) time.Time {
	return b.begin.Add(time.Duration(share * float64(b.total)))
}

// show moves the progress bar up to the present.
func (b *budget) show(label string) {
	if b.shown == 0 {
		b.progress.Start(100)
	}
	for due := int(100 * time.Since(b.begin).Seconds() / b.total.Seconds()); b.shown <= due; b.shown++ {
		b.progress.Step(label)
	}
}

func (b *budget) tooSlow() error {
	return fmt.Errorf("the broker is too slow, or has stopped answering: nothing could be compared in %v; raise --budget", b.total)
}

// partWay returns when part of whole is over, if whole runs from now to end.
func partWay(end time.Time, part, whole int) time.Time {
	return time.Now().Add(time.Until(end) * time.Duration(part) / time.Duration(max(whole, 1)))
}
