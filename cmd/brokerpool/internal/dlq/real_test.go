package dlq

import (
	"fmt"
	"strings"
	"testing"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// declare makes r.Queue a RabbitMQ queue, and r.DeadLetters one with these arguments.
func (r *rig) declare(args amqp.Table) {
	dead := r.Declare(args)
	r.Declare(nil)
	r.DeadLetters = "/amq/queue/" + dead.Name
}

func TestRealALongQueueIsListedAndReplayedInOrder(t *testing.T) {
	eachReal(t, allKinds, func(r *rig) {
		if r.IsRabbitMQ() {
			r.declare(nil)
		}
		all, byReason := r.storeNumbers(700) // above what ActiveMQ shows a browser, or a consumer that acknowledges nothing
		testkit.Equal(r, "listed", bodies(r.list(Options{Limit: len(all)})), all)
		r.replay(Options{Filter: Filter{Reason: "odd"}, Limit: len(all) / 2}, ReplayOptions{})
		r.holdsInOrder(r.Queue, byReason["odd"])
		r.holdsInOrder(r.DeadLetters, byReason["even"])
	})
}

func TestRealAQuorumQueueKeepsItsOrderAndHearsEveryAcknowledgement(t *testing.T) {
	eachReal(t, rabbitMQs, func(r *rig) {
		r.declare(testkit.OfType("quorum"))
		all, _ := r.storeNumbers(300)
		r.list(Options{Limit: 1}) // which hands all of them back
		r.replay(Options{Limit: 250}, ReplayOptions{})
		r.holdsInOrder(r.Queue, all[:250])
		testkit.Equal(r, "left", bodies(r.list(Options{Limit: 51})), all[250:])
	})
}

func TestRealAReplayWithALimitRenewsTheMessagesBeyondIt(t *testing.T) {
	r := newRig(testkit.Real(t, realbroker.Get(t, realbroker.RabbitMQ4), realbroker.STOMP))
	r.declare(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3})
	r.storeNumbers(4)
	// Counting them is their first delivery, so they are due in the scan that replays.
	r.replay(Options{Filter: Filter{Reason: "odd"}, Limit: 1}, ReplayOptions{})
	r.holdsInOrder(r.DeadLetters, []string{"0", "2", "3"})
}

func TestRealAMessageIsReplayedWhole(t *testing.T) {
	eachReal(t, allKinds, func(r *rig) {
		if r.IsRabbitMQ() {
			r.declare(nil)
		}
		sent := pool.Message{
			Body: []byte("Grüße"), Text: true, ContentType: "text/plain", CorrelationID: "c-1", Type: "order", AppID: "shop",
			Priority: new(7), ReplyTo: "/queue/replies", Header: pool.Header{"region": "eu", "amount": int64(150), "rush": true},
		}
		if r.IsRabbitMQ() || r.Protocol == realbroker.AMQP10 { // elsewhere the broker sets them
			sent.MessageID, sent.Timestamp = "m-1", time.Unix(1e9, 0)
		}
		if r.IsArtemis() {
			sent.Header["_AMQ_DUPL_ID"] = "once"
		}
		testkit.OK(r, r.Template.Send(r.Ctx, r.Queue, sent))
		want := r.reject(r.Queue).Message
		r.replay(Options{Limit: 1}, ReplayOptions{})
		got := r.Take(r.Queue).Message
		delete(want.Header, "_AMQ_DUPL_ID")
		got.Original, want.Original = nil, nil
		testkit.Equal(r, "message", got, want)
		r.Holds(r.DeadLetters)
	})
}

func TestRealRepeatedListingDropsNothing(t *testing.T) {
	eachReal(t, allKinds, func(r *rig) {
		times := 2
		if r.IsArtemis() {
			times = 12 // above max-delivery-attempts
		} else if r.IsRabbitMQ() {
			times = 6
			r.declare(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 4})
		}
		all, _ := r.storeNumbers(40)
		for i := range times {
			o := Options{Limit: len(all)}
			if i%2 == 0 {
				o.Limit = 1
			}
			got := bodies(r.list(o))
			if r.Protocol == realbroker.AMQP091 { // where the order of copies can change
				testkit.Equal(r, fmt.Sprint("messages in listing ", i), len(got), o.Limit)
			} else {
				testkit.Equal(r, fmt.Sprint("listing ", i), got, all[:o.Limit])
			}
		}
		counts := r.IsRabbitMQ() || r.Protocol == realbroker.STOMP
		if said := strings.Join(r.warnings, "\n"); strings.Contains(said, "delivery limit") != counts {
			r.Errorf("the warnings are %q", said)
		}
		if r.IsRabbitMQ() {
			testkit.Equal(r, "messages at the end", len(r.list(Options{})), len(all))
			return
		}
		if d := r.Take(r.DeadLetters); !counts && d.DeliveryCount != 1 {
			r.Errorf("its next delivery is number %d", d.DeliveryCount)
		}
		r.Holds(r.DeadLetters, all[1:]...)
	})
}

func TestRealAMissingQueueIsNotCreated(t *testing.T) {
	eachReal(t, rabbitMQs, func(r *rig) {
		_, err := r.tryList(Options{})
		testkit.Says(r, err, "there is no queue")
		_, err = r.Channel().QueueDeclarePassive(testkit.QueueName(r.DeadLetters), true, false, false, false, nil)
		testkit.Says(r, err, "NOT_FOUND")
	})
}

func TestRealRabbitMQKeepsWhatNoQueueTakes(t *testing.T) {
	eachReal(t, rabbitMQs, func(r *rig) {
		full := r.Declare(amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
		r.Put(r.Queue, "in the way")
		r.declare(nil)
		r.store(firstRelease("missing", "", r.NewQueue()), firstRelease("full", "", "/queue/"+full.Name),
			firstRelease("unbound", "", r.Topic), firstRelease("no exchange", "", "/exchange/"+realbroker.Name(r)+"/key"), firstRelease("good", "", r.Queue))
		_, err := r.tryReplay(r.Ctx, Options{}, ReplayOptions{Topics: true})
		testkit.Says(r, err, "4 messages could not", "there is no queue")
		r.Holds(r.Queue, "good")
		r.Holds(r.DeadLetters, "missing", "full", "unbound", "no exchange")
	})
}

func TestRealAPlainClientsMessageReturnsToItsQueueAlone(t *testing.T) {
	r := newRig(testkit.Real(t, realbroker.Get(t, realbroker.RabbitMQ4), realbroker.AMQP091))
	other, key := r.Declare(nil), realbroker.Name(t)
	r.declare(nil)
	for _, queue := range []string{other.Name, testkit.QueueName(r.Queue)} {
		testkit.OK(t, r.Channel().QueueBind(queue, key, "amq.direct", false, nil))
	}
	headers := amqp.Table{"lines": []any{int32(1), "two"}, "address": amqp.Table{"zip": int16(7)}, "key": []byte{0, 1}}
	r.Publish("amq.direct", key, amqp.Publishing{Body: []byte("a"), Headers: headers, ContentEncoding: "gzip", Priority: 20})
	r.reject(r.Queue)

	_, err := newRig(r.Over(realbroker.STOMP)).tryReplay(r.Ctx, Options{}, ReplayOptions{})
	testkit.Is(t, err, errTyped)
	r.replay(Options{}, ReplayOptions{})
	got := r.GetAMQP091(r.Queue)
	headers[pool.DeadLetterExchange], headers[pool.DeadLetterRoutingKey] = "amq.direct", key
	testkit.Equal(t, "message", []any{got.Headers, got.ContentEncoding, got.Priority, got.DeliveryMode}, []any{headers, "gzip", uint8(20), amqp.Persistent})
	testkit.Equal(t, "the other queue's messages", other.State().Messages, 1)
}

func TestRealAJMSMapStaysAMap(t *testing.T) {
	r := newRig(testkit.Real(t, realbroker.Get(t, realbroker.Artemis257), realbroker.AMQP10))
	value := map[string]any{"amount": int32(150)}
	r.SendAMQP10(r.Queue, &amqp10.Message{Value: value, Annotations: amqp10.Annotations{"x-opt-jms-msg-type": int8(2)}})
	r.reject(r.Queue)
	r.replay(Options{Limit: 1}, ReplayOptions{})
	got := r.GetAMQP10(r.Queue)
	testkit.Equal(t, "message", []any{got.Value, got.Annotations["x-opt-jms-msg-type"], got.Header.Durable}, []any{value, int8(2), true})
}

func TestRealALowDeliveryLimitIsRefusedAndTypesAreKept(t *testing.T) {
	r := newRig(testkit.Real(t, realbroker.Get(t, realbroker.RabbitMQ4), realbroker.AMQP091))
	r.declare(amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	_, err := r.tryList(Options{})
	testkit.Says(t, err, "could drop messages")

	r.declare(testkit.OfType("quorum"))
	r.Publish("", testkit.QueueName(r.Queue), amqp.Publishing{Headers: amqp.Table{"rush": true}})
	r.reject(r.Queue)
	policy := Options{DeliveryLimit: 4}
	r.list(policy)
	r.list(policy)
	_, err = newRig(r.Over(realbroker.STOMP)).tryList(policy)
	testkit.Is(t, err, errTyped)
	r.list(policy)
	d := r.Take(r.DeadLetters)
	testkit.Equal(t, "the copy's header and delivery", []any{d.Header["rush"], d.DeliveryCount}, []any{true, 2})
}

func TestRealArtemisTakesAQualifiedOriginAndRefusesWhenFull(t *testing.T) {
	eachReal(t, []realbroker.Kind{realbroker.Artemis257}, func(r *rig) {
		qualified, full := r.Queue+"::"+realbroker.Name(r), "/queue/"+realbroker.FailPrefix+realbroker.Name(r)
		r.Put(qualified, "a")
		r.reject(qualified)
		large := strings.Repeat("x", 30<<10)
		for range 5 {
			r.store(firstRelease(large, "", full))
		}
		result, err := r.tryReplay(r.Ctx, Options{Limit: 6}, ReplayOptions{})
		testkit.Says(r, err, "could not be replayed")
		r.Holds(qualified, "a")
		for range result.Sent - 1 {
			r.Take(full)
		}
		r.Holds(r.DeadLetters, strings.Fields(strings.Repeat(large+" ", 6-result.Sent))...)
	})
}

func TestRealReplayStopsAtWhatWasThere(t *testing.T) {
	eachReal(t, []realbroker.Kind{realbroker.ActiveMQ, realbroker.RabbitMQ4}, replaysOnceBesideAListener)
}
