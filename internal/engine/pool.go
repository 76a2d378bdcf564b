package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/puddle/v2"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
)

// ErrExhausted is pool.ErrExhausted.
var ErrExhausted = errors.New("pool exhausted")

var errPoolClosed = fmt.Errorf("factory is %w", driver.ErrClosed)

// cleanupTimeout bounds a close or a rollback that no caller is waiting for.
const cleanupTimeout = 90 * time.Second

// Options are for the packages that build on a Pool, not for their users.
type Options struct {
	// DropIn says that each loan is a whole connection, in place of a plain client's dial. A caller
	// that needs a connection then gets one attempt of its own, with no back-off. None is lent past
	// MaxLifetime while its replacement is dialled, since that login may be refused for good.
	DropIn bool
}

// A Pool caches connections, sessions and producers.
type Pool struct {
	connector driver.Connector
	cfg       Config
	opts      Options

	// Close begins these three in order.
	stopping phase // receivers finish; their handlers may still send
	closing  phase // no new loans or sends; connections drain
	aborting phase // connections are closed without waiting

	slots       *puddle.Pool[*slot]
	slotsMade   atomic.Int64 // len(allSlots), for reading without the lock
	slotsWanted atomic.Int64 // callers that hold one, or wait for one

	durableLoans atomic.Int64 // loans that wait for a Durable message; see groupingTime

	routes routeTable

	// Each Pool recycles its own waiters, because a channel must not pass from one
	// testing/synctest bubble to another, and a program's tests may have several.
	waiters    sync.Pool
	counts     counters
	unreported unreported
	outage     outage
	product    atomic.Pointer[string] // see Product

	fullLog, lossLog, pingLog, stallLog, panicLog Throttle

	workers sync.WaitGroup // dials, connection watchers, and the monitor with its pings and flushes

	mu        sync.Mutex
	changed   chan struct{} // closed when anything below changes; nil if nobody waits
	conns     []*conn
	allSlots  []*slot
	loans     int // including those on connections that have left conns
	receivers int
	replies   int  // receivers for replies, which are not among those above
	used      bool // New does no I/O, so MinConnections waits for the first use
	reconnect reconnect
	grouping  grouping

	block         block
	watchingBlock bool
	health        health
}

// A phase is a point in the pool's shutdown. It is a context so that work can
// be tied to it.
type phase struct {
	context.Context
	begin context.CancelFunc
}

func newPhase() phase {
	ctx, cancel := context.WithCancel(context.Background())
	return phase{ctx, cancel}
}

func (s phase) begun() bool { return s.Err() != nil }

// New validates cfg and returns a pool. It does no I/O.
func New(connector driver.Connector, cfg Config, opts Options) (*Pool, error) {
	if connector == nil {
		return nil, Invalid("the connector is nil")
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if pacer, ok := connector.(driver.Pacer); ok {
		first, longest := pacer.ReconnectDelays()
		cfg.ReconnectDelay = cmp.Or(cfg.ReconnectDelay, first)
		cfg.MaxReconnectDelay = cmp.Or(cfg.MaxReconnectDelay, longest)
	}
	cfg = cfg.WithDefaults()
	p := &Pool{
		connector: connector,
		cfg:       cfg,
		opts:      opts,
		stopping:  newPhase(),
		closing:   newPhase(),
		aborting:  newPhase(),
	}
	p.routes.byDestination = make(map[driver.Destination]*route)
	p.routes.version.Store(1) // a route's is 0 until it has a place
	p.waiters.New = func() any { return &waiter{settled: make(chan error, 1)} }
	p.reconnect.backoff = p.NewBackOff()
	p.health.Since = time.Now()
	var err error
	p.slots, err = p.newSlots()
	return p, err
}

// Config returns the pool's settings, with defaults filled in.
func (p *Pool) Config() Config { return p.cfg }

// keepsProducers and keepsSessions are Level.Keeps by a cheaper comparison, which is enough
// because WithDefaults leaves no level above Producer.
func (p *Pool) keepsProducers() bool { return p.cfg.CacheLevel == cachelevel.Producer }
func (p *Pool) keepsSessions() bool {
	return p.keepsProducers() || p.cfg.CacheLevel == cachelevel.Session
}

// loanNoun is what the pool's users borrow, for errors and logs.
func (p *Pool) loanNoun() string {
	if p.opts.DropIn {
		return "connection"
	}
	return "session"
}

// Stopping returns a context that ends when Close is first called.
func (p *Pool) Stopping() context.Context { return p.stopping }

// maxRepeats is how often a call starts over after finding its connection
// dead. Every cached connection may be dead, and then a new one may die too.
func (p *Pool) maxRepeats() int { return p.cfg.MaxConnections + 4 }

// Close stops receivers, waits for loans, and drains and closes every
// connection. When ctx ends it aborts what remains. It also reports BestEffort
// failures that nobody flushed.
func (p *Pool) Close(ctx context.Context) error {
	if p.aborting.begun() {
		p.workers.Wait()
		return p.unreported.take()
	}
	p.mu.Lock()
	p.stopping.begin()
	p.updateHealthLocked()
	p.awaitLocked(ctx, func() bool { return p.receivers == 0 })

	p.closing.begin()
	for _, c := range p.conns {
		p.retireLocked(c, byClose)
	}
	p.wakeLocked()
	p.awaitLocked(ctx, func() bool { return len(p.conns) == 0 && p.loans == 0 && p.replies == 0 })
	loans, receivers, conns := p.loans, p.receivers, len(p.conns)
	p.aborting.begin()
	p.wakeLocked() // for any other call to Close
	p.mu.Unlock()
	p.workers.Wait()

	// The slots hold nothing once their connections are closed, and puddle's
	// own Close would hang on a loan that is never returned.
	lost := p.unreported.take()
	if loans+receivers+conns == 0 {
		return lost
	}
	cut := fmt.Errorf("close cut short, with %d %ss on loan, %d consumers running and %d connections draining: %w",
		loans, p.loanNoun(), receivers, conns, cmp.Or(ctx.Err(), errPoolClosed))
	return errors.Join(cut, lost)
}

// awaitLocked waits, releasing p.mu meanwhile, until done holds, ctx ends or
// another call to Close has given up.
func (p *Pool) awaitLocked(ctx context.Context, done func() bool) {
	for !done() && ctx.Err() == nil && !p.aborting.begun() {
		changed := p.changedLocked()
		p.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
}

func (p *Pool) changedLocked() <-chan struct{} {
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return p.changed
}

func (p *Pool) wakeLocked() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// cleanupContext returns the context for clean-up that outlives its caller.
func (p *Pool) cleanupContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(p.aborting, cleanupTimeout)
}

// catchPanic turns a panic in a driver, or in a dial function or socket that its
// user supplied, into an error. On the pool's goroutines nobody else could
// recover it, and on a caller's it would leak the pool's capacity.
func catchPanic(call func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the driver panicked: %v", v)
		}
	}()
	return call()
}

// A Handle is a Pool in a form that pool.Factory can embed without exporting anything.
// Packages producer and consumer get the Pool back with [Of].
type Handle struct{ pool *Pool }

// Handle returns a handle of p.
func (p *Pool) Handle() Handle { return Handle{p} }

func (h Handle) enginePool() *Pool { return h.pool }

// Of returns the Pool of a value that embeds a Handle, or nil for the zero Handle.
func Of(h interface{ enginePool() *Pool }) *Pool { return h.enginePool() }
