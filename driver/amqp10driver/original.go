package amqp10driver

import (
	"bytes"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/scalar"
)

// A native is what a received message held that its fields do not show, or not with its
// type. Each part is sent on only while the field that shows it is unchanged.
type native struct {
	original driver.Original // here to save an allocation

	properties          *amqp.MessageProperties
	annotations, footer amqp.Annotations
	header              map[string]any // see amqpclient.ReceivedHeader
	shownReplyTo        string
	// showsAnnotations says that the header has those annotations that are not x-opt- ones.
	showsAnnotations bool

	// The body's sections, unless they are plain bytes. A string or a binary value is held
	// as an empty one.
	value    any
	sequence [][]any
	// bodySum and text are what Body and Text were, if anything here describes the body.
	bodySum uint64
	text    bool
}

// The annotations of the JMS mapping that give the kinds of a message, its destination and its
// reply address.
const (
	jmsBodyKind    = "x-opt-jms-msg-type"
	jmsDestKind    = "x-opt-jms-dest"
	jmsReplyToKind = "x-opt-jms-reply-to"
)

// notSentOn are the prefixes of the annotations that a broker adds, or that would route or
// delay the message again.
var notSentOn = []string{
	"x-exchange", "x-routing-key", "x-cc", "x-opt-deaths", "x-opt-rabbitmq-", "x-opt-ORIG-", "x-opt-ingress-time", "x-opt-routing-type",
	"x-opt-delivery-", "x-opt-scheduled-", "x-opt-ACTUAL-EXPIRY", jmsDestKind, jmsReplyToKind,
}

var bodySeed = maphash.MakeSeed()

// newNative makes d's Original.
func newNative(d *driver.Delivery, in *amqp.Message) *native {
	n := &native{properties: in.Properties, annotations: in.Annotations, footer: in.Footer, value: in.Value, sequence: in.Sequence, text: d.Text}
	switch in.Value.(type) {
	case string:
		n.value = ""
	case []byte:
		n.value = []byte{}
	}
	if n.describesBody() {
		n.bodySum = maphash.Bytes(bodySeed, d.Body)
	}
	n.original.Native, d.Original = n, &n.original
	return n
}

func (n *native) describesBody() bool {
	return n.value != nil || n.sequence != nil || n.footer != nil || n.annotations[jmsBodyKind] != nil
}

// restore makes out, which has been encoded from m, what was received.
func (n *native) restore(out *outgoing, m *driver.Message) {
	sameBody := n.describesBody() && m.Text == n.text && maphash.Bytes(bodySeed, m.Body) == n.bodySum
	if sameBody {
		n.restoreBody(out, m)
	}
	for key, value := range n.annotations {
		name, _ := key.(string)
		switch {
		case slices.ContainsFunc(notSentOn, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
		case strings.HasPrefix(name, "x-opt-"):
			if name != jmsBodyKind || sameBody {
				annotate(&out.Message, name, value)
			}
		case n.showsAnnotations:
			if shown, ok := out.ApplicationProperties[name]; ok {
				annotate(&out.Message, name, shown)
				delete(out.ApplicationProperties, name)
			}
		case strings.HasPrefix(name, "x-"):
			annotate(&out.Message, name, value)
		}
	}

	was, p := n.properties, &out.properties
	if was == nil {
		return
	}
	if was.MessageID != nil && scalar.Text(was.MessageID) == m.MessageID {
		p.MessageID = was.MessageID
	}
	if scalar.Text(was.CorrelationID) == m.CorrelationID {
		p.CorrelationID = was.CorrelationID
	}
	if m.ReplyTo == n.shownReplyTo {
		p.ReplyTo, p.ReplyToGroupID = was.ReplyTo, was.ReplyToGroupID
		if delete(out.Annotations, jmsReplyToKind); n.annotations[jmsReplyToKind] != nil {
			annotate(&out.Message, jmsReplyToKind, n.annotations[jmsReplyToKind])
		}
	}
	if deref(p.GroupID) == deref(was.GroupID) {
		p.GroupSequence = was.GroupSequence
	}
}

func (n *native) restoreBody(out *outgoing, m *driver.Message) {
	out.Value, out.Sequence, out.Footer = n.value, n.sequence, n.footer
	switch n.value.(type) {
	case string:
		out.Value, out.properties.ContentEncoding = string(m.Body), optional(m.ContentEncoding)
	case []byte:
		out.Value = bytes.Clone(m.Body)
	}
}

func annotate(m *amqp.Message, name string, value any) {
	if m.Annotations == nil {
		m.Annotations = make(amqp.Annotations)
	}
	m.Annotations[name] = value
}
