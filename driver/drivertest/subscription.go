package drivertest

import (
	"crypto/rand"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/pool"
)

var subscriptionChecks = []check{
	{"SelectorFiltersOrIsUnsupported", func(h *harness) {
		q := h.queue()
		sub := subscription(q)
		sub.Selector = "region = 'e:u' AND size > 9"
		if !h.Selectors {
			_, err := h.connect().session.OpenConsumer(h.ctx, sub)
			h.mustBe("OpenConsumer", err, driver.ErrUnsupported)
			return
		}
		r, s := h.connect().receiver(sub), h.connect().sender(q)
		s.send(driver.Message{Body: []byte("elsewhere"), Header: driver.Header{"region": "us", "size": 10}})
		s.send(driver.Message{Body: []byte("small"), Header: driver.Header{"region": "e:u", "size": 9}})
		s.send(driver.Message{Body: []byte("bare")})
		s.send(driver.Message{Body: []byte("match"), Header: driver.Header{"region": "e:u", "size": 10}})
		r.expect("match")
		r.close()
		h.subscribe(q).expect("elsewhere", "small", "bare")
	}},

	{"BadSelectorIsRejected", func(h *harness) {
		h.needs("Selectors", h.Selectors)
		sub := subscription(h.queue())
		sub.Selector = "region = = ("
		_, err := h.connect().session.OpenConsumer(h.ctx, sub)
		h.mustBe("OpenConsumer", err, driver.ErrRejected)
	}},

	{"DurableSubscriptionKeepsMessagesOrIsUnsupported", func(h *harness) {
		topic, c := h.topic(), h.client()
		cfg := pool.ConsumerConfig{Destination: topic.String(), DurableName: "drivertest-" + rand.Text()}
		if !h.DurableSubscriptions {
			_, err := c.factory.Consumer(h.ctx, cfg)
			h.mustBe("Factory.Consumer", err, driver.ErrUnsupported)
			return
		}
		k := c.consume(cfg)
		s := h.connect().sender(topic)
		s.put("acknowledged", "unacknowledged")
		h.must("Ack", h.receiveFrom(k, "acknowledged").Ack(h.ctx))
		h.receiveFrom(k, "unacknowledged")
		h.must("Close", k.Close(h.ctx))

		s.put("while away", "forgotten")
		k = c.consume(cfg)
		h.must("Ack", h.receiveFrom(k, "unacknowledged").Ack(h.ctx))
		h.must("Ack", h.receiveFrom(k, "while away").Ack(h.ctx))
		h.must("Unsubscribe", k.Unsubscribe(h.ctx))

		s.put("after Unsubscribe")
		k = c.consume(cfg)
		s.put("anew")
		h.receiveFrom(k, "anew")
		h.must("Unsubscribe", k.Unsubscribe(h.ctx))
	}},

	{"ReplyQueueBelongsToItsConsumer", func(h *harness) {
		q := h.queue()
		server, replier := h.subscribe(q), h.connect()
		sub := subscription(driver.Destination{})
		sub.Replies = true
		requesters := []*receiver{h.connect().receiver(sub), h.connect().receiver(sub)}
		var routes []*sender
		for _, r := range requesters {
			rc, ok := r.Consumer.(driver.ReplyConsumer)
			if !ok {
				h.Fatalf("%T is not a driver.ReplyConsumer", r.Consumer)
			}
			r.sender(q).send(driver.Message{Body: []byte("request"), ReplyTo: rc.ReplyTo(), Guarantee: driver.Confirmed})
			to, err := driver.ParseDestination(server.take().ReplyTo)
			h.must("parsing ReplyTo", err)
			routes = append(routes, replier.sender(to))
		}
		// There are more replies than Prefetch, which shows that acknowledgements make room for more.
		for _, body := range numbers(sub.Prefetch + 5) {
			routes[0].send(message(body, driver.Confirmed))
			requesters[0].expect(body)
		}
		routes[1].send(message("for the other", driver.Confirmed))
		requesters[1].expect("for the other")
	}},
}
