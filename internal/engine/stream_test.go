package engine

import (
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

func TestAStreamResumesAtItsOldestUnacknowledgedOffset(t *testing.T) {
	p := newPosition(driver.StreamOffset(3))
	wantStart := func(want int64) {
		t.Helper()
		if got, guess := p.resume(); got != driver.StreamOffset(want) || guess {
			t.Errorf("it resumes at %v (a guess: %v), want offset %d", got, guess, want)
		}
	}
	wantStart(3)
	p.beginAt(5)
	for offset := range int64(3) {
		p.take(5 + offset)
	}
	delete(p.open, 5)
	delete(p.open, 7)
	wantStart(6)
	for offset, want := range map[int64][2]bool{6: {true, true}, 7: {false, true}, 8: {true, false}} {
		if wanted, again := p.take(offset); [2]bool{wanted, again} != want {
			t.Errorf("offset %d: wanted %v, again %v", offset, wanted, again)
		}
	}
	p.beginAt(8) // the stream has dropped all before that
	wantStart(8)
}

func TestAStreamThatHasDeliveredNothingResumesAtTheTimeOfItsFirstSubscription(t *testing.T) {
	p, first := newPosition(driver.StreamStart{}), time.Unix(1000, 0)
	if start, _ := p.resume(); !start.IsZero() {
		t.Errorf("the first subscription starts at %v", start)
	}
	p.subscribed(first)
	p.subscribed(first.Add(time.Hour))
	if start, guess := p.resume(); start != driver.StreamTime(first) || !guess {
		t.Errorf("it resumes at %v (a guess: %v)", start, guess)
	}
	p.setKind(noStream)
	if start, _ := p.resume(); !start.IsZero() {
		t.Errorf("a queue resumes at %v", start)
	}
}
