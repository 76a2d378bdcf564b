package drivertest

import (
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

var propertyChecks = []check{
	{"PropertiesArriveAndDoNotLinger", func(h *harness) {
		replies := h.queue()
		replyReceiver := h.subscribe(replies)
		s, r := h.pair()
		m := h.fullMessage(replies)
		s.send(m)
		d := r.take()
		h.mustMatch(d, m)

		// A driver may spell ReplyTo differently, so the check sends to it instead of comparing it.
		to, err := driver.ParseDestination(d.ReplyTo)
		h.must("parsing ReplyTo", err)
		h.put(to, "reply")
		replyReceiver.expect("reply")

		s.put("plain")
		h.mustBePlain(r.take())
	}},

	{"DeliveryCanBeSentOn", func(h *harness) {
		m := h.fullMessage(h.queue())
		s, r := h.pair()
		s.send(m)
		d := r.take()
		h.must("Validate", d.Validate())
		s, r = h.pair()
		s.send(d.Message)
		again := r.take()
		h.mustMatch(again, m)
		if again.ReplyTo != d.ReplyTo {
			h.Errorf("ReplyTo changed from %q to %q", d.ReplyTo, again.ReplyTo)
		}
		if again.MessageID != d.MessageID && d.MessageID != "" {
			h.Errorf("MessageID changed from %q to %q", d.MessageID, again.MessageID)
		}
		if d.ID != "" && again.ID == d.ID && d.ID != d.MessageID {
			h.Errorf("two messages have the ID %q", d.ID)
		}
	}},

	{"UnclaimedPropertyIsUnsupported", func(h *harness) {
		unclaimed := map[string]driver.Message{}
		if !h.Priority {
			unclaimed["Priority"] = driver.Message{Priority: new(7)}
		}
		if !h.TTL {
			unclaimed["TTL"] = driver.Message{TTL: time.Hour}
		}
		if !h.Delay {
			unclaimed["Delay"] = driver.Message{Delay: time.Millisecond}
		}
		if len(unclaimed) == 0 {
			h.Skip("every property is claimed")
		}
		q := h.queue()
		r, c := h.subscribe(q), h.client()
		for _, g := range guarantees {
			for name, m := range unclaimed {
				m.Guarantee = g
				err := c.Send(h.ctx, q.String(), m)
				h.mustBeClass(name, err, driver.ErrNotSent, driver.ErrUnsupported)
			}
			h.must("the next Send", c.Send(h.ctx, q.String(), message("next", g)))
			r.expect("next")
		}
	}},

	{"MessageExpiresAfterItsTTL", func(h *harness) {
		h.needs("TTL", h.TTL)
		const ttl = 50 * time.Millisecond
		q := h.queue()
		s := h.connect().sender(q)
		s.send(driver.Message{Body: []byte("short-lived"), TTL: ttl})
		s.send(driver.Message{Body: []byte("shorter than the protocol's unit"), TTL: time.Nanosecond})
		s.send(driver.Message{Body: []byte("long-lived"), TTL: time.Hour})
		s.put("lasting")
		<-h.within(ttl + quietPeriod).Done()
		h.subscribe(q).expect("long-lived", "lasting")
	}},

	{"DelayHoldsAMessageBack", func(h *harness) {
		h.needs("Delay", h.Delay)
		const delay, clockGrain = 600 * time.Millisecond, 20 * time.Millisecond
		s, r := h.pair()
		start := time.Now()
		s.send(driver.Message{Body: []byte("delayed"), Delay: delay})
		d := r.take()
		if waited := time.Since(start); waited < delay-clockGrain {
			h.Errorf("a message with a Delay of %v arrived after %v", delay, waited)
		}
		if string(d.Body) != "delayed" || len(d.Header) > 0 {
			h.Errorf("received %q with the header %v", d.Body, d.Header)
		}
		s.put("plain")
		h.mustBePlain(r.take())
	}},
}

// fullMessage sets every property that the broker has, but for Delay.
func (h *harness) fullMessage(replyTo driver.Destination) driver.Message {
	m := driver.Message{
		Body: []byte("full"), Header: driver.Header{"region": "eu"}, Text: true,
		ContentType: "application/json; charset=utf-8", CorrelationID: "order:17", ReplyTo: replyTo.String(),
	}
	if h.Priority {
		m.Priority = new(7)
	}
	if h.TTL {
		m.TTL = time.Hour
	}
	return m
}

func (h *harness) mustMatch(d *driver.Delivery, m driver.Message) {
	h.Helper()
	if string(d.Body) != string(m.Body) || d.ContentType != m.ContentType || d.CorrelationID != m.CorrelationID ||
		len(d.Header) != 1 || d.Header.Get("region") != m.Header.Get("region") || d.Guarantee != m.Guarantee {
		h.Errorf("received %+v, want %+v", d.Message, m)
	}
	if m.Priority != nil && (d.Priority == nil || *d.Priority != *m.Priority) {
		h.Errorf("the priority of %d was lost", *m.Priority)
	}
	if d.TTL > m.TTL+time.Second || d.TTL < m.TTL/2 {
		h.Errorf("a TTL of %v arrived as %v", m.TTL, d.TTL)
	}
}

// mustBePlain checks a delivery whose sender set nothing but the body.
func (h *harness) mustBePlain(d *driver.Delivery) {
	h.Helper()
	const jmsDefault = 4
	if d.Priority != nil && *d.Priority != jmsDefault {
		h.Errorf("message %q gained the priority %d", d.Body, *d.Priority)
	}
	if len(d.Header) > 0 || d.Text || d.ContentType != "" || d.CorrelationID != "" || d.ReplyTo != "" ||
		d.TTL != 0 || d.Delay != 0 || d.Guarantee != driver.Durable || d.Redelivered {
		h.Errorf("message %q gained properties: %+v", d.Body, *d)
	}
}
