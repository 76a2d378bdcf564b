package drivertest

import "github.com/brokerpool/brokerpool/driver"

var destinationChecks = []check{
	{"EverySpellingLeadsToOneDestination", func(h *harness) {
		c := h.client()
		for to, prefixes := range map[driver.Destination][]string{
			h.queue(): {"/queue/", "queue://", "queue/", ""},
			h.topic(): {"/topic/", "topic://", "topic/"},
		} {
			r := h.subscribe(to)
			for _, prefix := range prefixes {
				spelling := prefix + to.Name
				h.must("Send to "+spelling, c.Send(h.ctx, spelling, message(spelling, driver.Durable)))
				d := r.take()
				if from, _ := driver.ParseDestination(d.Destination); string(d.Body) != spelling || from != to {
					h.Errorf("sent to %s, and received %q from %q", spelling, d.Body, d.Destination)
				}
			}
		}
	}},

	{"QueueKeepsMessagesForALaterConsumer", func(h *harness) {
		h.eachGuarantee(func(h *harness, g driver.Guarantee) {
			q := h.queue()
			s := h.connect().sender(q)
			s.send(message("kept", g))
			h.must("Close", s.conn.Close(h.ctx))
			h.subscribe(q).expect("kept")
		})
	}},

	{"QueueGivesEachMessageToOneConsumer", func(h *harness) {
		q := h.queue()
		sub := subscription(q)
		sub.Prefetch = 1
		a, b := h.connect().receiver(sub), h.connect().receiver(sub)
		h.put(q, "0", "1")
		first, ackFirst := a.receive()
		second, ackSecond := b.receive()
		if string(first.Body) == string(second.Body) {
			h.Errorf("both consumers received %q", first.Body)
		}
		h.must("Ack", ackFirst.Ack(h.ctx, nil))
		h.must("Ack", ackSecond.Ack(h.ctx, nil))
		a.close()
		b.expectEnd(q)
	}},

	{"TopicGivesEachMessageToEverySubscriber", func(h *harness) {
		topic := h.topic()
		a, b := h.subscribe(topic), h.subscribe(topic)
		h.put(h.topic(), "for another topic")
		s := h.connect().sender(topic)
		for _, g := range guarantees {
			s.send(message(g.String(), g))
			a.expect(g.String())
			b.expect(g.String())
		}
	}},

	{"TopicWithoutSubscribersDropsMessages", func(h *harness) {
		topic := h.topic()
		s := h.connect().sender(topic)
		for _, g := range []driver.Guarantee{driver.BestEffort, driver.Confirmed, driver.Durable} {
			s.send(message("before the first", g))
		}
		r := h.subscribe(topic)
		s.put("heard")
		r.expect("heard")
		r.close()
		s.put("after the last")
		h.mustHold(topic)
	}},

	{"QueueAndTopicOfOneNameStayApart", func(h *harness) {
		q := h.queue()
		topic := driver.Destination{Kind: driver.Topic, Name: q.Name}
		l := h.connect()
		toQueue, toTopic := l.sender(q), l.sender(topic)
		toQueue.put("queue 1")
		fromTopic := h.subscribe(topic)
		toTopic.put("topic 1")
		fromQueue := h.subscribe(q)
		toQueue.put("queue 2")
		toTopic.put("topic 2")
		toQueue.put("queue 3")
		fromTopic.expect("topic 1", "topic 2")
		fromQueue.expect("queue 1", "queue 2", "queue 3")
	}},
}
