package amqp091pool

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"pgregory.net/rapid"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

// split returns copies of the frames in b, which must all be whole.
func split(b []byte) (frames []frame) {
	input := frameBuffer{limit: maxFrame, data: b}
	for f := testkit.Must(input.next()); f != nil; f = testkit.Must(input.next()) {
		frames = append(frames, bytes.Clone(f))
	}
	if input.taken != len(b) {
		panic("a frame is cut short")
	}
	return frames
}

// A simulation has a client, a relay and a model, with frames in flight between them.
// Beside each of the client's channels it runs a new channel on a model of its own,
// and the client must get the same frames from both.
type simulation struct {
	*rapid.T
	relay                          *relay
	broker                         *model
	toBroker, fromBroker, toClient []frame
	channels                       map[uint16]*simulatedChannel
}

type simulatedChannel struct {
	direct         *model
	want           []frame // what direct has sent, and the relay has not yet
	unsent         []frame // the rest of a message
	opened, closed bool    // it has had channel.open-ok; it has sent channel.close
}

func (s *simulation) collect() {
	s.toBroker, s.toClient = append(s.toBroker, split(s.relay.toBroker)...), append(s.toClient, split(s.relay.toClient)...)
	s.relay.output = output{}
}

func (s *simulation) send(f frame) {
	if ch := s.channels[f.channel()]; ch != nil {
		ch.want = append(ch.want, split(ch.direct.answer(f))...)
	}
	if err := s.relay.fromClient(f); err != nil {
		s.Fatal(err)
	}
	s.collect()
}

func (s *simulation) finishMessage(ch *simulatedChannel) {
	for len(ch.unsent) > 0 {
		s.send(shift(&ch.unsent))
	}
}

func shift(frames *[]frame) (first frame) {
	first, *frames = (*frames)[0], (*frames)[1:]
	return first
}

// advance moves one frame on, by the given hop, and reports whether there was one.
func (s *simulation) advance(hop int) bool {
	switch {
	case hop == 0 && len(s.toBroker) > 0:
		s.fromBroker = append(s.fromBroker, split(s.broker.answer(shift(&s.toBroker)))...)
		if len(s.broker.violations) > 0 {
			s.Fatal(s.broker.violations)
		}
	case hop == 1 && len(s.fromBroker) > 0:
		if err := s.relay.fromBroker(shift(&s.fromBroker)); err != nil && s.relay.phase != phaseClosed {
			s.Fatal(err)
		}
		s.collect()
	case hop == 2 && len(s.toClient) > 0:
		s.receive(shift(&s.toClient))
	default:
		return false
	}
	return true
}

func (s *simulation) receive(f frame) {
	number := f.channel()
	ch := s.channels[number]
	if ch == nil || len(ch.want) == 0 || !bytes.Equal(ch.want[0], f) {
		s.Fatalf("the client got %x on channel %+v", []byte(f), ch)
	}
	switch shift(&ch.want).method() {
	case channelOpenOK:
		ch.opened = true
	case channelClose:
		s.finishMessage(ch)
		delete(s.channels, number)
		s.send(appendMethod(nil, number, channelCloseOK))
	case channelCloseOK:
		delete(s.channels, number)
	}
}

func (s *simulation) settle() {
	for s.advance(0) || s.advance(1) || s.advance(2) {
	}
	for number, ch := range s.channels {
		if len(ch.want) > 0 {
			s.Fatalf("channel %d still waits for %x", number, ch.want)
		}
	}
}

// act has the client do something on the channel with this number, without waiting for earlier answers.
func (s *simulation) act(number uint16) {
	call := func(m method, args ...byte) { s.send(appendMethod(nil, number, m, args...)) }
	named := func(name string, bits byte) []byte { return append(appendString([]byte{0, 0}, name), bits, 0, 0, 0, 0) }
	publish := func(ch *simulatedChannel, exchange string) {
		header, body := contentFrames(number, "body")
		ch.unsent = []frame{header, body}
		call(basicPublish, named(exchange, 0)...)
	}
	switch ch := s.channels[number]; {
	case ch == nil:
		s.channels[number] = &simulatedChannel{direct: newModel(number)}
		call(channelOpen, emptyString...)
	case !ch.opened || ch.closed:
	case len(ch.unsent) > 0:
		s.send(shift(&ch.unsent))
	default:
		rapid.SampledFrom([]func(){
			func() { ch.closed = true; call(channelClose, normalClose...) },
			func() { call(confirmSelect, 0) },
			func() { publish(ch, "") },
			func() { call(queueDeclare, named(rapid.StringMatching("[a-z]").Draw(s.T, "queue"), 0)...) },
			func() { call(queuePurge, named("q", 0)...) },
			func() { call(queuePurge, named("", 0)...) },
			func() {
				call(basicQos, 0, 0, 0, 0, 0, rapid.Byte().Draw(s.T, "prefetch"), rapid.ByteMax(1).Draw(s.T, "global"))
			},
			func() { call(basicConsume, named(directReplyTo, 0)...) },
			func() { call(queueDeclare, named("no-wait", 1<<4)...) },
			func() { call(basicGet, named("q", 1)...) },
			func() { call(txSelect) },
			func() { call(channelFlow, 1) },
			func() { publish(ch, "missing") },
		}).Draw(s.T, "action")()
	}
}

func TestEachChannelOfAClientBehavesLikeANewOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		channelMax, keep := rapid.Uint16Range(1, 4).Draw(t, "channel-max"), rapid.IntRange(0, 3).Draw(t, "keep")
		var counted counts
		s := &simulation{T: t, broker: newModel(channelMax), relay: newRelay(channelMax, keep, true, &counted)}
		for range 5 {
			s.channels = map[uint16]*simulatedChannel{}
			s.relay.lend()
			for range 60 {
				s.act(rapid.Uint16Range(1, channelMax).Draw(t, "channel"))
				for _, hop := range rapid.SliceOfN(rapid.IntRange(0, 2), 0, 12).Draw(t, "hops") {
					s.advance(hop)
				}
			}
			opening := false
			for _, number := range slices.Sorted(maps.Keys(s.channels)) {
				s.finishMessage(s.channels[number])
				opening = opening || !s.channels[number].opened
			}
			if opening {
				s.settle()
			}
			s.send(appendMethod(nil, 0, connectionClose, normalClose...))
			s.settle()
			if s.relay.phase != phaseIdle || len(s.relay.channels.byNumber) > 0 {
				t.Fatalf("the loan has not ended: %+v", s.relay)
			}
			if n := len(s.broker.channels); int64(n) != counted.openChannels.Load() || n > 2*keep {
				t.Fatalf("the broker has %d channels, and the pool counts %d", n, counted.openChannels.Load())
			}
		}
	})
}

func TestConfirmsAreCompleteOnceEachTagIsSettled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := confirms{published: rapid.Uint64Range(1, 8).Draw(t, "published")}
		settled := map[uint64]bool{}
		for _, tag := range rapid.SliceOf(rapid.Uint64Range(1, c.published)).Draw(t, "tags") {
			multiple := rapid.Bool().Draw(t, "multiple")
			c.settle(tag, multiple)
			for settled[tag] = true; multiple && tag > 0; tag-- {
				settled[tag] = true
			}
			if want := uint64(len(settled)) == c.published; c.complete() != want || want && len(c.ahead) > 0 {
				t.Fatalf("%+v after %v", c, settled)
			}
		}
	})
}

func TestRelayingAMessageAllocatesNothing(t *testing.T) {
	r := newRelay(1, 1, true, new(counts))
	r.lend()
	testkit.OK(t, r.fromClient(appendMethod(nil, 1, channelOpen, emptyString...)))
	testkit.OK(t, r.fromClient(appendMethod(nil, 1, confirmSelect, 0)))
	header, body := contentFrames(1, "body")
	message, ack := []frame{appendMethod(nil, 1, basicPublish, 0, 0, 0, 0, 0), header, body}, appendMethod(nil, 1, basicAck, tagArgs(1, 0)...)
	testkit.Equal(t, "allocations", testing.AllocsPerRun(100, func() {
		r.output = output{emptied(r.toBroker), emptied(r.toClient)}
		for _, f := range message {
			testkit.OK(t, r.fromClient(f))
		}
		testkit.OK(t, r.fromBroker(ack))
	}), 0)
}

// While it recovers a channel, amqp091-go can publish before it has opened the channel again. It counts
// that message, so if the message were dropped it would get the next one's confirm.
func TestAMessageOnAChannelThatIsNotOpenEndsTheLoanUnlessItCrossedAClose(t *testing.T) {
	on := func(m method, args ...byte) frame { return appendMethod(nil, 1, m, args...) }
	fail := func(r *relay) error {
		return errors.Join(r.fromClient(on(channelOpen, 0)), r.fromBroker(on(channelClose, normalClose...)))
	}
	closeIt := func(r *relay) error {
		return errors.Join(r.fromClient(on(channelOpen, 0)), r.fromBroker(on(channelOpenOK)), r.fromClient(on(channelClose, normalClose...)))
	}
	for name, c := range map[string]struct {
		before func(*relay) error
		ends   bool
	}{
		"never opened":                   {func(*relay) error { return nil }, true},
		"closed by the client":           {closeIt, false},
		"closed twice":                   {func(r *relay) error { return errors.Join(closeIt(r), closeIt(r)) }, false},
		"closed by the broker":           {fail, false},
		"and the client has heard of it": {func(r *relay) error { return errors.Join(fail(r), r.fromClient(on(channelCloseOK))) }, true},
		"closed by an earlier borrower": {func(r *relay) error {
			defer r.lend()
			return errors.Join(closeIt(r), r.fromClient(appendMethod(nil, 0, connectionClose, normalClose...)))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRelay(9, 1, true, new(counts))
			r.lend()
			testkit.OK(t, errors.Join(c.before(r), r.fromClient(on(basicPublish))))
			testkit.Equal(t, "the connection closes", r.phase == phaseClosing, c.ends)
			if c.ends {
				testkit.Equal(t, "reason", closeReason(r.last.args()), &amqp.Error{Code: amqp.ChannelError, Reason: "CHANNEL_ERROR - expected 'channel.open'", Server: true})
			}
		})
	}
}

func TestALateCloseOKIsNotTakenForTheNextChannels(t *testing.T) {
	r := newRelay(1, 0, true, new(counts))
	r.lend()
	on := func(m method, args ...byte) frame { return appendMethod(nil, 1, m, args...) }
	testkit.OK(t, errors.Join(
		r.fromClient(on(channelOpen, 0)), r.fromBroker(on(channelOpenOK)),
		r.fromClient(on(channelClose, normalClose...)), r.fromBroker(on(channelClose, normalClose...)), r.fromClient(on(channelCloseOK)),
		r.fromClient(on(channelOpen, 0)), r.fromClient(appendMethod(nil, 0, connectionClose, normalClose...)),
		r.fromBroker(on(channelCloseOK)), r.fromBroker(on(channelOpenOK)),
	))
	testkit.Equal(t, "phase before the second channel's answer", r.phase, phaseDraining)
	testkit.OK(t, r.fromBroker(on(channelCloseOK)))
	testkit.Equal(t, "phase after it", r.phase, phaseIdle)
}
