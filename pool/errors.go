package pool

import (
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// A failed send or commit matches exactly one of these, and also wraps its
// cause.
var (
	// ErrNotSent means that the message did not reach the broker, so sending
	// it again cannot duplicate it.
	ErrNotSent = driver.ErrNotSent
	// ErrRejected means that the broker refused the request. The error holds
	// the broker's text.
	ErrRejected = driver.ErrRejected
	// ErrOutcomeUnknown means that the message may or may not have been
	// stored, so sending it again may duplicate it.
	ErrOutcomeUnknown = driver.ErrOutcomeUnknown
)

// Causes that a caller may want to tell apart.
var (
	// ErrExhausted means that every session stayed on loan for as long as the
	// caller could wait.
	ErrExhausted = errExhausted
	// ErrClosed means that a handle, or its factory, was used after its Close.
	ErrClosed = driver.ErrClosed
	// ErrInvalid means that an address, setting, destination or message is
	// wrong, and that trying again will not help.
	ErrInvalid = driver.ErrInvalid
	// ErrUnsupported means that this broker or driver cannot do what was
	// asked. It is [errors.ErrUnsupported].
	ErrUnsupported = driver.ErrUnsupported
	// ErrTooLarge means that a message's body or header is above a size limit.
	ErrTooLarge = driver.ErrTooLarge
	// ErrDestinationGone marks an [ErrRejected] whose reason is that the queue or
	// exchange does not exist, or no longer does.
	ErrDestinationGone = driver.ErrDestinationGone
	// ErrBlocked means that the broker is blocking all publishers, as RabbitMQ
	// does under a memory or disk alarm.
	ErrBlocked = driver.ErrBlocked
	// ErrLoginRefused means that the broker turned down the credentials or
	// the virtual host.
	ErrLoginRefused = driver.ErrLoginRefused
)

// errExhausted keeps the name of an internal package out of the documentation.
var errExhausted = engine.ErrExhausted
