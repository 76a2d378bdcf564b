package engine

// A Handle is a Pool in a form that pool.Factory can embed without exporting anything.
// Packages producer and consumer get the Pool back with [Of].
type Handle struct{ pool *Pool }

// Handle returns a handle of p.
func (p *Pool) Handle() Handle { return Handle{p} }

func (h Handle) enginePool() *Pool { return h.pool }

// Of returns the Pool of a value that embeds a Handle, or nil for the zero Handle.
func Of(h interface{ enginePool() *Pool }) *Pool { return h.enginePool() }
