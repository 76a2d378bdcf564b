package testkit

import (
	amqp10 "github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

// SendAMQP10 sends m to a queue with a plain AMQP 1.0 client.
func (r *Rig) SendAMQP10(queue string, m *amqp10.Message) {
	r.Helper()
	s, address := r.sessionAMQP10(queue)
	sender, err := s.NewSender(r.Ctx, address, &amqp10.SenderOptions{TargetCapabilities: []string{"queue"}})
	OK(r, err)
	OK(r, sender.Send(r.Ctx, m, nil))
}

// GetAMQP10 removes the next message from a queue with a plain AMQP 1.0 client.
func (r *Rig) GetAMQP10(queue string) *amqp10.Message {
	r.Helper()
	s, address := r.sessionAMQP10(queue)
	receiver, err := s.NewReceiver(r.Ctx, address, &amqp10.ReceiverOptions{Credit: -1, SourceCapabilities: []string{"queue"}})
	OK(r, err)
	OK(r, receiver.IssueCredit(1))
	m, err := receiver.Receive(r.Ctx, nil)
	OK(r, err)
	OK(r, receiver.AcceptMessage(r.Ctx, m))
	OK(r, receiver.Close(r.Ctx))
	return m
}

func (r *Rig) sessionAMQP10(queue string) (_ *amqp10.Session, address string) {
	r.Helper()
	conn, err := amqp10.Dial(r.Ctx, r.Real.AMQP10URL(), nil)
	OK(r, err)
	r.Cleanup(func() { _ = conn.Close() })
	s, err := conn.NewSession(r.Ctx, nil)
	OK(r, err)
	if r.Is(realbroker.RabbitMQ4) {
		return s, "/queues/" + QueueName(queue)
	}
	return s, QueueName(queue)
}
