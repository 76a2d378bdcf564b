package bench

import (
	"context"
	"net"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/amqp091pool"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// A dropIn pools a protocol's plain client.
type dropIn struct {
	name string
	// everyProgram gives it a row for each of the plain client's, and not only for redialling.
	everyProgram bool
	// install changes the dial of a plain client's program, and nothing else.
	install func(*plainPublisher, load.Broker, pool.Config) error
}

var dropInOf = map[dial.Protocol]dropIn{
	dial.STOMP:   {name: "stomppool", install: installSTOMPPool},
	dial.AMQP091: {name: "amqp091pool", everyProgram: true, install: installAMQP091Pool},
}

func installSTOMPPool(p *plainPublisher, broker load.Broker, cfg pool.Config) error {
	f, err := stomppool.New(stomppool.Config{
		Pool: cfg,
		Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return broker.Dial(ctx) },
	})
	if err != nil {
		return err
	}
	p.closePool = f.Close
	p.connect = func(ctx context.Context) (load.Conn, error) {
		conn, err := f.DialWithContext(ctx, "tcp", broker.Endpoint.Host, broker.STOMPOptions()...)
		if err != nil {
			return nil, err
		}
		return broker.STOMPConn(conn), nil
	}
	return nil
}

func installAMQP091Pool(p *plainPublisher, broker load.Broker, cfg pool.Config) error {
	f, err := amqp091pool.New(amqp091pool.Config{Pool: cfg})
	if err != nil {
		return err
	}
	p.closePool = f.Close
	url, config := "amqp://"+broker.Endpoint.Host, broker.AMQP091Config()
	p.connect = func(ctx context.Context) (load.Conn, error) {
		if config.Dial == nil { // once, since another function would be another key
			config.Dial = func(string, string) (net.Conn, error) { return broker.DialUntil(ctx) }
		}
		conn, err := f.DialConfig(url, config)
		if err != nil {
			return nil, err
		}
		return load.AMQP091Conn(conn), nil
	}
	return nil
}
