package rabbitmq

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/brokerpool/brokerpool/driver"
)

func TestNackIsARejectionOnlyIfItsQueueAnswersAfterwardsAndInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers, results := make(chan error), make(chan error, 3)
		nacks := NewNackResolver(func(f func()) { go f() }, 64, func(string) error { return <-answers })
		nack := func() {
			nacks.Resolve(Route{Key: "q"}, func(err error) { results <- err })
			synctest.Wait()
		}
		want := func(class error) {
			t.Helper()
			if err := <-results; !errors.Is(err, class) || errors.Is(err, driver.ErrDestinationGone) {
				t.Fatalf("got %v; want %v", err, class)
			}
		}

		// The first answer says nothing about the two nacks that follow its probe, which share the next.
		nack()
		nack()
		nack()
		answers <- nil
		want(driver.ErrRejected)
		answers <- driver.ErrDestinationGone
		want(driver.ErrOutcomeUnknown)
		want(driver.ErrOutcomeUnknown)

		// While an answer is late, the queue is not probed again and nothing waits.
		nack()
		want(driver.ErrOutcomeUnknown)
		if nack(); len(results) == 0 {
			t.Fatal("a nack waits for a queue that is known to be silent")
		}
		want(driver.ErrOutcomeUnknown)
		answers <- nil
		synctest.Wait()

		nack()
		answers <- nil
		want(driver.ErrRejected)
	})
}
