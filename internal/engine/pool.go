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
	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// ErrExhausted is pool.ErrExhausted.
var ErrExhausted = errors.New("pool exhausted")

var errPoolClosed = fmt.Errorf("factory is %w", driver.ErrClosed)

// choreTimeout bounds a close or a rollback that no caller is waiting for.
const choreTimeout = 90 * time.Second

// Options are for the packages that build on a Pool, not for their users.
type Options struct {
	// FailFast gives each caller that needs a connection one attempt, with no
	// back-off, as a plain dial would.
	FailFast bool
}

// A Pool caches connections, sessions and producers.
type Pool struct {
	connector driver.Connector
	cfg       Config
	opts      Options
	log       *zap.Logger

	keepsSessions, keepsProducers bool
	carriesWhole                  bool // the connector is a driver.WholeCarrier

	// Close passes through these three in order.
	stopping stage // receivers wind down; their handlers may still send
	closing  stage // no new loans or sends; connections drain
	aborting stage // connections are cut

	slots       *puddle.Pool[*slot]
	slotsMade   atomic.Int64
	slotsWanted atomic.Int64 // callers that hold one, or wait for one

	routes routeTable

	waiters   sync.Pool
	counts    counters
	unflushed unflushed
	outage    outage

	fullLog, lossLog, probeLog, stallLog Throttle

	workers sync.WaitGroup // dials, connection watchers, and the monitor with its pings and checks

	mu        sync.Mutex
	changed   chan struct{} // closed when anything below changes; nil if nobody waits
	conns     []*conn
	allSlots  []*slot
	loans     int
	receivers int
	replies   int  // receivers for replies, which are not among those above
	used      bool // New does no I/O, so MinConnections waits for the first use
	reconnect reconnect

	block         block
	watchingBlock bool
}

// A stage is a point in the pool's shutdown. It is a context so that work can
// be tied to it.
type stage struct {
	context.Context
	begin context.CancelFunc
}

func newStage() stage {
	ctx, cancel := context.WithCancel(context.Background())
	return stage{ctx, cancel}
}

func (s stage) begun() bool { return s.Err() != nil }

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
	_, carriesWhole := connector.(driver.WholeCarrier)
	p := &Pool{
		carriesWhole:   carriesWhole,
		connector:      connector,
		cfg:            cfg,
		opts:           opts,
		log:            cfg.Logger,
		keepsSessions:  cfg.CacheLevel.Keeps(cachelevel.Session),
		keepsProducers: cfg.CacheLevel.Keeps(cachelevel.Producer),
		stopping:       newStage(),
		closing:        newStage(),
		aborting:       newStage(),
	}
	p.routes.byDestination = make(map[driver.Destination]*route)
	p.routes.version.Store(1) // a route's is 0 until it has a place
	p.waiters.New = func() any { return newWaiter(&p.waiters) }
	p.reconnect.backoff = p.NewBackOff()
	var err error
	p.slots, err = p.newSlots()
	return p, err
}

// Config returns the pool's settings, with defaults filled in.
func (p *Pool) Config() Config { return p.cfg }

// Stopping returns a context that ends when Close is first called.
func (p *Pool) Stopping() context.Context { return p.stopping }

// Ping makes a round trip to the broker, dialling if it must. It fails while the broker blocks
// publishers, even though a connection that has not published would answer.
func (p *Pool) Ping(ctx context.Context) error {
	if err := p.blockReason(); err != nil {
		return err
	}
	return p.explainBlock(p.ping(ctx))
}

func (p *Pool) ping(ctx context.Context) error {
	for tries := 1; ; tries++ {
		limit := p.newWaitLimit()
		c, _, err := p.attach(ctx, &limit, need{})
		if err != nil {
			return err
		}
		err = c.driver.Ping(ctx)
		c.suspectIfLate(err)
		lost := c.driver.Err() != nil
		p.detach(c)
		if err == nil || !lost || ctx.Err() != nil || tries > p.maxRepeats() {
			return err
		}
	}
}

// maxRepeats is how often a call starts over after finding its connection
// dead. Every cached connection may be dead, and then a new one may die too.
func (p *Pool) maxRepeats() int { return p.cfg.MaxConnections + 4 }

// Close stops receivers, waits for loans, and drains and closes every
// connection. When ctx ends it cuts what remains. It also reports BestEffort
// failures that nobody flushed.
func (p *Pool) Close(ctx context.Context) error {
	if p.aborting.begun() {
		p.workers.Wait()
		return p.unflushed.take()
	}
	p.mu.Lock()
	p.stopping.begin()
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
	lost := p.unflushed.take()
	if loans+receivers+conns == 0 {
		return lost
	}
	cut := fmt.Errorf("close cut short, with %d sessions on loan, %d consumers running and %d connections draining: %w",
		loans, receivers, conns, cmp.Or(ctx.Err(), errPoolClosed))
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

// chore returns the context for clean-up that outlives its caller.
func (p *Pool) chore() (context.Context, context.CancelFunc) {
	return context.WithTimeout(p.aborting, choreTimeout)
}

// guard turns a panic in a driver, or in a dial function or socket that its
// user supplied, into an error. On the pool's goroutines nobody else could
// recover it, and on a caller's it would leak the pool's capacity.
func guard(call func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("the driver panicked: %v", v)
		}
	}()
	return call()
}

func unsent(err error) error {
	if err == nil {
		return nil
	}
	return fault.Unsent(err)
}
