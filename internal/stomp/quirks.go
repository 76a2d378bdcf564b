package stomp

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Product is a kind of broker.
type Product string

// The brokers whose quirks are known.
const (
	Unknown  Product = ""
	ActiveMQ Product = "activemq"
	Artemis  Product = "artemis"
	RabbitMQ Product = "rabbitmq"
	Embedded Product = "brokerpool-test" // package testbroker
)

// A Version is a broker's version. A number that it does not state is 0.
type Version struct{ Major, Minor, Patch int }

// AtLeast reports whether v is the given version or a later one.
func (v Version) AtLeast(major, minor, patch int) bool {
	return slices.Compare([]int{v.Major, v.Minor, v.Patch}, []int{major, minor, patch}) >= 0
}

var versionNumbers = regexp.MustCompile(`^(\d*)(?:\.(\d+))?(?:\.(\d+))?`)

// Identify reads CONNECTED's server header. It ignores what follows the third
// number of the version, such as a vendor's suffix.
func Identify(server string) (Product, Version) {
	name, rest, _ := strings.Cut(strings.ToLower(server), "/")
	var v Version
	numbers := versionNumbers.FindStringSubmatch(rest)
	for i, n := range []*int{&v.Major, &v.Minor, &v.Patch} {
		*n, _ = strconv.Atoi(numbers[1+i])
	}
	// Artemis calls itself ActiveMQ-Artemis, so it has to come first.
	for _, p := range []Product{Artemis, ActiveMQ, RabbitMQ, Embedded} {
		if strings.Contains(name, string(p)) {
			return p, v
		}
	}
	return Unknown, v
}

// ClientIDHeader is the header of CONNECT that names a client, on the brokers that have one.
const ClientIDHeader = "client-id"

// Quirks are the ways in which a broker departs from the specification that matter
// to anyone who holds a connection to it. The zero value is the specification.
type Quirks struct {
	// Nagle says that the broker holds back a small frame until TCP has
	// acknowledged the last. See dial.QuickAck.
	Nagle bool
	// EarlyCommitReceipt says that the broker confirms a COMMIT before it has stored
	// anything. Only their own receipts confirm a transaction's frames; those come
	// after the COMMIT, and never after an ABORT.
	EarlyCommitReceipt bool
	// LateErrors says that the ERROR for a frame without a receipt may follow the
	// RECEIPT for a later frame.
	LateErrors bool
	// OrderedRefusals says that the broker refuses a SEND without a receipt before the
	// RECEIPT for a later one, or not at all.
	OrderedRefusals bool
	// PromptRefusals says that it may do so just after that RECEIPT, but before it answers
	// a ping that follows it, provided that both messages go to the same queues.
	PromptRefusals bool
	// SendDeclaresQueue says that a connection's first SEND to a queue declares it,
	// with the options in that frame's headers, and that later ones do not.
	SendDeclaresQueue bool
}

var quirks = map[Product]Quirks{
	ActiveMQ: {Nagle: true, LateErrors: true},
	Artemis:  {OrderedRefusals: true},
	RabbitMQ: {EarlyCommitReceipt: true, PromptRefusals: true, SendDeclaresQueue: true},
}

// Quirks returns p's quirks. An unknown product has none.
func (p Product) Quirks() Quirks { return quirks[p] }
