package driver

import "errors"

// A failed send matches exactly one of these, and also wraps its cause.
var (
	// ErrNotSent means that the message did not reach the broker, so sending
	// it again cannot duplicate it.
	ErrNotSent = errors.New("not sent")
	// ErrRejected means that the broker refused the request. The error holds
	// the broker's text.
	ErrRejected = errors.New("rejected by the broker")
	// ErrOutcomeUnknown means that the message may or may not have been
	// stored, so sending it again may duplicate it.
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// Causes that a caller may want to tell apart.
var (
	// ErrInvalid means that an address, setting, destination or message is
	// wrong, and that trying again will not help.
	ErrInvalid = errors.New("invalid")
	// ErrUnsupported means that this broker or driver cannot do what was
	// asked. It is [errors.ErrUnsupported].
	ErrUnsupported = errors.ErrUnsupported
	// ErrTooLarge means that a message's body or header is above a size limit.
	ErrTooLarge = errors.New("message too large")
	// ErrDestinationGone marks an [ErrRejected] whose reason is that the queue or
	// exchange does not exist, or no longer does.
	ErrDestinationGone = errors.New("destination is gone")
	// ErrLoginRefused means that the broker turned down the credentials or
	// the virtual host.
	ErrLoginRefused = errors.New("login refused")
	// ErrBlocked means that the broker is blocking all publishers, as RabbitMQ
	// does under a memory or disk alarm.
	ErrBlocked = errors.New("the broker is blocking publishers")
	// ErrClosed means that a handle was used after its Close.
	ErrClosed = errors.New("closed")
)
