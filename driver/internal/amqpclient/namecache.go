package amqpclient

import "sync"

const maxCachedNames = 4096

// A NameCache remembers the names that have passed a check at the broker. Forgetting
// one costs only another check, so it starts afresh when it is full. The zero value
// is ready for use.
type NameCache struct {
	mu    sync.Mutex
	names map[string]struct{}
}

// Has reports whether name was added.
func (c *NameCache) Has(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.names[name]
	return ok
}

// Add remembers name.
func (c *NameCache) Add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.names == nil || len(c.names) == maxCachedNames {
		c.names = make(map[string]struct{})
	}
	c.names[name] = struct{}{}
}

// Forget drops name.
func (c *NameCache) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.names, name)
}
