package e2e_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

// The variables that the manual's code blocks use without declaring. The blocks are
// compiled, not run.
var (
	ctx      context.Context
	f        *pool.Factory
	t        *producer.Template
	m        pool.Message
	messages []pool.Message
)

func Example_template() {
	send := func() error {
		t, err := producer.New(f, producer.Config{}) // f is from brokerpool.Open
		if err != nil {
			return err
		}
		return t.Send(ctx, "/queue/orders", pool.Message{Body: []byte("order 17")})
	}
	log.Print(send())
}

func Example_listener() {
	store := func(_ context.Context, body []byte) error { return os.WriteFile("order", body, 0o600) }
	listen := func() error {
		l, err := consumer.New(f, consumer.Config{Destination: "/queue/orders", Concurrency: 8},
			func(ctx context.Context, d *consumer.Delivery) error {
				return store(ctx, d.Body) // nil acknowledges the message
			})
		if err != nil {
			return err
		}
		return l.Run(ctx) // until ctx ends
	}
	log.Print(listen())
}

func Example_errors() {
	switch err := t.Send(ctx, "/queue/orders", m); {
	case err == nil:
		// The broker has it on disk.
	case errors.Is(err, pool.ErrNotSent):
		// It never got there. Sending it again cannot duplicate it.
	case errors.Is(err, pool.ErrRejected):
		// The broker refused it, and err has its text.
	case errors.Is(err, pool.ErrOutcomeUnknown):
		// It may be there. Send it again only if a duplicate does no harm.
	}
}

func Example_pipelining() {
	var inFlight []*producer.Confirmation
	for _, m := range messages {
		inFlight = append(inFlight, t.SendAsync(ctx, "/queue/orders", m))
	}
	for i, c := range inFlight {
		if err := c.Wait(ctx); err != nil {
			log.Printf("message %d: %v", i, err)
		}
	}
}

func Example_transaction() {
	sendAll := func() error {
		s, err := f.Session(ctx)
		if err != nil {
			return err
		}
		defer s.Close(ctx) // rolls back, unless Commit has been called

		p, err := s.Producer(ctx, "/queue/orders")
		if err != nil {
			return err
		}
		if err := s.Begin(ctx); err != nil {
			return err
		}
		for _, m := range messages {
			if err := p.Send(ctx, m); err != nil {
				return err
			}
		}
		return s.Commit(ctx)
	}
	log.Print(sendAll())
}

func Example_properties() {
	m := pool.Message{
		Body:          []byte(`{"id": 42}`),
		Text:          true, // a JMS consumer gets a TextMessage
		ContentType:   "application/json",
		Type:          "order.created",
		GroupID:       "customer-7",
		CorrelationID: "order-42",
		Priority:      new(7),
		TTL:           time.Minute,
		Header:        pool.Header{"region": "eu", "express": true},
	}
	log.Print(t.Send(ctx, "/queue/orders", m))
}

func Example_stream() {
	file, err := os.Open("scan.tiff")
	if err != nil {
		log.Fatal(err)
	}
	info, err := file.Stat()
	if err == nil {
		err = t.SendStream(ctx, "/queue/scans", pool.Message{}, file, info.Size())
	}
	log.Print(errors.Join(err, file.Close()))
}

func Example_tls() {
	var privateCA *x509.CertPool
	var clientCert tls.Certificate
	connector, err := stompdriver.New("failover:(stomp+ssl://mq1,stomp+ssl://mq2)", stompdriver.Config{
		TLS: &tls.Config{RootCAs: privateCA, Certificates: []tls.Certificate{clientCert}},
		Credentials: func(context.Context) (driver.Credentials, error) {
			password, err := os.ReadFile("/run/secrets/mq")
			return driver.Credentials{Username: "orders", Password: strings.TrimSpace(string(password))}, err
		},
	})
	log.Print(connector, err)
}
