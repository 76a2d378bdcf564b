package amqptest

import (
	"context"
	"testing"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/go-stomp/stomp/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// answerPlainly replies to one request as RabbitMQ's tutorials do, by taking the
// reply address for the client's own kind of address.
func answerPlainly(ctx context.Context, t *testing.T, p pairing, queue string) error {
	if !p.v10 {
		ch := p.admin(t)
		request := <-testkit.Must(ch.Consume(queue, "", true, false, false, false, nil))
		return ch.Publish("", request.ReplyTo, false, false, amqp091.Publishing{Body: []byte("reply")})
	}
	return amqp10driver.WithSession(ctx, p.connect(t, config{}), func(s *amqp10.Session) error {
		request := testkit.Must(testkit.Must(s.NewReceiver(ctx, "/queues/"+queue, nil)).Receive(ctx, nil))
		sender, err := s.NewSender(ctx, *request.Properties.ReplyTo, nil)
		if err != nil {
			return err
		}
		return sender.Send(ctx, amqp10.NewMessage([]byte("reply")), nil)
	})
}

func TestRealResponderOnThePlainClientCanReply(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), realbroker.Name(t)
		replies := c.Consume("", driver.Subscription{Replies: true}).(driver.ReplyConsumer)
		testkit.OK(t, c.Send(queue, driver.Message{ReplyTo: replies.ReplyTo()}))
		testkit.OK(t, answerPlainly(c.ctx, t, p, queue))
		wantBody(t, c.Take(replies), "reply")
	})
}

func TestRealRepliesCrossBetweenTheVersionsOfAMQP(t *testing.T) {
	b := realbroker.Get(t, realbroker.RabbitMQ4)
	for _, v10 := range []bool{false, true} {
		requester, responder := pairing{b, v10}.connect(t, config{DeclareQueues: true}), pairing{b, !v10}.connect(t, config{})
		queue := realbroker.Name(t)
		replies := requester.Consume("", driver.Subscription{Replies: true}).(driver.ReplyConsumer)
		testkit.OK(t, requester.Send(queue, driver.Message{ReplyTo: replies.ReplyTo()}))
		replyTo := responder.Take(responder.Consume(queue, driver.Subscription{})).ReplyTo
		if replyTo != replies.ReplyTo() {
			t.Errorf("got the reply address %q; want %q", replyTo, replies.ReplyTo())
		}
		testkit.OK(t, responder.Send(replyTo, text("reply")))
		wantBody(t, requester.Take(replies), "reply")
	}
}

func TestRealSTOMPRequesterGetsItsReply(t *testing.T) {
	eachRabbitMQ(t, func(t *testing.T, p pairing) {
		c, queue := p.connect(t, config{DeclareQueues: true}), "/queue/"+realbroker.Name(t)
		requests := c.Consume(queue, driver.Subscription{})
		requester := testkit.Must(stomp.Dial("tcp", p.STOMPAddr(), stomp.ConnOpt.Login(realbroker.User, realbroker.Password), stomp.ConnOpt.Host("/")))
		defer func() { testkit.OK(t, requester.Disconnect()) }()
		const temporary = "/temp-queue/r"
		replies := testkit.Must(requester.Subscribe(temporary, stomp.AckAuto, stomp.SubscribeOpt.Header(stomp.ReplyToHeader, temporary)))
		testkit.OK(t, requester.Send(queue, "", nil, stomp.SendOpt.Header("reply-to", temporary)))

		testkit.OK(t, c.Send(c.Take(requests).ReplyTo, driver.Message{Body: []byte("reply"), Text: true}))
		select {
		case m := <-replies.C:
			if string(m.Body) != "reply" {
				t.Errorf("got %q, %v", m.Body, m.Err)
			}
		case <-c.ctx.Done():
			t.Error("no reply came")
		}
	})
}
