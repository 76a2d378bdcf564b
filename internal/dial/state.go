package dial

import "sync/atomic"

// A ConnState says whether a connection still takes work, and if not, why.
// Embedding it gives a type the Done and Err methods of driver.Conn.
type ConnState struct {
	err  atomic.Pointer[error]
	done chan struct{}
}

// NewConnState returns the state of a connection that takes work.
func NewConnState() *ConnState { return &ConnState{done: make(chan struct{})} }

// End turns new work away with reason. It reports whether this was the first
// call; later ones change nothing.
func (s *ConnState) End(reason error) (first bool) {
	if first = s.err.CompareAndSwap(nil, &reason); first {
		close(s.done)
	}
	<-s.done
	return first
}

// Done is closed by End.
func (s *ConnState) Done() <-chan struct{} { return s.done }

// Err returns nil until End is called, and then its reason. It takes no lock.
func (s *ConnState) Err() error {
	err := s.err.Load()
	if err == nil {
		return nil
	}
	<-s.done // whoever has seen the error must also find Done closed
	return *err
}
