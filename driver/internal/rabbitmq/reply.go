package rabbitmq

import (
	"crypto/rand"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

// ReplyPrefix starts the address of a requester's temporary queue.
const ReplyPrefix = "/reply-queue/"

// DirectReplyTo is the pseudo-queue of RabbitMQ's direct reply-to. A responder sees it with a
// dot and a suffix.
const DirectReplyTo = "amq.rabbitmq.reply-to"

const ownReplyQueues = "brokerpool.reply."

// NewReplyQueue names a temporary queue, for a protocol where the broker does not.
func NewReplyQueue() string { return ownReplyQueues + rand.Text() }

// isTemporary recognises a requester's queue by its name.
func isTemporary(queue string) bool {
	return strings.HasPrefix(queue, "amq.gen-") || strings.HasPrefix(queue, DirectReplyTo+".") ||
		strings.HasPrefix(queue, ownReplyQueues)
}

// ReplyQueue returns the queue that a Message.ReplyTo leads to, if its bare name
// means the same. A responder on a plain client needs that name.
func ReplyQueue(replyTo string) (name string, ok bool) {
	if replyTo == "" {
		return "", false
	}
	r, ok := parse(replyTo)
	if !ok {
		return "", false
	}
	bare, ok := parse(r.Key)
	return r.Key, ok && bare == r
}

// ReceivedReplyTo spells a temporary queue with ReplyPrefix, whichever protocol
// its requester speaks. It leaves any other address as it is.
func ReceivedReplyTo(s string) string {
	if isTemporary(s) {
		return ReplyPrefix + escaper.Replace(s)
	}
	if name, ok := strings.CutPrefix(s, "/queues/"); ok && isTemporary(name) {
		return ReplyPrefix + name
	}
	return s
}

func parse(s string) (Route, bool) {
	d, err := driver.ParseDestination(s)
	if err != nil {
		return Route{}, false
	}
	r, err := RouteTo(d)
	return r, err == nil
}
