package dial

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// BufferLimit is the number of gathered bytes at which senders have to wait.
	BufferLimit = 256 << 10
	// maxKeptBuffer is the largest buffer that is used again after a write.
	maxKeptBuffer = 4 * BufferLimit
)

// WriterConfig connects a [Writer] to a protocol. Only Write is required.
type WriterConfig struct {
	// Write sends frames to the peer and must not keep them. Calls never overlap,
	// and the lock is not held. After an error there are no more; Write should then
	// end the connection's state, which is what releases the senders that wait.
	Write func(frames []byte) error

	// Prepare is called with the lock held, just before Buf is taken for a write.
	// It may append to Buf. Write follows unless Buf is still empty.
	Prepare func()

	// Full is called with the lock held, and reports whether senders must wait for
	// a reason other than the size of Buf. Call OfferRoomLocked when that may have changed.
	Full func() bool

	// Busy reports whether other goroutines are about to add frames. The Writer then
	// yields the processor before it takes Buf. The lock is not held.
	Busy func() bool

	// KeepAlive is called with the lock held when nothing has been written for up to
	// KeepAliveInterval, and may append a heart-beat to Buf.
	KeepAlive         func()
	KeepAliveInterval time.Duration
}

// A Writer gathers the frames of many goroutines into few writes. It writes whatever
// has gathered as soon as it can, with no timer, so a lone frame goes at once and
// batches grow under load, while the previous write is under way.
//
// A sender locks it, appends to Buf, and calls UnlockAndWake or UnlockAndWrite. A frame that
// can wait for the next write needs only Unlock.
type Writer struct {
	// Mutex guards Buf. The owner may also have it guard what must change together
	// with Buf, such as the receipts that the frames ask for.
	sync.Mutex
	Buf []byte

	cfg   WriterConfig
	state *ConnState

	wake chan struct{} // to Run
	turn chan struct{} // held by the first of the senders that wait
	room chan struct{} // to that sender

	// The Writer's own buffers, set aside while Buf and taken are shared ones.
	ownBuf, ownTaken []byte

	taken     []byte // the last write's buffer; it belongs to whoever set writing
	writing   bool   // Run has been woken, or a write is under way
	wanted    bool   // a write has been asked for since Buf was last taken
	wrote     bool   // since the last keep-alive tick
	suspended bool
	stopped   bool
	waiters   int
	tick      *time.Timer // calls keepAlive
}

// NewWriter returns a writer whose senders stop waiting when state ends. Its owner must call Run.
func NewWriter(state *ConnState, cfg WriterConfig) *Writer {
	return &Writer{cfg: cfg, state: state, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), room: make(chan struct{}, 1)}
}

// Run writes until StopLocked is called or a write fails. Frames that were queued
// before the connection's state ended are still written.
func (w *Writer) Run() {
	if w.cfg.KeepAliveInterval > 0 {
		// Not a Ticker, since a select on its channel would set and stop a timer at every wake.
		// Two ticks to an interval, since one that finds a recent write skips its turn.
		w.Lock()
		w.tick = time.AfterFunc(w.cfg.KeepAliveInterval/2, w.keepAlive)
		w.Unlock()
		defer w.tick.Stop()
	}
	for range w.wake {
		if stopped := w.drain(); stopped {
			return
		}
	}
}

func (w *Writer) keepAlive() {
	w.Lock()
	if !w.stopped {
		w.tick.Reset(w.cfg.KeepAliveInterval / 2)
	}
	if w.wrote || w.writing || w.suspended || w.stopped {
		w.wrote = false
		w.Unlock()
		return
	}
	w.cfg.KeepAlive()
	w.UnlockAndWake()
}

func (w *Writer) drain() (stopped bool) {
	for {
		if w.cfg.Busy != nil && w.cfg.Busy() {
			runtime.Gosched()
		}
		w.Lock()
		if !w.writeLocked() {
			w.writing, stopped = false, w.stopped
			w.releaseLocked()
			w.OfferRoomLocked()
			w.Unlock()
			return stopped
		}
	}
}

// writeLocked releases the lock and writes what has gathered. If it has nothing to
// write, or may not, it returns false and keeps the lock.
func (w *Writer) writeLocked() bool {
	if w.stopped || w.suspended {
		return false
	}
	if w.wanted = false; w.cfg.Prepare != nil {
		w.cfg.Prepare()
	}
	if len(w.Buf) == 0 {
		return false
	}
	if cap(w.taken) > maxKeptBuffer {
		w.taken = nil
	}
	w.taken, w.Buf, w.wrote = w.Buf, w.taken[:0], true
	w.ownTaken, w.ownBuf = w.ownBuf, w.ownTaken
	w.OfferRoomLocked()
	w.Unlock()
	if w.cfg.Write(w.taken) != nil {
		w.Lock()
		w.StopLocked()
		w.Unlock()
	}
	return true
}

// UnlockAndWake releases the lock and has Run write Buf.
func (w *Writer) UnlockAndWake() {
	wake := !w.writing
	w.writing, w.wanted = true, true
	w.Unlock()
	if wake {
		signal(w.wake)
	}
}

// UnlockAndWrite is UnlockAndWake, except that the caller does the write itself if
// none is under way. That saves a change of goroutine, but the caller can block on the socket.
func (w *Writer) UnlockAndWrite() {
	if w.writing {
		w.UnlockAndWake()
		return
	}
	w.writing = true
	if w.writeLocked() {
		w.Lock()
	}
	// Others have left it to this caller to see that their frames are written.
	if w.writing = w.wanted || w.stopped; w.writing {
		signal(w.wake)
	} else {
		w.releaseLocked()
	}
	w.OfferRoomLocked()
	w.Unlock()
}

// StopLocked ends Run after the write that is under way. The rest of Buf is never written.
func (w *Writer) StopLocked() {
	w.stopped = true
	if !w.writing {
		w.writing = true
		signal(w.wake)
	}
}

// LockWithRoom waits until there is room in Buf, after the senders that were waiting
// before. It returns nil with the lock held, or the error of ctx or of the connection.
func (w *Writer) LockWithRoom(ctx context.Context) error {
	w.Lock()
	if w.waiters == 0 && w.hasRoomLocked() && w.state.Err() == nil {
		w.GrowLocked()
		return nil
	}
	return w.waitLocked(ctx, (*Writer).hasRoomLocked)
}

// LockIdle is LockWithRoom, and also waits until all earlier frames have been written.
func (w *Writer) LockIdle(ctx context.Context) error {
	w.Lock()
	if w.waiters == 0 && w.isIdleLocked() && w.state.Err() == nil && ctx.Err() == nil {
		return nil
	}
	return w.waitLocked(ctx, (*Writer).isIdleLocked)
}

func (w *Writer) isIdleLocked() bool { return !w.writing && len(w.Buf) == 0 && w.hasRoomLocked() }

// SuspendLocked leaves the socket to the caller until Resume, for a frame that is too
// large for Buf. The lock must have come from LockIdle.
func (w *Writer) SuspendLocked() { w.suspended = true }

// Resume undoes SuspendLocked.
func (w *Writer) Resume() {
	w.Lock()
	w.suspended, w.wrote = false, true
	w.UnlockAndWake()
}

// OfferRoomLocked has the first waiting sender look for room again.
func (w *Writer) OfferRoomLocked() {
	if w.waiters > 0 {
		signal(w.room)
	}
}

func (w *Writer) hasRoomLocked() bool {
	return len(w.Buf) < BufferLimit && !w.suspended && (w.cfg.Full == nil || !w.cfg.Full())
}

// waitLocked waits its turn, and then until ready holds. It returns nil with the lock
// held, or an error with the lock released.
func (w *Writer) waitLocked(ctx context.Context, ready func(*Writer) bool) error {
	w.waiters++
	w.Unlock()
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
	case <-w.state.Done():
	}
	for {
		w.Lock()
		if err := cmp.Or(w.state.Err(), ctx.Err()); err != nil {
			w.waiters--
			w.Unlock()
			return err
		}
		if ready(w) {
			w.waiters--
			w.GrowLocked()
			return nil
		}
		if len(w.Buf) > 0 && !w.writing && !w.suspended {
			w.UnlockAndWake() // what is in the way has been left for the next write
		} else {
			w.Unlock()
		}
		select {
		case <-w.room:
		case <-ctx.Done():
		case <-w.state.Done():
		}
	}
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
