package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/pool"
)

type order struct {
	ID       string `json:"id"`
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
}

type queues struct{ orders, shipped, status string }

// A service ships orders, and answers questions about them.
type service struct {
	queues queues

	mu     sync.Mutex
	status map[string]string
}

func newService(prefix string) *service {
	return &service{
		queues: queues{orders: prefix + ".orders", shipped: prefix + ".shipped", status: prefix + ".status"},
		status: make(map[string]string),
	}
}

// serve runs both listeners until ctx ends or one of them fails.
func (s *service) serve(ctx context.Context, f *pool.Factory) error {
	orders, err := consumer.New(f, consumer.Config{Destination: s.queues.orders, MaxConcurrency: 4}, s.ship)
	if err != nil {
		return err
	}
	status, err := consumer.New(f, consumer.Config{Destination: s.queues.status}, s.answer)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := make(chan error)
	for _, l := range []*consumer.Listener{orders, status} {
		go func() { results <- l.Run(ctx) }()
	}
	err = <-results
	stop()
	return errors.Join(err, <-results)
}

func (s *service) ship(ctx context.Context, d *consumer.Delivery) error {
	var o order
	if err := json.Unmarshal(d.Body, &o); err != nil {
		return consumer.Permanent(err)
	}
	if o.Quantity < 1 {
		s.record(o.ID, "refused")
		return consumer.Permanent(fmt.Errorf("quantity is %d", o.Quantity))
	}
	// This stands for a temporary failure. The listener waits and tries again.
	if o.Item == "ink" && d.Attempt == 1 {
		return errors.New("the warehouse is busy")
	}
	s.record(o.ID, fmt.Sprintf("shipped on attempt %d", d.Attempt))
	// The broker confirms this message before the order is acknowledged.
	return d.Send(ctx, s.queues.shipped, pool.Message{Body: d.Body, Header: pool.Header{"order": o.ID}})
}

func (s *service) record(id, status string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status[id] = status
}

func (s *service) answer(ctx context.Context, d *consumer.Delivery) error {
	s.mu.Lock()
	status := cmp.Or(s.status[string(d.Body)], "unknown")
	s.mu.Unlock()
	return d.Reply(ctx, pool.Message{Body: []byte(status)})
}
