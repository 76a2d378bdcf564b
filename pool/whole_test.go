package pool_test

import (
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestADriverIsGivenNothingThatItMayIgnore(t *testing.T) {
	r := testkit.Embedded(t, testbroker.Config{})
	c, err := stompdriver.New(r.URL, stompdriver.Config{})
	r.Must(err)
	f, err := pool.New(struct{ driver.Connector }{c}, pool.Config{})
	r.Must(err)
	defer func() { r.Must(f.Close(r.Ctx)) }()
	template := r.NewTemplate(f)

	r.Fails(template.Send(r.Ctx, r.Queue, pool.Message{Type: "a"}), pool.ErrUnsupported, pool.ErrNotSent)
	_, err = f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue, Arguments: &pool.Header{"a": 1}})
	r.Fails(err, pool.ErrUnsupported)

	r.Must(r.Template.Send(r.Ctx, r.Queue, pool.Message{Type: "received"}))
	r.Must(template.Send(r.Ctx, r.Queue, r.Take(r.Queue).Message))
	testkit.Expect(r, "type of the message that was sent on", r.Take(r.Queue).Type, "received")
}
