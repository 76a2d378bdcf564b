package bench

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
)

// A publisher sends BestEffort messages to one topic, in sessions.
type publisher interface {
	begin(context.Context) error
	send(ctx context.Context, body []byte) error
	end(context.Context) error
	// close returns once the broker has everything.
	close(context.Context) error
}

// A variant is a way to publish, and a row of the sessions scenario.
type variant struct {
	level string
	open  func() (publisher, error)
	// plain is set for a drop-in, and names the row that has the same program without it.
	plain string
}

// senderNames are the AMQP clients' names for what a sender opens at the broker.
var senderNames = map[dial.Protocol]string{dial.AMQP091: "channel", dial.AMQP10: "sender"}

func variants(r *run) []variant {
	topic := r.broker.Topic("sessions")
	var all []variant
	for _, level := range factoryLevels {
		all = append(all, variant{level: level.String(), open: func() (publisher, error) { return newPooled(r, level, topic) }})
	}
	if r.plainClient() == "" {
		return all
	}
	broker := r.broker.Plain
	var dropIns []variant
	for _, program := range []struct {
		name  string
		keeps cachelevel.Level
	}{{"redial", cachelevel.None}, {senderNames[broker.Protocol], cachelevel.Connection}, {"held", cachelevel.Producer}} {
		if program.name == "" {
			continue
		}
		plain := broker.Client() + "-" + program.name
		all = append(all, variant{level: plain, open: func() (publisher, error) {
			return &plainPublisher{connect: broker.Connect, topic: topic, keeps: program.keeps}, nil
		}})
		if d, ok := dropInOf[broker.Protocol]; ok && (d.everyProgram || program.keeps == cachelevel.None) {
			dropIns = append(dropIns, variant{level: strings.TrimSuffix(d.name+"-"+program.name, "-redial"), plain: plain, open: func() (publisher, error) {
				p := &plainPublisher{topic: topic, keeps: program.keeps}
				return p, d.install(p, broker, r.atLevel(cachelevel.Auto))
			}})
		}
	}
	return append(all, dropIns...)
}

// A pooledPublisher borrows a session and a producer from a factory at each begin.
type pooledPublisher struct {
	factory  *pool.Factory
	topic    string
	session  *pool.Session
	producer *pool.Producer
}

func newPooled(r *run, level cachelevel.Level, topic string) (publisher, error) {
	f, err := pool.New(r.broker.Connector, r.atLevel(level))
	return &pooledPublisher{factory: f, topic: topic}, err
}

func (p *pooledPublisher) begin(ctx context.Context) (err error) {
	if p.session, err = p.factory.Session(ctx); err == nil {
		p.producer, err = p.session.Producer(ctx, p.topic)
	}
	return err
}

func (p *pooledPublisher) send(ctx context.Context, body []byte) error {
	return p.producer.Send(ctx, pool.Message{Body: body, Guarantee: pool.BestEffort})
}

func (p *pooledPublisher) end(ctx context.Context) error { return p.session.Close(ctx) }

func (p *pooledPublisher) close(ctx context.Context) (err error) {
	if p.session != nil { // after a failure, it is still on loan
		err = p.session.Close(ctx)
	}
	return cmp.Or(err, p.factory.Close(ctx))
}

// A plainPublisher keeps between sessions what a factory at its level would:
// nothing, its connection, or also its sender.
type plainPublisher struct {
	connect func(context.Context) (load.Conn, error)
	topic   string
	keeps   cachelevel.Level
	// closePool is set for the drop-in.
	closePool func(context.Context) error

	conn   load.Conn
	sender load.Sender
}

func (p *plainPublisher) begin(ctx context.Context) (err error) {
	if p.conn == nil {
		if p.conn, err = p.connect(ctx); err != nil {
			return err
		}
	}
	if p.sender == nil {
		sender, err := p.conn.Sender(ctx, p.topic, pool.BestEffort)
		if err != nil {
			return err
		}
		p.sender = sender
	}
	return nil
}

func (p *plainPublisher) send(ctx context.Context, body []byte) error {
	return p.sender.Send(ctx, body)
}

func (p *plainPublisher) end(ctx context.Context) error { return p.closeAbove(ctx, p.keeps) }

func (p *plainPublisher) closeAbove(ctx context.Context, kept cachelevel.Level) (err error) {
	if p.sender != nil && !kept.Keeps(cachelevel.Producer) {
		err, p.sender = p.sender.Close(ctx), nil
	}
	if p.conn != nil && !kept.Keeps(cachelevel.Connection) {
		err, p.conn = errors.Join(err, p.conn.Close(ctx)), nil
	}
	return err
}

func (p *plainPublisher) close(ctx context.Context) error {
	err := p.closeAbove(ctx, cachelevel.None)
	if p.closePool != nil {
		err = cmp.Or(err, p.closePool(ctx))
	}
	return err
}
