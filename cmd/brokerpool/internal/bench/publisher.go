package bench

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/go-stomp/stomp/v3"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// A publisher sends BestEffort messages to one topic, in sessions.
type publisher interface {
	begin(context.Context) error
	send(ctx context.Context, body []byte) error
	end(context.Context) error
	// close returns once the broker has everything.
	close(context.Context) error
}

// A contender is a row of the sessions scenario.
type contender struct {
	level string
	open  func() (publisher, error)
}

const dropInLevel = "stomppool"

func contenders(r *run) []contender {
	topic := r.broker.Topic("sessions")
	var all []contender
	for _, level := range factoryLevels {
		all = append(all, contender{level.String(), func() (publisher, error) { return newPooled(r, level, topic) }})
	}
	client := plainClientFor(r.broker)
	plain := func(suffix string, keeps cachelevel.Level) contender {
		return contender{client.name + "-" + suffix, func() (publisher, error) {
			return &plainPublisher{client: client, topic: topic, keeps: keeps}, nil
		}}
	}
	all = append(all, plain("redial", cachelevel.None))
	if client.senderName != "" {
		all = append(all, plain(client.senderName, cachelevel.Connection))
	}
	all = append(all, plain("held", cachelevel.Producer))
	if r.broker.Protocol() == dial.STOMP {
		all = append(all, contender{dropInLevel, func() (publisher, error) { return newDropIn(r, topic) }})
	}
	return all
}

// pooled takes a loan and a producer for each session.
type pooled struct {
	factory  *pool.Factory
	topic    string
	session  *pool.Session
	producer *pool.Producer
}

func newPooled(r *run, level cachelevel.Level, topic string) (publisher, error) {
	f, err := pool.New(r.broker.Connector(), r.atLevel(level))
	return &pooled{factory: f, topic: topic}, err
}

func (p *pooled) begin(ctx context.Context) (err error) {
	if p.session, err = p.factory.Session(ctx); err == nil {
		p.producer, err = p.session.Producer(ctx, p.topic)
	}
	return err
}

func (p *pooled) send(ctx context.Context, body []byte) error {
	return p.producer.Send(ctx, pool.Message{Body: body, Guarantee: pool.BestEffort})
}

func (p *pooled) end(ctx context.Context) error { return p.session.Close(ctx) }

func (p *pooled) close(ctx context.Context) (err error) {
	if p.session != nil { // after a failure, it is still on loan
		err = p.session.Close(ctx)
	}
	return cmp.Or(err, p.factory.Close(ctx))
}

// plainPublisher keeps nothing, its connection, or also its sender.
type plainPublisher struct {
	client plainClient
	topic  string
	keeps  cachelevel.Level
	// shut, if set, closes what the client dials through.
	shut func(context.Context) error

	conn   plainConn
	sender plainSender
}

// newDropIn is the redialling go-stomp program with only its dial changed.
func newDropIn(r *run, topic string) (publisher, error) {
	f, err := stomppool.New(stomppool.Config{
		Pool: r.atLevel(cachelevel.Auto),
		Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.broker.Dial(ctx) },
	})
	if err != nil {
		return nil, err
	}
	client := stompClientOver(r.broker, dropInLevel, func(ctx context.Context) (*stomp.Conn, error) {
		return f.DialWithContext(ctx, "tcp", r.broker.Host(), r.broker.STOMPOptions()...)
	})
	return &plainPublisher{client: client, topic: topic, keeps: cachelevel.None, shut: f.Close}, nil
}

func (p *plainPublisher) begin(ctx context.Context) (err error) {
	if p.conn == nil {
		if p.conn, err = p.client.dial(ctx); err != nil {
			return err
		}
	}
	if p.sender == nil {
		sender, err := p.conn.sender(ctx, p.topic, pool.BestEffort)
		if err != nil {
			return err
		}
		p.sender = sender
	}
	return nil
}

func (p *plainPublisher) send(ctx context.Context, body []byte) error {
	return p.sender.send(ctx, body)
}

func (p *plainPublisher) end(ctx context.Context) error { return p.closeAbove(ctx, p.keeps) }

func (p *plainPublisher) closeAbove(ctx context.Context, kept cachelevel.Level) (err error) {
	if p.sender != nil && !kept.Keeps(cachelevel.Producer) {
		err, p.sender = p.sender.close(ctx), nil
	}
	if p.conn != nil && !kept.Keeps(cachelevel.Connection) {
		err, p.conn = errors.Join(err, p.conn.close(ctx)), nil
	}
	return err
}

func (p *plainPublisher) close(ctx context.Context) error {
	err := p.closeAbove(ctx, cachelevel.None)
	if p.shut != nil {
		err = cmp.Or(err, p.shut(ctx))
	}
	return err
}
