package amqpbase

import "sync"

// A Queue hands items to a function one at a time, in order, on a goroutine that
// it holds only while there are items. Its user bounds their number.
type Queue[T any] struct {
	life   *Life
	handle func(T)

	mu      sync.Mutex
	items   []T
	spare   []T
	running bool
}

// NewQueue returns a queue whose goroutine belongs to l.
func NewQueue[T any](l *Life, handle func(T)) *Queue[T] {
	return &Queue[T]{life: l, handle: handle}
}

// Push adds an item. It never blocks.
func (q *Queue[T]) Push(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	start := !q.running
	q.running = true
	q.mu.Unlock()
	if start {
		q.life.Go(q.drain)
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
		q.items, q.spare = q.spare, batch[:0]
		q.mu.Unlock()
		for i, item := range batch {
			clear(batch[i : i+1])
			q.handle(item)
		}
	}
}
