package pool_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestAZeroDeliveryIsInvalidAndDoesNotPanic(t *testing.T) {
	ctx := t.Context()
	var pulled pool.Delivery
	var handled consumer.Delivery
	requested := consumer.Delivery{Message: pool.Message{ReplyTo: "/temp-queue/a"}}
	for name, err := range map[string]error{
		"Ack":                pulled.Ack(ctx),
		"Requeue":            pulled.Requeue(ctx),
		"Reject":             pulled.Reject(ctx, nil),
		"Send":               handled.Send(ctx, "a", pool.Message{}),
		"Reply":              handled.Reply(ctx, pool.Message{}),
		"Reply with ReplyTo": requested.Reply(ctx, pool.Message{}),
	} {
		if !errors.Is(err, pool.ErrInvalid) {
			t.Errorf("%s returned %v", name, err)
		}
	}
	for _, d := range []io.WriterTo{&pulled, &handled} {
		if n, err := d.WriteTo(io.Discard); n != 0 || err != nil {
			t.Errorf("%T wrote %d bytes, with error %v", d, n, err)
		}
	}
}

func TestAZeroFactoryIsRefused(t *testing.T) {
	_, template := producer.New(new(pool.Factory), producer.Config{})
	_, listener := consumer.New(new(pool.Factory), consumer.Config{Destination: "a"}, func(context.Context, *consumer.Delivery) error { return nil })
	if !errors.Is(template, pool.ErrInvalid) || !errors.Is(listener, pool.ErrInvalid) {
		t.Errorf("got %v and %v", template, listener)
	}
}
