package e2e_test

import (
	"log"

	"github.com/brokerpool/brokerpool"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/openwiredriver"
	"github.com/brokerpool/brokerpool/pool"
)

func Example_openWire() {
	f, err := brokerpool.Open("openwire://guest:guest@mq1:61616", pool.Config{})
	check(err)
	check(f.Close(ctx))
}

func Example_ownConnector() {
	connector, err := openwiredriver.New("tcp://guest:guest@mq1:61616", openwiredriver.Config{})
	check(err)
	f, err := pool.New(connector, pool.Config{})
	check(err)
	check(f.Close(ctx))
}

func Example_mapMessage() {
	var d consumer.Delivery

	body, err := openwiredriver.EncodeMap(map[string]any{"item": "tea", "count": int32(3)})
	check(err)
	check(t.Send(ctx, "/queue/orders", pool.Message{ContentType: openwiredriver.MapContentType, Body: body}))

	// In a handler:
	if d.ContentType == openwiredriver.MapContentType {
		entries, err := openwiredriver.DecodeMap(d.Body)
		log.Print(entries, err)
	}
}
