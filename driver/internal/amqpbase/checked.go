package amqpbase

import "sync"

const maxChecked = 4096

// Checked remembers which destinations a connection has found sound. Forgetting
// costs only another check, so it starts afresh when it is full. The zero value
// is ready for use.
type Checked struct {
	mu   sync.Mutex
	keys map[string]struct{}
}

// Has reports whether key was added.
func (c *Checked) Has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.keys[key]
	return ok
}

// Add remembers key.
func (c *Checked) Add(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keys == nil || len(c.keys) == maxChecked {
		c.keys = make(map[string]struct{})
	}
	c.keys[key] = struct{}{}
}

// Forget drops key.
func (c *Checked) Forget(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.keys, key)
}
