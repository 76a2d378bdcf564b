package consumer_test

import (
	"context"
	"path"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

// replyOnce returns the result of replying to the next message in r.Queue.
func replyOnce(r *testkit.Rig, f *pool.Factory) error {
	results := make(chan error, 1)
	l := r.Listen(f, consumer.Config{}, func(ctx context.Context, d *consumer.Delivery) error {
		results <- d.Reply(ctx, pool.Message{})
		return nil
	})
	defer l.Stop()
	return testkit.Next(r, results)
}

func TestRefusedReplyIsAnError(t *testing.T) {
	for _, words := range []string{"User x does not have permission='SEND'", "ACCESS_REFUSED", "Usage Manager Memory Limit reached"} {
		r := embedded(t)
		r.Must(r.Embedded.Put(r.Queue, nil, "reply-to", "/temp-queue/answers"))
		onFrames(r, "SEND", testbroker.Action{Refuse: words})
		r.Fails(replyOnce(r, r.Factory), pool.ErrRejected)
	}
}

func TestRealReply(t *testing.T) {
	testkit.Table{
		"to a requester that has gone is no error": func(r *testkit.Rig) {
			requester := r.NewFactory(pool.Config{}, stompdriver.Config{})
			ctx, giveUp := context.WithCancel(r.Ctx)
			failed := make(chan error, 1)
			template := r.NewTemplate(requester)
			go func() {
				_, err := template.Request(ctx, r.Queue, pool.Message{})
				failed <- err
			}()
			c := r.Pull(pool.ConsumerConfig{Destination: r.Queue})
			replyTo := r.Receive(c).ReplyTo
			giveUp()
			r.Fails(testkit.Next(r, failed), context.Canceled)
			r.Must(requester.Close(r.Ctx))
			r.Must(c.Close(r.Ctx))
			if r.IsRabbitMQ() { // over STOMP it drops a connection whose message meets a queue as that goes
				r.Until("the queue has gone", func() bool {
					_, err := r.Channel().QueueDeclarePassive(path.Base(replyTo), false, false, false, false, nil)
					return err != nil && strings.Contains(err.Error(), "NOT_FOUND")
				})
			}
			r.Must(replyOnce(r, r.Factory))
		},
		"to a queue that has been deleted declares it again": func(r *testkit.Rig) {
			if !r.IsRabbitMQ() || r.Protocol == realbroker.STOMP {
				r.Skip("the broker does not say that it has gone")
			}
			answers := r.NewQueue()
			for range 2 {
				r.Must(r.Template.Send(r.Ctx, r.Queue, pool.Message{ReplyTo: answers}))
				r.Must(replyOnce(r, r.Factory))
				held, err := r.Channel().QueueDelete(testkit.Name(answers), false, false, false)
				r.Must(err)
				testkit.Expect(r, "replies", held, 1)
			}
		},
		"to a full queue is an error": func(r *testkit.Rig) {
			if !r.IsRabbitMQ() {
				r.Skip("a full queue blocks")
			}
			q, err := r.Channel().QueueDeclare("", false, true, true, false, amqp.Table{"x-max-length": int32(0), "x-overflow": "reject-publish"})
			r.Must(err)
			r.Publish("", r.Declare(nil).Name, amqp.Publishing{ReplyTo: q.Name})
			want := pool.ErrRejected
			if r.Protocol == realbroker.STOMP {
				want = pool.ErrOutcomeUnknown
			}
			r.Fails(replyOnce(r, r.Factory), want)
		},
		"that is not permitted is an error": func(r *testkit.Rig) {
			if r.IsRabbitMQ() || r.Protocol != realbroker.STOMP {
				r.Skip("there is no limited login")
			}
			r.Must(r.Template.Send(r.Ctx, r.Queue, pool.Message{ReplyTo: "/queue/denied." + realbroker.Name(r)}))
			r.Fails(replyOnce(r, limited(r)), pool.ErrRejected)
		},
	}.RunEach(t)
}
