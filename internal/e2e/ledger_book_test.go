package e2e

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/pool"
)

// A fate is what a message's sender was told.
type fate uint8

const (
	pending fate = iota
	succeeded
	notSent
	rejected
	unknown
	rolledBack
	fates
)

// An entry is all that is known of one message. Its number is its index.
type entry struct {
	guarantee pool.Guarantee
	fate      fate
	refused   bool // the test made the broker refuse it
	size      int
	stream    int // the loan or template within which order is promised
	kills     int // how many there had been when it was sent
	err       error

	arrivals int
	id       string // at the broker
}

// A group is messages that share one verdict: a Commit's, or a Flush's that
// says that some certainly failed.
type group struct {
	numbers []int
	atomic  bool
	err     error
}

// An arrival is a message's first delivery, if that was not a redelivery.
type arrival struct{ number, listener int }

// atBroker stands for the listener in an arrival that the broker reported.
const atBroker = -1

// A book records sends and arrivals. It is safe for concurrent use.
type book struct {
	mu       sync.Mutex
	changed  *sync.Cond
	entries  []entry
	groups   []group
	order    []arrival
	problems []string

	streams, kills int
	durable        int // confirmed Durable messages
	lastConfirmed  int // the highest number of those
	lastArrived    int
	duplicates     int
	unmarked       int // duplicates that only a kill explains

	confirmedAt time.Time     // of the latest Durable message
	longestGap  time.Duration // between two of those
}

func newBook() *book {
	b := &book{lastConfirmed: -1, lastArrived: -1}
	b.changed = sync.NewCond(&b.mu)
	return b
}

func (b *book) update(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	b.changed.Broadcast()
}

// await waits until done, which runs under the lock, returns true or ctx ends.
func (b *book) await(ctx context.Context, done func() bool) error {
	defer context.AfterFunc(ctx, func() { b.update(func() {}) })()
	b.mu.Lock()
	defer b.mu.Unlock()
	for !done() {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		b.changed.Wait()
	}
	return nil
}

func (b *book) problemLocked(format string, args ...any) {
	b.problems = append(b.problems, fmt.Sprintf(format, args...))
}

func (b *book) problem(format string, args ...any) {
	b.update(func() { b.problemLocked(format, args...) })
}

func (b *book) newStream() (stream int) {
	b.update(func() { b.streams++; stream = b.streams })
	return stream
}

// count returns the number that the next message gets.
func (b *book) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.entries)
}

// lastError returns that of the latest message that has failed.
func (b *book) lastError() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range slices.Backward(b.entries) {
		if e.err != nil {
			return e.err
		}
	}
	return nil
}

const numberSize = 8

// body is the number, followed by filler that depends on it.
func body(number, size int) []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 0, numberSize+size), uint64(number))
	for i := range size {
		b = append(b, byte(number+i))
	}
	return b
}

func numberOf(body []byte) int {
	if len(body) < numberSize {
		return -1
	}
	return int(binary.BigEndian.Uint64(body))
}

// issue enters a new message.
func (b *book) issue(stream int, g pool.Guarantee, size int) (number int, m pool.Message) {
	b.mu.Lock()
	number = len(b.entries)
	b.entries = append(b.entries, entry{guarantee: g, size: size, stream: stream, kills: b.kills})
	b.mu.Unlock()
	return number, pool.Message{Body: body(number, size), Guarantee: g}
}

// fateOf classifies a send's result.
func (b *book) fateOf(err error) fate {
	if err == nil {
		return succeeded
	}
	f, classes := unknown, 0
	for class, target := range map[fate]error{notSent: pool.ErrNotSent, rejected: pool.ErrRejected, unknown: pool.ErrOutcomeUnknown} {
		if errors.Is(err, target) {
			f = class
			classes++
		}
	}
	if classes != 1 {
		b.problem("an error has %d classes: %v", classes, err)
		return unknown
	}
	return f
}

func (b *book) record(f fate, err error, numbers ...int) {
	b.update(func() {
		for _, n := range numbers {
			e := &b.entries[n]
			e.fate, e.err = f, err
			if f == succeeded && e.guarantee == pool.Durable {
				b.durable++
				b.lastConfirmed = max(b.lastConfirmed, n)
				now := time.Now()
				b.longestGap, b.confirmedAt = max(b.longestGap, now.Sub(cmp.Or(b.confirmedAt, now))), now
			}
		}
	})
}

// returned records a send's result.
func (b *book) returned(number int, err error) { b.record(b.fateOf(err), err, number) }

// flushed records the result of the Flush that covers these BestEffort messages.
// An error does not say which of them failed.
func (b *book) flushed(numbers []int, err error) {
	f := b.fateOf(err)
	if f == notSent || f == rejected {
		b.update(func() { b.groups = append(b.groups, group{numbers: numbers, err: err}) })
		f = unknown
	}
	b.record(f, err, numbers...)
}

func (b *book) committed(numbers []int, err error) {
	b.update(func() { b.groups = append(b.groups, group{numbers: numbers, atomic: true, err: err}) })
	b.record(b.fateOf(err), err, numbers...)
}

// A delivery is what the book needs to know of one.
type delivery struct {
	body        []byte
	id          string
	redelivered bool
	listener    int
}

func (b *book) arrived(d delivery) {
	b.update(func() {
		n := numberOf(d.body)
		if n < 0 || n >= len(b.entries) || !bytes.Equal(d.body, body(n, b.entries[n].size)) {
			b.problemLocked("a body that nobody sent arrived: %d bytes, %.24q", len(d.body), d.body)
			return
		}
		e := &b.entries[n]
		b.lastArrived = max(b.lastArrived, n)
		if e.arrivals++; e.arrivals == 1 {
			e.id = d.id
			// What a lost subscription held may come back behind later messages.
			if !d.redelivered {
				b.order = append(b.order, arrival{n, d.listener})
			}
			return
		}
		b.duplicates++
		switch {
		case d.id != e.id:
			b.problemLocked("message %d was stored twice, as %q and %q", n, e.id, d.id)
		case d.redelivered:
		case b.kills > e.kills: // a killed broker may forget what it had delivered
			b.unmarked++
		default:
			b.problemLocked("message %d arrived twice without a redelivery", n)
		}
	})
}

// owedLocked reports whether e must arrive.
func (b *book) owedLocked(e *entry) bool {
	return e.fate == succeeded && (e.guarantee == pool.Durable || e.kills == b.kills)
}

// awaitOwed waits for every message that must arrive. No send may be under way.
func (b *book) awaitOwed(ctx context.Context) error {
	next := 0
	return b.await(ctx, func() bool {
		for next < len(b.entries) && (b.entries[next].arrivals > 0 || !b.owedLocked(&b.entries[next])) {
			next++
		}
		return next == len(b.entries)
	})
}
