package stomp

// ClientIDHeader is the header of CONNECT that names a client, on the brokers that have one.
const ClientIDHeader = "client-id"

// Quirks are the ways in which a broker departs from the specification that matter
// to anyone who holds a connection to it. The zero value is the specification.
type Quirks struct {
	// Nagle says that the broker holds back a small frame until TCP has
	// acknowledged the last. See [QuickAck].
	Nagle bool
	// EarlyCommitReceipt says that the broker confirms a COMMIT before it has stored
	// anything. Only their own receipts confirm a transaction's frames; those come
	// after the COMMIT, and never after an ABORT.
	EarlyCommitReceipt bool
	// LateErrors says that the ERROR for a frame without a receipt may follow the
	// RECEIPT for a later frame.
	LateErrors bool
	// SendDeclaresQueue says that a connection's first SEND to a queue declares it,
	// with the options in that frame's headers, and that later ones do not.
	SendDeclaresQueue bool
}

var quirks = map[Product]Quirks{
	ActiveMQ: {Nagle: true, LateErrors: true},
	RabbitMQ: {EarlyCommitReceipt: true, SendDeclaresQueue: true},
}

// Quirks returns p's quirks. An unknown product has none.
func (p Product) Quirks() Quirks { return quirks[p] }
