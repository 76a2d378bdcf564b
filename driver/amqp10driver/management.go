package amqp10driver

import (
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/fault"
	"github.com/brokerpool/brokerpool/internal/inspect"
	"github.com/brokerpool/brokerpool/internal/scalar"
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

func (e *statusError) Is(target error) bool {
	return target == driver.ErrDestinationGone && e.status == statusNotFound
}

func hasStatus(err error, status string) bool {
	var e *statusError
	return errors.As(err, &e) && e.status == status
}

// manage runs f, which must be safe to repeat. The broker refuses a request that
// overtakes the credit for its response, and the client issues that credit in the
// background, with nothing to wait on.
func (b *rabbitMQ) manage(f func(*management) error) (err error) {
	b.managing.Add(1)
	defer b.managing.Add(-1)
	for range 5 {
		err = b.conn.withTempSession(func(s *amqp.Session) error {
			m, err := openManagement(s)
			if err != nil {
				return err
			}
			return f(m)
		})
		if !hasCondition(err, amqp.ErrCondPreconditionFailed) {
			break
		}
	}
	return err
}

func openManagement(s *amqp.Session) (*management, error) {
	const node, name = "/management", "management-link-pair"
	paired := map[string]any{"paired": true}
	// The receiver comes first, which gives its credit a round trip's start.
	responses, err := s.NewReceiver(forever, node, &amqp.ReceiverOptions{
		Name: name, Properties: paired, TargetAddress: node, Credit: 8, // more than any f asks
		RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr(), SettlementMode: amqp.ReceiverSettleModeFirst.Ptr(),
	})
	if err != nil {
		return nil, err
	}
	requests, err := s.NewSender(forever, node, &amqp.SenderOptions{
		Name: name, Properties: paired, SourceAddress: node,
		SettlementMode: amqp.SenderSettleModeSettled.Ptr(), RequestedReceiverSettleMode: amqp.ReceiverSettleModeFirst.Ptr(),
	})
	return &management{requests: requests, responses: responses}, err
}

func (m *management) call(method, path string, body any) error {
	_, err := m.request(method, path, body)
	return err
}

// send returns once the request has been written.
func (m *management) send(method, path string, body any) error {
	m.lastID++
	return m.requests.Send(forever, &amqp.Message{
		Properties: &amqp.MessageProperties{MessageID: m.lastID, To: &path, Subject: &method, ReplyTo: new("$me")},
		Value:      body,
	}, nil)
}

func (m *management) request(method, path string, body any) (*amqp.Message, error) {
	if err := m.send(method, path, body); err != nil {
		return nil, err
	}
	response, err := m.responses.Receive(forever, nil)
	if err != nil {
		return nil, err
	}
	var status string
	if response.Properties != nil {
		status = deref(response.Properties.Subject)
	}
	if !strings.HasPrefix(status, "2") {
		return nil, fault.Rejected(fmt.Errorf("%s %s: %w", method, path, &statusError{status, scalar.Text(response.Value)}))
	}
	return response, nil
}

// getQueue returns a queue's arguments, with its type among them.
func (m *management) getQueue(name string) (rabbitmq.Arguments, error) {
	args, _, err := m.getQueueAndDepth(name)
	return args, err
}

// getQueueAndDepth also returns how many messages are ready, or inspect.Unknown.
func (m *management) getQueueAndDepth(name string) (rabbitmq.Arguments, int, error) {
	response, err := m.request("GET", queueAddress(name), amqp.Null{})
	if err != nil {
		return nil, inspect.Unknown, err
	}
	info, _ := response.Value.(map[string]any)
	declared, _ := info["arguments"].(map[string]any)
	args := rabbitmq.Arguments{}
	maps.Copy(args, declared)
	args[rabbitmq.QueueTypeArgument] = info["type"]
	if depth, ok := info["message_count"].(uint64); ok {
		return args, int(depth), nil
	}
	return args, inspect.Unknown, nil
}

// putQueue declares a queue that is either durable or this connection's alone.
func (m *management) putQueue(name string, durable bool, args rabbitmq.Arguments) error {
	return m.call("PUT", queueAddress(name), map[string]any{
		"durable": durable, "exclusive": !durable, "auto_delete": !durable, "arguments": map[string]any(args),
	})
}

func (m *management) deleteQueue(name string) error {
	return m.call("DELETE", queueAddress(name), amqp.Null{})
}

func (m *management) bind(queue string, r rabbitmq.Route) error {
	return m.call("POST", "/bindings", map[string]any{
		"source": r.Exchange, "destination_queue": queue, "binding_key": r.Key, "arguments": map[string]any{},
	})
}

func (m *management) unbind(queue string, r rabbitmq.Route) error {
	return m.call("DELETE", "/bindings/src="+escape(r.Exchange)+";dstq="+escape(queue)+";key="+escape(r.Key)+";args=", amqp.Null{})
}
