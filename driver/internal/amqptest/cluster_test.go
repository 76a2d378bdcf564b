package amqptest

import (
	"errors"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// Clients send through one node to classic queues on two others. One of those is frozen, which
// leaves messages unconfirmed, and then killed.
func TestRealClusterLosesAQueuesNode(t *testing.T) {
	cluster := realbroker.StartCluster(t, realbroker.Options{})
	near, doomed := pairing{Broker: cluster.Nodes[0]}, pairing{Broker: cluster.Nodes[2]}
	healthy, full, lost := realbroker.Name(t), realbroker.Name(t), realbroker.Name(t)
	admin := near.admin(t)
	testkit.Must(admin.QueueDeclare(healthy, true, false, false, false, nil))
	testkit.Must(pairing{Broker: cluster.Nodes[1]}.admin(t).QueueDeclare(full, true, false, false, false, rejectsAll))
	testkit.Must(doomed.admin(t).QueueDeclare(lost, true, false, false, false, nil))
	leaderless := realbroker.Name(t)
	testkit.Must(doomed.admin(t).QueueDeclare(leaderless, true, false, false, false, amqp091.Table{
		"x-queue-type": "quorum", "x-quorum-initial-group-size": 1, "x-queue-leader-locator": "client-local",
	}))
	testkit.OK(t, admin.QueueBind(lost, lost, "amq.direct", false, nil))

	type sender struct {
		*Client
		lost, healthy driver.Producer
		outcomes      Outcome
	}
	const unconfirmed = 20
	senders := make(map[string]sender)
	for name, v10 := range map[string]bool{"0-9-1": false, "1.0": true} {
		c := pairing{near.Broker, v10}.connect(t, config{})
		senders[name] = sender{c, c.Producer(lost), c.Producer(healthy), make(Outcome, unconfirmed)}
		testkit.OK(t, c.SendOn(senders[name].lost, text("")))
	}
	// These hold up a channel in other ways: a first message to an exchange is sent alone, and
	// at a first message to a quorum queue the broker's channel waits for the leader.
	old := senders["0-9-1"]
	others := []driver.Producer{old.Producer("/exchange/amq.direct/" + lost), old.Producer(leaderless)}

	direct := pairing{doomed.Broker, true}.connect(t, config{})
	toFrozenNode := direct.Producer(healthy)

	doomed.Freeze(t)
	testkit.OK(t, toFrozenNode.Send(direct.ctx, driver.Transfer{Message: text(""), Outcome: make(Outcome, 1)}))
	for _, p := range others {
		testkit.OK(t, p.Send(old.ctx, driver.Transfer{Message: text(""), Outcome: make(Outcome, 1)}))
	}
	for name, s := range senders {
		for range unconfirmed {
			testkit.OK(t, s.lost.Send(s.ctx, driver.Transfer{Message: text(""), Outcome: s.outcomes}))
		}
		t.Run(name+"/other queues go on", func(t *testing.T) {
			confirmed := make(Outcome, 1000)
			for range cap(confirmed) {
				testkit.OK(t, s.healthy.Send(s.ctx, driver.Transfer{Message: text(""), Outcome: confirmed}))
			}
			for range cap(confirmed) {
				testkit.OK(t, testkit.Next(t, confirmed))
			}
			if len(s.outcomes) > 0 {
				t.Errorf("they waited for the frozen queue, whose messages ended as: %v", <-s.outcomes)
			}
		})
	}

	t.Run("neither a frozen queue nor a frozen broker is an alarm", func(t *testing.T) {
		for range 200 { // an alarm is reported within about 100 of these
			time.Sleep(10 * time.Millisecond)
			testkit.OK(t, errors.Join(blocked(senders["0-9-1"].Client), blocked(senders["1.0"].Client), blocked(direct)))
		}
	})

	doomed.Kill(t)
	for name, s := range senders {
		t.Run(name+"/its unconfirmed messages may be stored", func(t *testing.T) {
			for range unconfirmed {
				err := testkit.Next(t, s.outcomes)
				if testkit.Is(t, err, driver.ErrOutcomeUnknown); errors.Is(err, driver.ErrDestinationGone) {
					t.Fatalf("the queue is said to be gone: %v", err)
				}
			}
		})
		t.Run(name+"/a full queue still rejects", func(t *testing.T) {
			c := pairing{near.Broker, name == "1.0"}.connect(t, config{})
			testkit.Is(t, c.Send(full, text("")), driver.ErrRejected)
		})
	}
}

// rejectsAll are the arguments of a queue that is always full.
var rejectsAll = amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"}
