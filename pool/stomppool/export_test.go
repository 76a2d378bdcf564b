package stomppool

// Keys returns how many keys f holds.
func Keys(f *Factory) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.counted)
}
