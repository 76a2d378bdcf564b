package amqpclient

import (
	"sync"
)

// maxIdleWorkers bounds the goroutines that one connection keeps for its next tasks.
const maxIdleWorkers = 4

// workers runs a connection's tasks. It reuses goroutines, because a new one would have to
// grow its stack to the client library's depth for each message.
type workers struct {
	mu      sync.Mutex
	running int           // goroutines, the idle ones included
	idle    []chan func() // each is read by an idle goroutine, which a nil ends
	stopped bool
	exited  sync.Cond
}

// Go runs f on a goroutine that Close waits for. f must return once the socket is shut.
func (w *workers) Go(f func()) {
	w.mu.Lock()
	if last := len(w.idle) - 1; last >= 0 {
		next := w.idle[last]
		w.idle = w.idle[:last]
		w.mu.Unlock()
		next <- f
		return
	}
	w.running++
	w.mu.Unlock()
	go w.run(f)
}

func (w *workers) run(f func()) {
	for next := make(chan func(), 1); f != nil; f = <-next {
		f()
		w.mu.Lock()
		if len(w.idle) < maxIdleWorkers && !w.stopped {
			w.idle = append(w.idle, next)
		} else {
			next <- nil
		}
		w.mu.Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running--; w.running == 0 {
		w.exited.Broadcast()
	}
}

// stop ends the idle goroutines. Go still works, but keeps none.
func (w *workers) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, next := range w.idle {
		next <- nil
	}
	w.idle, w.stopped = nil, true
}

// wait returns once every goroutine has ended. It must follow stop.
func (w *workers) wait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.running > 0 {
		w.exited.Wait()
	}
}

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
