package base_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestAbandonCallsOnlyTheUnwrittenNotSent(t *testing.T) {
	receipts := base.NewReceipts[struct{}](newConn())
	written, doubted, queued, waiting := make(base.Answer, 1), make(base.Answer, 1), make(base.Answer, 1), make(base.Answer, 1)
	receipts.ExpectNext(base.Request(written))
	receipts.ExpectNext(base.Request(doubted)).Doubt = io.ErrShortWrite
	receipts.Written = receipts.LastID
	receipts.ExpectNext(base.Request(queued))

	receipts.Abandon(io.EOF, []base.Send{base.Request(waiting)})
	testkit.Equal(t, "results before Report", len(written)+len(doubted)+len(queued)+len(waiting), 0)
	receipts.Report()
	ctx := testkit.Context(t)
	testkit.Failed(t, written.Wait(ctx), driver.ErrOutcomeUnknown, io.EOF)
	testkit.Failed(t, doubted.Wait(ctx), driver.ErrOutcomeUnknown, io.ErrShortWrite)
	testkit.Failed(t, queued.Wait(ctx), driver.ErrNotSent, io.EOF)
	testkit.Failed(t, waiting.Wait(ctx), driver.ErrNotSent, io.EOF)
	testkit.Equal(t, "receipts owed", receipts.Owed(), 0)
}

func TestAnAnswerConfirmsOnlyWhatIsWrittenAndBeyondDoubt(t *testing.T) {
	receipts := base.NewReceipts[struct{}](newConn())
	plain, doubted := make(base.Answer, 1), make(base.Answer, 1)
	receipts.ExpectNext(base.Request(plain))
	receipts.ExpectNext(base.Request(doubted)).Doubt = io.ErrShortWrite
	testkit.Equal(t, "the receipt of an unwritten frame", receipts.FindWritten(1), nil)

	receipts.Written = receipts.LastID
	receipts.Settle(receipts.FindWritten(1), nil)
	receipts.Settle(receipts.FindWritten(2), nil)
	receipts.Report()
	ctx := testkit.Context(t)
	testkit.OK(t, plain.Wait(ctx))
	testkit.Failed(t, doubted.Wait(ctx), driver.ErrOutcomeUnknown, io.ErrShortWrite)
}

func TestConfirmTimeoutRunsForEachReceiptThatIsOwedAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newConn()
		c.StartConfirmTimeout(time.Second)
		receipts := base.NewReceipts[struct{}](c)
		receipts.Settle(receipts.ExpectNext(), nil)
		receipts.SetUntimed(true)
		receipts.ExpectNext()
		time.Sleep(time.Minute)
		testkit.OK(t, c.Err())

		receipts.SetUntimed(false)
		time.Sleep(2 * time.Second)
		testkit.Says(t, c.Err(), "ConfirmTimeout")
	})
}
