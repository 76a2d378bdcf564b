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

func TestAnErrorIsAttributedOnlyToTheDestinationsThatItMayMean(t *testing.T) {
	queues := []string{"orders", "orders.eu", "my orders", "/topic/orders", "a,b", "q"}
	for errorText, want := range map[string][]string{
		"not authorized to write to: queue://orders":          {"orders"},
		"Limit reached on queue://orders. See the manual":     {"orders"},
		"Limit reached on queue://orders.eu.":                 {"orders.eu"},
		"no room in queue://my orders":                        {"my orders"},
		"no room in topic://orders":                           {"/topic/orders"},
		"no room in queue://b":                                {"a,b"},
		"no room in queue://order, where a message was moved": queues,
		"no room in temp-queue://orders":                      queues,
		"no room":                                             queues,
		"Transaction 'TX:ID:host:1' has not been started.":    nil,
	} {
		b := embedded(t, testbroker.Config{Server: asActiveMQ})
		l := openHeld(t, b.URL())
		l.prime(driver.BestEffort, queues...)
		results := make(map[string]result)
		for _, q := range queues {
			results[q] = burst(l, q, driver.BestEffort, 2)[0]
			testkit.OK(t, l.session.Flush(l.ctx))
		}
		b.Conns()[0].WriteRaw([]byte("ERROR\n\n" + errorText + "\x00"))
		testkit.OK(t, l.conn.Ping(l.ctx))
		for _, q := range want {
			wantFailure(t, l.await(results[q]), driver.ErrOutcomeUnknown, errorText)
		}
		for q, r := range results {
			if len(r) > 0 {
				t.Errorf("%s was failed with %q", q, errorText)
			}
		}
	}
}

func TestAnotherSendersRefusalDoesNotFailATransactionOrAGroup(t *testing.T) {
	for _, noAsyncRollback := range []bool{false, true} {
		for _, reason := range []string{"no room in queue://q", "no room"} {
			for _, g := range []driver.Guarantee{driver.Durable, driver.BestEffort} {
				b := embedded(t, testbroker.Config{Server: asActiveMQ, NoAsyncRollback: noAsyncRollback})
				onBody(b, "q1", testbroker.Action{Refuse: reason, StayOpen: true})
				l := openHeld(t, b.URL())
				l.prime(g, "q")
				l.prime(driver.Durable, "r")
				tx := l.begin("unrelated")
				release := l.hold()
				refused, _ := l.pipeline("q", text("q1", g)), l.pipeline("q", text("q2", g))
				first, second := l.pipeline("r", text("1", driver.Durable)), l.pipeline("r", text("2", driver.Durable))
				release()
				testkit.Says(t, l.await(refused), reason)
				testkit.OK(t, errors.Join(l.await(first), l.await(second), tx.Commit(l.ctx)))
				if got := stored(b, "unrelated"); got != "unrelated" {
					t.Errorf("the transaction stored %q", got)
				}
			}
		}
	}
}

func TestATransactionWithARefusedSendIsRejectedAndStoresNothing(t *testing.T) {
	for _, noAsyncRollback := range []bool{false, true} {
		b := embedded(t, testbroker.Config{Server: asActiveMQ, NoAsyncRollback: noAsyncRollback})
		onBody(b, "bad", testbroker.Action{Refuse: "no room", StayOpen: true})
		l := openClient(t, b.URL(), stompdriver.Config{})
		if wantFailure(t, l.begin("good", "bad").Commit(l.ctx), driver.ErrRejected, "no room"); b.Depth("good") > 0 {
			t.Errorf("with NoAsyncRollback %v, a part was stored", noAsyncRollback)
		}
	}
}

// ActiveMQ refuses such a SEND before it reaches its transaction.
func TestATransactionIsNotCommittedOverAHeaderThatTheBrokerRefuses(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	b.SetInterceptor(func(c *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		_, bad := f.Header.Contains("amq-msg-type")
		if bad {
			c.WriteRaw([]byte("ERROR\nmessage:Unsupported message type\n\n\x00"))
		}
		return testbroker.Action{Drop: bad}
	})
	l := openClient(t, b.URL(), stompdriver.Config{})
	tx := l.begin("good")
	testkit.OK(t, l.producer("good").Send(l.ctx, driver.Transfer{Message: driver.Message{Header: driver.Header{"amq-msg-type": "odd"}}, Tx: tx}))
	if wantFailure(t, tx.Commit(l.ctx), driver.ErrNotSent, "Unsupported"); b.Depth("good") > 0 {
		t.Error("a part was stored")
	}
}

func TestARefusalIsNotARejectionIfAQueueMayHaveTheMessage(t *testing.T) {
	const full = "jakarta.jms.ResourceAllocationException: Usage Manager Memory Limit reached on "
	for _, c := range []struct {
		to, body string
		want     error
	}{
		{"q", full + "queue://q. See the manual", driver.ErrRejected},
		{"/topic/VirtualTopic.T", full + "queue://Consumer.B.VirtualTopic.T. See the manual", driver.ErrOutcomeUnknown},
		{"a,b", full + "queue://b. See the manual", driver.ErrOutcomeUnknown},
		{"a,b", "User u is not authorized to write to: queue://a,queue://b", driver.ErrRejected},
		{"q", "java.io.IOException: Input/output error\n\tat Journal.write", driver.ErrOutcomeUnknown},
	} {
		b := embedded(t, testbroker.Config{Server: asActiveMQ})
		b.SetInterceptor(func(conn *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
			if f.Command == frame.SEND {
				conn.WriteRaw([]byte("ERROR\nreceipt-id:" + f.Header.Get(frame.Receipt) + "\n\n" + c.body + "\x00"))
			}
			return testbroker.Action{Drop: f.Command == frame.SEND}
		})
		wantFailure(t, openClient(t, b.URL(), stompdriver.Config{}).send(c.to, text("x", driver.Durable)), c.want)
	}
}

func TestACommitThatFailsInTheStoreIsNeitherRejectedNorSentAgain(t *testing.T) {
	b := embedded(t, testbroker.Config{Server: asActiveMQ})
	l := openHeld(t, b.URL())
	l.prime(driver.Durable, "q")
	b.SetInterceptor(func(_ *testbroker.Conn, f *testbroker.Frame) testbroker.Action {
		if f.Command == frame.COMMIT {
			return testbroker.Action{Refuse: "STORE COMMIT FAILED: Transaction rolled back", StayOpen: true}
		}
		return testbroker.Action{}
	})
	for _, r := range burst(l, "q", driver.Durable, 2) {
		wantFailure(t, l.await(r), driver.ErrOutcomeUnknown, "STORE")
	}
	wantFailure(t, l.begin("q").Commit(l.ctx), driver.ErrOutcomeUnknown, "STORE")
}

func TestABestEffortBatchIsNotRejectedAsAWholeForItsLastMessage(t *testing.T) {
	b := embedded(t, testbroker.Config{})
	onBody(b, "refused", testbroker.Action{Refuse: "no room"})
	l, shared := openHeld(t, b.URL()), make(result, 2)
	release := l.hold()
	for _, body := range []string{"stored", "refused"} {
		testkit.OK(t, l.producer("q").Send(l.ctx, driver.Transfer{Message: text(body, driver.BestEffort), Outcome: shared}))
	}
	release()
	wantFailure(t, l.await(shared), driver.ErrOutcomeUnknown, "no room")
}
