package amqpclient

import "sync"

// A Queue hands items to a function one at a time, in order, on a goroutine that
// it holds only while there are items. Its user bounds their number.
type Queue[T any] struct {
	conn   *Conn
	handle func(T)

	mu      sync.Mutex
	items   []T
	reused  []T // the last batch, emptied
	running bool
}

// NewQueue returns a queue whose goroutine belongs to c.
func NewQueue[T any](c *Conn, handle func(T)) *Queue[T] {
	return &Queue[T]{conn: c, handle: handle}
}

// Push adds an item. It never blocks.
func (q *Queue[T]) Push(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	start := !q.running
	q.running = true
	q.mu.Unlock()
	if start {
		q.conn.Go(q.drain)
	}
}

func (q *Queue[T]) drain() {
	for {
		q.mu.Lock()
		batch := q.items
		if len(batch) == 0 {
			q.running = false
			q.mu.Unlock()
			return
		}
		q.items, q.reused = q.reused, batch[:0]
		q.mu.Unlock()
		for i, item := range batch {
			clear(batch[i : i+1])
			q.handle(item)
		}
	}
}
