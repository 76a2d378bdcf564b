package drivertest

import (
	"reflect"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

var standardPropertyChecks = []check{
	{"StandardPropertyArrivesOrIsUnsupported", func(h *harness) {
		for _, p := range standardProperties {
			h.run(p.name, func(h *harness) {
				s, r := h.pair()
				m := message("alone", driver.Durable)
				p.set(&m, p.value)
				h.skipIfUnsupported(s.sendOrRefused(m, r, driver.ErrUnsupported))
				h.mustHaveStandardProperties(r.take(), m)
			})
		}
	}},

	{"StandardPropertiesArriveTogether", func(h *harness) {
		h.eachGuarantee(func(h *harness, g driver.Guarantee) {
			s, r := h.pair()
			m := message("together", g)
			if s.addStandardProperties(&m, r) {
				all := m
				for _, p := range standardProperties {
					p.set(&all, p.value)
				}
				h.mustFail("a property that is refused alone, among the others", s.sendOrRefused(all, r, driver.ErrUnsupported))
			}
			// A driver may use a property to mark a body as text.
			for _, m.Text = range []bool{false, true} {
				s.send(m)
				h.mustHaveStandardProperties(r.take(), m)
			}
			plain := message("plain", g)
			s.send(plain)
			h.mustHaveStandardProperties(r.take(), plain)
		})
	}},

	{"WholeDeliveryCanBeSentOn", func(h *harness) {
		first := h.wholeDelivery()
		d := first
		for range 2 {
			s, r := h.pair()
			s.send(d.Message)
			d = r.take()
			h.mustBeCopy(d, first.Message)
		}
	}},

	// A property that the application sets or clears in a delivery must override the one in Message.Original.
	{"ChangeToADeliveryIsSentOn", func(h *harness) {
		d := h.wholeDelivery()
		for _, p := range standardProperties {
			h.run(p.name, func(h *harness) {
				s, r := h.pair()
				for _, value := range []string{p.another, ""} {
					m := d.Message
					p.set(&m, value)
					h.skipIfUnsupported(s.sendOrRefused(m, r, driver.ErrUnsupported))
					h.mustHaveStandardProperties(r.take(), m)
				}
			})
		}
	}},
}

// A standardProperty is a field of a message, read and written as text.
type standardProperty struct {
	name, value, another string
	// assigned says that a driver or a broker may fill it in when the sender has not.
	assigned bool
	// field is nil for the Timestamp.
	field func(*driver.Message) *string
}

// The times are whole seconds, which every broker keeps.
var standardProperties = []standardProperty{
	{"MessageID", "order:17/é", "order-18", true, func(m *driver.Message) *string { return &m.MessageID }},
	{"Type", "order.created:é", "order.changed", false, func(m *driver.Message) *string { return &m.Type }},
	{"Timestamp", "2021-03-04T05:06:07Z", "2022-08-09T10:11:12Z", true, nil},
	{"AppID", "shop:é", "warehouse", false, func(m *driver.Message) *string { return &m.AppID }},
	{"ContentEncoding", "gzip", "deflate", false, func(m *driver.Message) *string { return &m.ContentEncoding }},
	{"GroupID", "customer:é", "customer-9", false, func(m *driver.Message) *string { return &m.GroupID }},
}

func (p standardProperty) get(m *driver.Message) string {
	switch {
	case p.field != nil:
		return *p.field(m)
	case m.Timestamp.IsZero():
		return ""
	}
	return m.Timestamp.UTC().Format(time.RFC3339Nano)
}

func (p standardProperty) set(m *driver.Message, value string) {
	if p.field != nil {
		*p.field(m) = value
		return
	}
	m.Timestamp, _ = time.Parse(time.RFC3339, value) // "" gives the zero time
}

// mustHaveStandardProperties checks that d has m's body and standard properties, and none
// of an earlier message.
func (h *harness) mustHaveStandardProperties(d *driver.Delivery, m driver.Message) {
	h.Helper()
	h.mustHaveBody(d.Body, string(m.Body))
	for _, p := range standardProperties {
		got, want := p.get(&d.Message), p.get(&m)
		if wasAssigned := p.assigned && want == "" && got != p.value; got != want && !wasAssigned {
			h.Errorf("%s: sent %q, received %q", p.name, want, got)
		}
	}
}

// addStandardProperties gives m each standard property that the driver takes alone.
func (s *sender) addStandardProperties(m *driver.Message, r *receiver) (refusedAny bool) {
	s.h.Helper()
	for _, p := range standardProperties {
		alone := message(p.name, driver.Durable)
		p.set(&alone, p.value)
		if s.sendOrRefused(alone, r, driver.ErrUnsupported) != nil {
			refusedAny = true
			continue
		}
		r.expect(p.name)
		p.set(m, p.value)
	}
	return refusedAny
}

// wholeDelivery returns a received message with all that the driver carries.
func (h *harness) wholeDelivery() *driver.Delivery {
	h.Helper()
	s, r := h.pair()
	m := h.fullMessage(h.queue())
	m.Body, m.Text = pattern(300), false
	s.addStandardProperties(&m, r)
	for _, v := range structuredValues() {
		if s.sendOrRefused(driver.Message{Header: driver.Header{v.name: v.sent}}, r, driver.ErrUnsupported) == nil {
			r.take()
			m.Header[v.name] = v.sent
		}
	}
	s.send(m)
	d := r.take()
	h.mustHaveStandardProperties(d, m)
	h.must("Delivery.Partial", d.Partial)
	h.must("Validate", d.Validate())
	return d
}

// mustBeCopy checks that d holds all that m does, and nothing else.
func (h *harness) mustBeCopy(d *driver.Delivery, m driver.Message) {
	h.Helper()
	h.mustHaveStandardProperties(d, m)
	if d.Text != m.Text || d.Guarantee != m.Guarantee || d.ContentType != m.ContentType || d.CorrelationID != m.CorrelationID ||
		d.ReplyTo != m.ReplyTo || !reflect.DeepEqual(d.Priority, m.Priority) || d.TTL > m.TTL+time.Second || d.TTL < m.TTL/2 {
		h.Errorf("received %+v, want %+v", d.Message, m)
	}
	h.mustHaveHeader(d.Header, m.Header)
}
