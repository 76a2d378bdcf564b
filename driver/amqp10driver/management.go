package amqp10driver

import (
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/internal/amqpbase"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/rabbitroute"
)

// management is a pair of links to RabbitMQ's management node, which takes requests
// in the manner of HTTP.
type management struct {
	requests  *amqp.Sender
	responses *amqp.Receiver
	lastID    uint64
}

const (
	statusNotFound = "404"
	statusConflict = "409"
)

type statusError struct{ status, text string }

func (e *statusError) Error() string { return "status " + e.status + ": " + e.text }

func hasStatus(err error, status string) bool {
	var e *statusError
	return errors.As(err, &e) && e.status == status
}

func (b *rabbitMQ) manage(f func(*management) error) error {
	return b.conn.onSpareSession(func(s *amqp.Session) (err error) {
		const node, name = "/management", "management-link-pair"
		paired := map[string]any{"paired": true}
		var m management
		m.requests, err = s.NewSender(forever, node, &amqp.SenderOptions{
			Name: name, Properties: paired, SourceAddress: node,
			SettlementMode: amqp.SenderSettleModeSettled.Ptr(), RequestedReceiverSettleMode: amqp.ReceiverSettleModeFirst.Ptr(),
		})
		if err != nil {
			return err
		}
		m.responses, err = s.NewReceiver(forever, node, &amqp.ReceiverOptions{
			Name: name, Properties: paired, TargetAddress: node, Credit: 8, // more than any f asks
			RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr(), SettlementMode: amqp.ReceiverSettleModeFirst.Ptr(),
		})
		if err != nil {
			return err
		}
		return f(&m)
	})
}

func (m *management) call(method, path string, body any) error {
	m.lastID++
	err := m.requests.Send(forever, &amqp.Message{
		Properties: &amqp.MessageProperties{MessageID: m.lastID, To: &path, Subject: &method, ReplyTo: new("$me")},
		Value:      body,
	}, nil)
	if err != nil {
		return err
	}
	response, err := m.responses.Receive(forever, nil)
	if err != nil {
		return err
	}
	var status string
	if response.Properties != nil {
		status = deref(response.Properties.Subject)
	}
	if !strings.HasPrefix(status, "2") {
		return fault.Rejected(fmt.Errorf("%s %s: %w", method, path, &statusError{status, amqpbase.Text(response.Value)}))
	}
	return nil
}

func (m *management) getQueue(name string) error {
	return m.call("GET", queueAddress(name), amqp.Null{})
}

// putQueue declares a queue that is either durable or this connection's alone.
func (m *management) putQueue(name string, durable bool) error {
	return m.call("PUT", queueAddress(name), map[string]any{
		"durable": durable, "exclusive": !durable, "auto_delete": !durable, "arguments": map[string]any{},
	})
}

func (m *management) deleteQueue(name string) error {
	return m.call("DELETE", queueAddress(name), amqp.Null{})
}

func (m *management) bind(queue string, r rabbitroute.Route) error {
	return m.call("POST", "/bindings", map[string]any{
		"source": r.Exchange, "destination_queue": queue, "binding_key": r.Key, "arguments": map[string]any{},
	})
}
