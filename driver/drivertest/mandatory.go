package drivertest

import "github.com/brokerpool/brokerpool/driver"

var mandatoryChecks = []check{
	{"MandatoryMessageArrivesOrIsUnsupported", func(h *harness) {
		arrives := func(h *harness, to driver.Destination, g driver.Guarantee) {
			r := h.subscribe(to)
			h.skipIfUnsupported(h.connect().sender(to).sendOrRefused(mandatory(g), r, driver.ErrUnsupported))
			r.expect("mandatory")
		}
		h.eachGuarantee(func(h *harness, g driver.Guarantee) {
			h.run("queue", func(h *harness) { arrives(h, h.queue(), g) })
			h.run("topic", func(h *harness) { arrives(h, h.topic(), g) })
		})
	}},

	// No queue takes a message for a topic that has no subscriber.
	{"UnroutedMandatoryMessageIsRejectedOrUnsupported", func(h *harness) {
		h.eachGuarantee(func(h *harness, g driver.Guarantee) {
			topic := h.topic()
			s := h.connect().sender(topic)
			err := s.try(mandatory(g))
			h.skipIfUnsupported(err)
			h.mustBeClass("a Mandatory message that no queue takes", err, driver.ErrRejected)

			if s.Err() != nil { // a broker may end the connection over a refusal
				s = h.connect().sender(topic)
			}
			s.send(message("not mandatory", g))
			r := h.subscribe(topic)
			s.send(mandatory(g))
			r.expect("mandatory")
		})
	}},

	{"OnlyTheMandatoryMessagesOfAPipelineAreRejected", func(h *harness) {
		s := h.connect().sender(h.topic())
		h.skipIfUnsupported(s.try(mandatory(driver.Confirmed)))
		if s.Err() != nil {
			h.Skip("a refusal ends the producer")
		}
		// The messages are otherwise alike, so that a driver cannot go by their contents.
		isMandatory := func(i int) bool { return i%3 == 1 }
		outcomes := make([]*outcome, 60)
		for i := range outcomes {
			outcomes[i] = s.pipeline(driver.Message{Body: []byte("alike"), Guarantee: driver.Confirmed, Mandatory: isMandatory(i)})
		}
		s.flush()
		for i, o := range outcomes {
			if !isMandatory(i) {
				h.mustHaveSucceeded(driver.Confirmed, o)
				continue
			}
			await(h, "the Outcome", o.settled)
			h.mustBeClass("a Mandatory message among others", o.calls()[0].err, driver.ErrRejected)
		}
	}},

	{"TransactionDoesNotIgnoreMandatory", func(h *harness) {
		l := h.connect()
		tx := l.begin()
		err := l.sender(h.topic()).Send(h.ctx, driver.Transfer{Message: mandatory(driver.Durable), Tx: tx})
		h.skipIfUnsupported(err)
		h.must("Send in a transaction", err)
		h.mustBeClass("Commit", tx.Commit(h.ctx), driver.ErrRejected)
	}},
}

func mandatory(g driver.Guarantee) driver.Message {
	return driver.Message{Body: []byte("mandatory"), Guarantee: g, Mandatory: true}
}
