package stomppool

// Keys returns how many keys f holds.
func Keys(f *Factory) int {
	f.pools.mu.Lock()
	defer f.pools.mu.Unlock()
	return len(f.pools.open)
}
