package dropin

import (
	"container/list"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/pool"
)

const (
	// warmPoolLife is how long, at least, MinConnections holds for an unused pool.
	warmPoolLife = time.Hour
	// emptyPoolLife applies without an IdleTimeout, to a pool with no connections.
	emptyPoolLife = 5 * time.Minute
)

// ErrClosed is the error of a dial after Close.
var ErrClosed = fmt.Errorf("factory is %w", driver.ErrClosed)

// A Key is the same for two dials that may use the same connection. It is a
// digest, so that it holds no password.
type Key [sha256.Size]byte

// A keyedPool holds the connections of one key.
type keyedPool struct {
	key    Key
	pool   *engine.Pool
	expiry *time.Timer

	// Guarded by Table.mu.
	users    int
	lastUsed time.Time
	inIdle   *list.Element // its place in Table.idle, or nil
}

func (p *keyedPool) empty() bool { return p.pool.Stats().Connections.Open == 0 }

// addStats adds the figures that apply to a drop-in pool, which has no producers or consumers.
func (p *keyedPool) addStats(sum *pool.Stats) {
	s := p.pool.Stats()
	addTier(&sum.Connections, s.Connections)
	addTier(&sum.Sessions, s.Sessions)
	sum.Loans += s.Loans
	sum.Waiting += s.Waiting
	sum.Exhausted += s.Exhausted
	sum.DialFailures += s.DialFailures
}

func addTier(sum *pool.TierStats, t engine.Tier) {
	sum.Open += t.Open
	sum.Opens += t.Opens
	sum.Hits += t.Hits
	sum.Evictions += t.Evictions
	sum.Waits += t.Waits
	sum.WaitTime += t.WaitTime
}

// A Table has a pool for each key that is in use, and drops those that no
// longer are.
type Table struct {
	opts          Options
	life          time.Duration  // how long a pool is kept after its last use
	keepConnected bool           // a pool that has connections is never dropped
	work          sync.WaitGroup // uses of a pool, and pools that are being dropped

	mu      sync.Mutex
	closed  bool
	byKey   map[Key]*keyedPool
	open    map[*keyedPool]struct{} // those of byKey, and those that are being dropped
	idle    list.List               // those of byKey that have no users, the most recently used first
	dropped pool.Stats              // the sum for the pools that are gone
}

// Options adjust a [Table].
type Options struct {
	// Refused reports whether a dial's error is the broker's refusal of the login.
	Refused func(error) bool
	// MaxIdleKeys, if positive, limits the pools that have no users. The one
	// that has had none for longest is dropped first.
	MaxIdleKeys int
}

// NewTable takes the settings of the table's pools, with the defaults filled in.
func NewTable(cfg pool.Config, opts Options) *Table {
	t := &Table{opts: opts, life: cfg.IdleTimeout, byKey: map[Key]*keyedPool{}, open: map[*keyedPool]struct{}{}}
	if cfg.IdleTimeout < 0 {
		t.life, t.keepConnected = emptyPoolLife, true
	} else if cfg.MinConnections > 0 {
		t.life = max(t.life, warmPoolLife)
	}
	return t
}

// use returns k's pool, which stays until it is released. If there is none it
// calls newPool, with the lock held.
func (t *Table) use(k Key, newPool func() (*engine.Pool, error)) (*keyedPool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, ErrClosed
	}
	p := t.byKey[k]
	if p == nil {
		made, err := newPool()
		if err != nil {
			return nil, err
		}
		p = &keyedPool{key: k, pool: made}
		p.expiry = time.AfterFunc(t.life, func() { t.expire(p) })
		t.byKey[k], t.open[p] = p, struct{}{}
	}
	t.leaveIdleLocked(p)
	p.users++
	t.work.Add(1)
	return p, nil
}

// release ends a use of p. With dropIfEmpty, a pool that is left with neither
// users nor connections is dropped at once.
func (t *Table) release(p *keyedPool, dropIfEmpty bool) {
	defer t.work.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	p.users--
	p.lastUsed = time.Now()
	switch {
	case p.users > 0 || t.closed:
	case dropIfEmpty && p.empty():
		t.dropLocked(p)
	default:
		p.inIdle = t.idle.PushFront(p)
		if limit := t.opts.MaxIdleKeys; limit > 0 && t.idle.Len() > limit {
			t.dropLocked(t.idle.Back().Value.(*keyedPool))
		}
	}
}

func (t *Table) leaveIdleLocked(p *keyedPool) {
	if p.inIdle != nil {
		t.idle.Remove(p.inIdle)
		p.inIdle = nil
	}
}

// expire drops p if it has fallen out of use, or else looks again later.
func (t *Table) expire(p *keyedPool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch left := t.life - time.Since(p.lastUsed); {
	case t.closed || t.byKey[p.key] != p:
	case p.users > 0 || t.keepConnected && !p.empty():
		p.expiry.Reset(t.life)
	case left > 0:
		p.expiry.Reset(left)
	default:
		t.dropLocked(p)
	}
}

// dropLocked closes a pool that has no users, and adds its counters to t.dropped.
func (t *Table) dropLocked(p *keyedPool) {
	p.expiry.Stop()
	delete(t.byKey, p.key)
	t.leaveIdleLocked(p)
	idle := int64(p.pool.Stats().Connections.Open)
	t.work.Go(func() {
		_ = p.pool.Close(context.Background()) // with no loans, this waits for CloseGrace at most
		t.mu.Lock()
		defer t.mu.Unlock()
		p.addStats(&t.dropped)
		t.dropped.Connections.Evictions += idle
		delete(t.open, p)
	})
}

// Closed reports whether Close has been called.
func (t *Table) Closed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closed
}

// Close closes all pools side by side, and waits for their users.
func (t *Table) Close(ctx context.Context) error {
	t.mu.Lock()
	t.closed = true
	pools := slices.Collect(maps.Keys(t.open))
	t.mu.Unlock()

	errs := make([]error, len(pools))
	var closing sync.WaitGroup
	for i, p := range pools {
		p.expiry.Stop()
		closing.Go(func() { errs[i] = p.pool.Close(ctx) })
	}
	closing.Wait()
	t.work.Wait() // with every socket shut, nothing is left to wait for a broker
	return errors.Join(errs...)
}

// Len returns the number of pools, with those that are being dropped.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.open)
}

// Stats returns the sum for all pools, dropped ones included.
func (t *Table) Stats() pool.Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.dropped
	for p := range t.open {
		p.addStats(&s)
	}
	return s
}
