// Package brokerpool makes talking to a message broker fast and safe by default. It pools
// connections, sessions and producers, and puts a send template and a listener on top, as
// pooled-jms and Spring JMS do for Java. It speaks OpenWire, STOMP, AMQP 0-9-1 and AMQP 1.0,
// to ActiveMQ, Artemis and RabbitMQ.
//
// # A first program
//
// This sends a message, and then handles the queue's messages until ctx ends. With url read
// from the environment, it moves to another broker or protocol without a change.
//
//	func run(ctx context.Context, url string, handle consumer.Handler) error {
//		f, err := brokerpool.Open(url, pool.Config{}) // such as amqp://guest:guest@mq1/
//		if err != nil {
//			return err
//		}
//		defer f.Close(context.Background())
//
//		t, err := producer.New(f, producer.Config{}) // one for all goroutines
//		if err != nil {
//			return err
//		}
//		err = t.Send(ctx, "/queue/orders", pool.Message{Body: []byte("order 17")})
//		if err != nil { // nil means that the broker has it on disk
//			return err
//		}
//
//		l, err := consumer.New(f, consumer.Config{Destination: "/queue/orders", Concurrency: 8}, handle)
//		if err != nil {
//			return err
//		}
//		return l.Run(ctx) // acknowledges each message once handle has returned nil
//	}
//
// The zero value of every config is fit for production. Lost connections are replaced, and
// every call ends with its context. A message whose handler keeps failing goes to a
// dead-letter queue. Delivery is at least once, so a handler can see a message twice.
//
// # Packages
//
//   - [pool] has the [pool.Factory] that [Open] returns, messages, errors and settings. It also
//     lends sessions for transactions, and opens consumers for code that pulls messages.
//     A [pool.Interceptor] sees every send, and [pool.Factory.Health] serves a readiness probe.
//   - [github.com/brokerpool/brokerpool/producer] has the Template, which sends one message,
//     a batch or a stream, and makes requests that wait for a reply.
//   - [github.com/brokerpool/brokerpool/consumer] has the Listener, which runs a handler on any
//     number of workers. Config.OrderBy keeps the messages of each key in order, NewBatch
//     handles many in one call, RetryAfter sets the wait before a retry, Listener.Pause stops
//     the handlers for a time, and Config.Hooks adds middleware.
//   - [github.com/brokerpool/brokerpool/pooltest] gives a test a broker of its own, with no port
//     and no process.
//   - [github.com/brokerpool/brokerpool/pool/otelpool] adds OpenTelemetry traces and metrics.
//   - [github.com/brokerpool/brokerpool/pool/amqp091pool] pools code that already uses amqp091-go,
//     and [github.com/brokerpool/brokerpool/pool/stomppool] code that uses go-stomp.
//   - [github.com/brokerpool/brokerpool/cachelevel] names what is kept open between uses.
//   - [github.com/brokerpool/brokerpool/driver] is the contract that a protocol implements. The
//     four drivers are below it.
//
// # Schemes
//
// A URL is scheme://user:password@host:port/vhost, of which only the host is required.
//
//	Scheme       With TLS         Protocol              For
//	amqp://      amqps://         AMQP 0-9-1            RabbitMQ
//	amqp10://    amqp10s://       AMQP 1.0              Artemis, RabbitMQ 4, ActiveMQ 6
//	openwire://  openwire+ssl://  OpenWire              ActiveMQ, Artemis
//	stomp://     stomp+ssl://     STOMP                 any of them
//	tcp://       ssl://           STOMP, else OpenWire  an address from a Java client
//
// Several brokers are written as failover:(amqp://mq1,amqp://mq2), and are tried in that order.
// What a broker cannot do, such as a transaction on RabbitMQ, is refused with [pool.ErrUnsupported].
//
// # When a send fails
//
// The error matches exactly one of three, by [errors.Is]:
//
//   - [pool.ErrNotSent]: the message did not reach the broker. Sending it again cannot duplicate it.
//   - [pool.ErrRejected]: the broker refused it, and the error has the broker's reason.
//   - [pool.ErrOutcomeUnknown]: the broker may have stored it. Sending it again may duplicate it.
//
// # When to use a driver's own New
//
// Open leaves the driver's settings at their defaults, but for creating missing queues, and
// links all four drivers. Give a driver's connector to [pool.New] instead if you need a
// tls.Config, credentials that rotate, your own dial function, another limit on a message's
// size, delayed messages on ActiveMQ, an error for a missing queue on RabbitMQ, or a program
// that links only one driver. Everything above the factory stays the same.
package brokerpool
