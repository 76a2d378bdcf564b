package stomppool

import (
	"bytes"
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

var errFactoryClosed = fmt.Errorf("factory is %w", driver.ErrClosed)

// A keyedPool holds the connections of one key.
type keyedPool struct {
	key    key
	pool   *engine.Pool
	expiry *time.Timer

	// Guarded by poolTable.mu.
	users    int
	lastUsed time.Time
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

// A poolTable has a pool for each key that is in use, and drops those that no
// longer are. It knows no protocol.
type poolTable struct {
	life          time.Duration  // how long a pool is kept after its last use
	keepConnected bool           // a pool that has connections is never dropped
	work          sync.WaitGroup // uses of a pool, and pools that are being dropped

	mu      sync.Mutex
	closed  bool
	byKey   map[key]*keyedPool
	open    map[*keyedPool]struct{} // those of byKey, and those that are being dropped
	dropped pool.Stats              // the sum for the pools that are gone
}

// newPoolTable takes the settings of the table's pools, with the defaults filled in.
func newPoolTable(cfg pool.Config) *poolTable {
	t := &poolTable{life: cfg.IdleTimeout, byKey: map[key]*keyedPool{}, open: map[*keyedPool]struct{}{}}
	if cfg.IdleTimeout < 0 {
		t.life, t.keepConnected = emptyPoolLife, true
	} else if cfg.MinConnections > 0 {
		t.life = max(t.life, warmPoolLife)
	}
	return t
}

// use returns k's pool, which stays until it is released. If there is none it
// calls newPool, with the lock held.
func (t *poolTable) use(k key, newPool func() (*engine.Pool, error)) (*keyedPool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, errFactoryClosed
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
	p.users++
	t.work.Add(1)
	return p, nil
}

// release ends a use of p. With dropIfEmpty, a pool that is left with neither
// users nor connections is dropped at once.
func (t *poolTable) release(p *keyedPool, dropIfEmpty bool) {
	defer t.work.Done()
	t.mu.Lock()
	defer t.mu.Unlock()
	p.users--
	p.lastUsed = time.Now()
	if dropIfEmpty && p.users == 0 && !t.closed && p.empty() {
		t.dropLocked(p)
	}
}

// expire drops p if it has fallen out of use, or else looks again later.
func (t *poolTable) expire(p *keyedPool) {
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
func (t *poolTable) dropLocked(p *keyedPool) {
	p.expiry.Stop()
	delete(t.byKey, p.key)
	idle := int64(p.pool.Stats().Connections.Open)
	t.work.Go(func() {
		_ = p.pool.Close(context.Background()) // with no loans, this waits for closeGrace at most
		t.mu.Lock()
		defer t.mu.Unlock()
		p.addStats(&t.dropped)
		t.dropped.Connections.Evictions += idle
		delete(t.open, p)
	})
}

func (t *poolTable) isClosed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closed
}

// close closes all pools side by side, and waits for their users.
func (t *poolTable) close(ctx context.Context) error {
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

// stats returns the sum for all pools, dropped ones included.
func (t *poolTable) stats() pool.Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.dropped
	for p := range t.open {
		p.addStats(&s)
	}
	return s
}

// An endpoint is what a client dials. It is a [net.Addr].
type endpoint struct{ network, address string }

func (e endpoint) Network() string { return e.network }
func (e endpoint) String() string  { return e.address }

// A key is the same for two dials that may use the same connection. It is a
// digest, so that it holds no password.
type key [sha256.Size]byte

// keyOf digests an endpoint and a CONNECT frame. The order of the headers
// counts only among those of one name, where the first wins.
func keyOf(addr endpoint, connect *rawHead) key {
	lines := make([][]byte, 0, 16)
	for line := range bytes.Lines(connect.text) {
		lines = append(lines, line)
	}
	slices.SortStableFunc(lines[1:], func(a, b []byte) int {
		a, _ = splitField(a)
		b, _ = splitField(b)
		return bytes.Compare(a, b)
	})
	text := make([]byte, 0, 512)
	for _, line := range lines {
		text = append(text, line...)
	}
	text = append(append(text, '\n'), addr.network...)
	text = append(append(text, 0), addr.address...)
	return sha256.Sum256(text)
}
