package pool_test

import (
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestADriverThatIsNoWholeCarrierGetsNoPropertyThatItWouldIgnore(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{}, testbroker.Config{})
	c, err := stompdriver.New(r.URL, stompdriver.Config{})
	testkit.OK(r, err)
	f := testkit.NewFactory(t, struct{ driver.Connector }{c}, pool.Config{})
	template := r.NewTemplate(f)

	testkit.Is(r, template.Send(r.Ctx, r.Queue, pool.Message{Type: "a"}), pool.ErrUnsupported, pool.ErrNotSent)
	_, err = f.Consumer(r.Ctx, pool.ConsumerConfig{Destination: r.Queue, Arguments: &pool.Header{"a": 1}})
	testkit.Is(r, err, pool.ErrUnsupported)

	testkit.OK(r, r.Template.Send(r.Ctx, r.Queue, pool.Message{Type: "received"}))
	testkit.OK(r, template.Send(r.Ctx, r.Queue, r.Take(r.Queue).Message))
	testkit.Equal(r, "type of the message that was sent on", r.Take(r.Queue).Type, "received")
}
