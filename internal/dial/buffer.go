package dial

import "sync"

const (
	// A buffer that has gathered borrowAt bytes moves to a shared one, unless large
	// frames have already grown it to selfSufficient.
	borrowAt       = 4 << 10
	selfSufficient = 32 << 10
	// sharedSize leaves room for the frame that takes a buffer past BufferLimit.
	sharedSize = BufferLimit + 64<<10
)

// sharedBuffers are lent to a Writer for a burst of frames. If append grew its buffers
// instead, each new connection would allocate about five times their final size.
var sharedBuffers = sync.Pool{New: func() any { return new([sharedSize]byte) }}

// GrowLocked moves Buf to a shared buffer if a burst has begun. LockWithRoom does that
// for a sender; a Prepare that appends many frames calls it before each.
func (w *Writer) GrowLocked() {
	if len(w.Buf) >= borrowAt && cap(w.Buf) < selfSufficient {
		w.borrowLocked()
	}
}

func (w *Writer) borrowLocked() {
	shared := sharedBuffers.Get().(*[sharedSize]byte)
	w.ownBuf, w.Buf = w.Buf[:0], append(shared[:0], w.Buf...)
}

// releaseLocked gives back the shared buffers, so that an idle connection holds none.
// No write may be under way.
func (w *Writer) releaseLocked() {
	release(&w.taken, &w.ownTaken)
	if len(w.Buf) == 0 {
		release(&w.Buf, &w.ownBuf)
	}
}

// release puts own back in the place of buf, if that is a shared buffer.
func release(buf, own *[]byte) {
	if *own != nil && cap(*buf) == sharedSize {
		sharedBuffers.Put((*[sharedSize]byte)((*buf)[:sharedSize]))
		*buf, *own = *own, nil
	}
}
