package drivertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/pool"
)

var listenerChecks = []check{
	{"ListenerKeepsOrderAtEveryLevel", func(h *harness) {
		h.eachLevel(func(h *harness, level cachelevel.Level) {
			q, bodies := h.queue(), numbers(8)
			s := h.connect().sender(q)
			s.put(bodies[:4]...)
			handler, handled := h.collect()
			stop := h.client().listen(consumer.Config{Destination: q.String(), CacheLevel: level}, handler)
			h.expectHandled(handled, bodies[:4]...)
			s.put(bodies[4:]...)
			h.expectHandled(handled, bodies[4:]...)
			stop()
			if len(handled) > 0 {
				h.Errorf("message %s was handled twice", <-handled)
			}
			h.mustHold(q)
		})
	}},

	// No handler returns until all are running, so the driver must deliver a message for each worker.
	{"ListenerRunsHandlersSideBySide", func(h *harness) {
		const workers = 8
		q := h.queue()
		entered, leave := make(chan struct{}, workers), make(chan struct{})
		release := sync.OnceFunc(func() { close(leave) })
		defer release()
		stop := h.client().listen(consumer.Config{Destination: q.String(), Concurrency: workers}, func(context.Context, *consumer.Delivery) error {
			entered <- struct{}{}
			<-leave
			return nil
		})
		h.put(q, numbers(workers)...)
		for i := range workers {
			await(h, fmt.Sprintf("handler %d of %d", i+1, workers), entered)
		}
		release()
		stop()
		h.mustHold(q)
	}},

	{"StoppedListenerHandsBackItsPrefetch", func(h *harness) {
		q, bodies := h.queue(), numbers(20)
		h.put(q, bodies...)
		ctx, cancel := context.WithCancel(h.ctx)
		defer cancel()
		handled := 0
		l, err := consumer.New(h.client().factory, consumer.Config{Destination: q.String()}, func(context.Context, *consumer.Delivery) error {
			if handled++; handled == 3 {
				cancel()
			}
			return nil
		})
		h.must("consumer.New", err)
		h.must("Run", l.Run(ctx))
		h.mustHoldSet(q, bodies[handled:]...)
	}},

	{"EachRequestGetsItsOwnReply", func(h *harness) {
		h.eachLevel(func(h *harness, level cachelevel.Level) {
			q := h.queue().String()
			h.clientWith(Options{}, level).listen(consumer.Config{Destination: q, Concurrency: 3}, func(ctx context.Context, d *consumer.Delivery) error {
				return d.Reply(ctx, message("re "+string(d.Body), d.Guarantee))
			})
			requesters := []*client{h.clientWith(Options{}, level), h.clientWith(Options{}, level)}
			var wg sync.WaitGroup
			for i, body := range numbers(6) {
				wg.Go(func() {
					reply, err := requesters[i%2].Request(h.ctx, q, message(body, guarantees[i%len(guarantees)]))
					if err != nil || string(reply.Body) != "re "+body {
						h.Errorf("request %s: got %q, %v", body, reply.Body, err)
					}
				})
			}
			wg.Wait()
		})
	}},

	{"ReplyToADepartedRequesterIsNoError", func(h *harness) {
		q, requester := h.queue(), h.client()
		ctx, leave := context.WithCancel(h.ctx)
		defer leave()
		gone, replied := make(chan struct{}), make(chan error, 1)
		replyTo := make(chan string, 1)
		markGone := sync.OnceFunc(func() { close(gone) })
		defer markGone()
		h.client().listen(consumer.Config{Destination: q.String()}, func(ctx context.Context, d *consumer.Delivery) error {
			replyTo <- d.ReplyTo
			leave()
			<-gone
			replied <- d.Reply(ctx, message("late", driver.Confirmed))
			return nil
		})
		_, err := requester.Request(ctx, q.String(), message("request", driver.Confirmed))
		h.mustBeClass("Request", err, driver.ErrOutcomeUnknown)
		h.must("closing the requester", errors.Join(requester.Close(h.ctx), requester.factory.Close(h.ctx)))
		if awaitDeleted := h.cfg.AwaitReplyQueueDeleted; awaitDeleted != nil {
			awaitDeleted(h.T, await(h, "the request", replyTo))
		}
		markGone()
		h.must("Reply", await(h, "the reply", replied))
	}},

	{"FailingMessageIsDeadLettered", func(h *harness) {
		q, dead := h.queue(), h.queue()
		collect, handled := h.collect()
		cfg := consumer.Config{Destination: q.String(), DeadLetterDestination: dead.String(), MaxAttempts: 2, RetryDelay: 1}
		stop := h.client().listen(cfg, func(ctx context.Context, d *consumer.Delivery) error {
			if _ = collect(ctx, d); string(d.Body) == "full" {
				return errors.New("poison: no\ngood")
			}
			return nil
		})
		s, m := h.connect().sender(q), h.fullMessage(h.queue())
		s.send(m)
		s.put("next")
		h.expectHandled(handled, "full", "full", "next")
		stop()
		h.mustBeDeadLetter(dead, q, m, "2")
	}},

	{"RejectedMessageIsDeadLettered", func(h *harness) {
		q, dead, m := h.queue(), h.queue(), h.fullMessage(h.queue())
		m.Guarantee = driver.Confirmed
		k := h.client().consume(pool.ConsumerConfig{Destination: q.String(), DeadLetterDestination: dead.String()})
		h.connect().sender(q).send(m)
		h.must("Reject", h.receiveFrom(k, "full").Reject(h.ctx, errors.New("poison")))
		h.must("Close", k.Close(h.ctx))
		h.mustBeDeadLetter(dead, q, m, "1")
	}},
}

// mustBeDeadLetter checks that m has moved from origin to dead, as a Durable message with no TTL.
func (h *harness) mustBeDeadLetter(dead, origin driver.Destination, m driver.Message, attempts string) {
	h.Helper()
	r := h.subscribe(dead)
	d := r.take()
	from, _ := driver.ParseDestination(d.Header.Get(pool.DeadLetterOrigin))
	if from != origin || d.Header.Get(pool.DeadLetterAttempts) != attempts || !strings.Contains(d.Header.Get(pool.DeadLetterReason), "poison") {
		h.Errorf("the dead letter from %v has the header %v", origin, d.Header)
	}
	for _, name := range []string{pool.DeadLetterOrigin, pool.DeadLetterAttempts, pool.DeadLetterReason, pool.DeadLetterTime, pool.DeadLetterTyped} {
		delete(d.Header, name)
	}
	m.Guarantee, m.TTL = driver.Durable, 0
	h.mustMatch(d, m)
	r.expectEnd(dead)
	h.mustHold(origin)
}
