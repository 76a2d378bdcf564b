package stompdriver_test

import (
	"errors"
	"testing"

	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// begin starts a transaction, and sends each body in it to the queue of that name.
func (l *client) begin(queues ...string) driver.Tx {
	l.t.Helper()
	tx, err := l.session.(driver.Transactor).Begin(l.ctx, driver.TxOptions{})
	testkit.OK(l.t, err)
	var producers []driver.Producer
	for _, q := range queues {
		producers = append(producers, l.producer(q))
	}
	for i, p := range producers {
		_ = p.Send(l.ctx, driver.Transfer{Message: text(queues[i], driver.Durable), Tx: tx}) // Commit reports a failure
	}
	return tx
}

func TestSendsInATransactionAskForNoReceipt(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if _, ok := f.Header.Contains(frame.Receipt); ok && f.Command == frame.SEND {
			t.Error("a SEND asked for a receipt")
		}
		return testbroker.Action{}
	})
	l := openClient(t, b.URL(), stompdriver.Config{})
	kept, dropped := l.begin("a", "a"), l.begin("b")
	testkit.OK(t, errors.Join(dropped.Rollback(l.ctx), kept.Commit(l.ctx)))
	if a, other := stored(b, "a"), stored(b, "b"); a != "a a" || other != "" {
		t.Errorf("the broker has %q and %q", a, other)
	}
	wantFailure(t, l.producer("a").Send(l.ctx, driver.Transfer{Tx: kept}), driver.ErrNotSent, "ended")
}

func TestACommitNeverSucceedsOverARefusedSend(t *testing.T) {
	for _, server := range []string{asActiveMQ, asArtemis, "other"} {
		for _, known := range []bool{false, true} {
			b := embedded(t, testbroker.Config{Server: server})
			onBody(b, "bad", testbroker.Action{Refuse: "no room", StayOpen: server != "other"})
			l := openClient(t, b.URL(), stompdriver.Config{})
			tx := l.begin("good", "bad")
			if known {
				_ = l.conn.Ping(l.ctx) // the ERROR is ahead of its answer
			}
			err := tx.Commit(l.ctx)
			testkit.Says(t, err, "no room")
			if partial := b.Depth("good") > 0; partial && (known || server == asArtemis || !errors.Is(err, driver.ErrOutcomeUnknown)) {
				t.Errorf("%s: part of the transaction is stored, after %v", server, err)
			}
		}
	}
}

func TestTransactionsThatAreNotAtomicAreUnsupported(t *testing.T) {
	for server, opts := range map[string]driver.TxOptions{asRabbitMQ: {}, asArtemis: {Acks: true}} {
		l := openClient(t, embedded(t, testbroker.Config{Server: server}).URL(), stompdriver.Config{})
		if _, err := l.session.(driver.Transactor).Begin(l.ctx, opts); !errors.Is(err, driver.ErrUnsupported) {
			t.Errorf("%s: %v", server, err)
		}
	}
}
