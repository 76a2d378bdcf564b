package rabbitmq

import "testing"

func TestReplyQueueIsBareOnlyIfThatMeansTheSame(t *testing.T) {
	for replyTo, want := range map[string]string{
		"/queue/a": "a", "a": "a", "/reply-queue/amq.gen-1": "amq.gen-1", "/reply-queue/amq.rabbitmq.reply-to.a%2Fb": "amq.rabbitmq.reply-to.a/b",
		"": "", "/topic/a": "", "/queue/topic/a": "", "/amq/queue/a": "", "/reply-queue/a": "", "/exchange/e/k": "", "/temp-queue/a": "",
	} {
		if got, ok := ReplyQueue(replyTo); ok != (want != "") || ok && got != want {
			t.Errorf("%q: got %q, %v; want %q", replyTo, got, ok, want)
		}
	}
}

func TestEveryProtocolsTemporaryQueueIsKnownAsOne(t *testing.T) {
	own := NewReplyQueue()
	for in, want := range map[string]string{
		"amq.gen-1": "/reply-queue/amq.gen-1", "amq.rabbitmq.reply-to.a/b": "/reply-queue/amq.rabbitmq.reply-to.a%2Fb",
		"/queues/" + own: "/reply-queue/" + own, "/queues/a": "/queues/a", "a": "a", "": "",
	} {
		if got := ReceivedReplyTo(in); got != want {
			t.Errorf("%q: got %q; want %q", in, got, want)
		}
	}
}
