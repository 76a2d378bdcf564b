package stomppool

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

const (
	// warmKeyLife is how long, at least, MinConnections holds for an unused key.
	warmKeyLife = time.Hour
	// emptyKeyLife applies without an IdleTimeout, to a key with no connections.
	emptyKeyLife = 5 * time.Minute
)

// An endpoint is what a client dials. It is a [net.Addr].
type endpoint struct{ network, address string }

func (e endpoint) Network() string { return e.network }
func (e endpoint) String() string  { return e.address }

// A keyID is a digest, so that the table of keys holds no password.
type keyID [sha256.Size]byte

// identify digests an endpoint and a CONNECT frame. The order of the headers
// counts only among those of one name, where the first wins.
func identify(at endpoint, connect *request) keyID {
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
	text = append(append(text, '\n'), at.network...)
	text = append(append(text, 0), at.address...)
	return sha256.Sum256(text)
}

// A key is the pool of connections that were opened with one CONNECT frame to
// one endpoint.
type key struct {
	id     keyID
	pool   *engine.Pool
	expiry *time.Timer

	// Guarded by Factory.mu.
	users    int
	lastUsed time.Time
}

// A lease is the loan of a link.
type lease struct {
	key  *key
	loan *engine.Loan
	link *link
}

// lend attaches b to a link that was opened with the given CONNECT frame.
func (f *Factory) lend(ctx context.Context, at endpoint, connect *request, b borrower) (lease, error) {
	k, err := f.use(at, connect)
	if err != nil {
		return lease{}, err
	}
	for tries := 1; ; tries++ {
		l := lease{key: k, loan: new(engine.Loan)}
		if err = k.pool.Acquire(ctx, l.loan); err != nil {
			break
		}
		err = l.loan.Raw(func(s driver.Session) error {
			l.link = s.(session).link
			return l.link.attach(b)
		})
		if err == nil {
			return l, nil
		}
		// The link died as it was lent.
		_ = l.loan.Close(ctx)
		if tries == 3 {
			break
		}
	}
	_, refused := errors.AsType[*brokerError](err)
	f.release(k, refused || ctx.Err() != nil)
	return lease{}, err
}

// takeBack ends a lease. Its link stays in the pool if it is still alive.
func (f *Factory) takeBack(l lease) {
	l.link.detach()
	_ = l.loan.Close(context.Background()) // it waits for no broker, and has no sends of its own to report
	f.release(l.key, false)
}

// use finds or makes a key, which stays until it is released.
func (f *Factory) use(at endpoint, connect *request) (*key, error) {
	id := identify(at, connect)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, errFactoryClosed
	}
	k := f.keys[id]
	if k == nil {
		p, err := f.newPool(at, connect)
		if err != nil {
			return nil, err
		}
		k = &key{id: id, pool: p}
		k.expiry = time.AfterFunc(f.keyLife(), func() { f.expire(k) })
		f.keys[id], f.counted[k] = k, struct{}{}
	}
	k.users++
	f.work.Add(1)
	return k, nil
}

func (f *Factory) newPool(at endpoint, connect *request) (*engine.Pool, error) {
	cfg := engine.Config(f.cfg.Pool)
	cfg.Logger = cfg.Logger.With(zap.Stringer("address", at))
	if connect.get(stomp.ClientIDHeader) != nil {
		// An idle connection would keep the id from everyone else.
		cfg.CacheLevel, cfg.MinConnections = cachelevel.None, 0
	}
	c := newConnector(&f.cfg, at, connect, cfg.CacheLevel != cachelevel.None)
	return engine.New(c, cfg, engine.Options{FailFast: true})
}

// release ends a use of k. If that came to nothing, a key with no connections
// goes at once: wrong passwords neither pile up nor are tried again for
// MinConnections, and a dial that nobody waits for is cut.
func (f *Factory) release(k *key, inVain bool) {
	defer f.work.Done()
	f.mu.Lock()
	defer f.mu.Unlock()
	k.users--
	k.lastUsed = time.Now()
	if inVain && k.users == 0 && !f.closed && k.empty() {
		f.dropLocked(k)
	}
}

func (k *key) empty() bool { return k.pool.Stats().Connections.Open == 0 }

// keyLife is how long a key is kept after its last use.
func (f *Factory) keyLife() time.Duration {
	switch cfg := f.cfg.Pool; {
	case cfg.IdleTimeout < 0:
		return emptyKeyLife
	case cfg.MinConnections > 0:
		return max(cfg.IdleTimeout, warmKeyLife)
	default:
		return cfg.IdleTimeout
	}
}

// expire drops k if it has fallen out of use, or else looks again later.
func (f *Factory) expire(k *key) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch left := f.keyLife() - time.Since(k.lastUsed); {
	case f.closed || f.keys[k.id] != k:
	case k.users > 0 || f.cfg.Pool.IdleTimeout < 0 && !k.empty():
		k.expiry.Reset(f.keyLife())
	case left > 0:
		k.expiry.Reset(left)
	default:
		f.dropLocked(k)
	}
}

// dropLocked closes a key that has no users. Its counters live on in f.past.
func (f *Factory) dropLocked(k *key) {
	k.expiry.Stop()
	delete(f.keys, k.id)
	idle := int64(k.pool.Stats().Connections.Open)
	f.work.Go(func() {
		_ = k.pool.Close(context.Background()) // with no loans, this waits for a brief farewell at most
		f.mu.Lock()
		defer f.mu.Unlock()
		f.past = f.past.Add(k.pool.Stats())
		f.past.Connections.Evictions += idle
		delete(f.counted, k)
	})
}
