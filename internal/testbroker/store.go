package testbroker

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
)

const (
	journalName = "brokerpool.journal"
	pageSuffix  = ".brokerpool-page"

	// A journal that keeps nothing is emptied once it is this large.
	reclaimBytes = 16 << 20
)

// store owns a broker's files. They grow until every message in them is gone, or
// until the next Start compacts them. Broker.mu guards it.
type store struct {
	dir        string
	temporary  bool
	journal    *logFile // nil under NoJournal
	paging     []*queue // those with a page file
	lastPage   int
	dirty      []*logFile
	persistent int // messages that a restart would recover
	paged      int // messages not yet read back
	err        error
	closed     bool

	syncs atomic.Int64
}

func (b *Broker) openStore() (err error) {
	cfg := b.cfg.Store
	s := &store{dir: cfg.Dir, temporary: cfg.Dir == ""}
	b.store = s
	switch {
	case cfg.Sync == NoJournal && cfg.MemoryLimit == 0:
		s.temporary = false
		return nil
	case s.temporary:
		s.dir, err = os.MkdirTemp("", "brokerpool-store-")
	default:
		err = os.MkdirAll(s.dir, 0o700)
	}
	if err == nil && cfg.Sync != NoJournal {
		err = b.recoverMessages()
	}
	if err != nil {
		return errors.Join(err, s.close())
	}
	return nil
}

func (s *store) fail(err error) { s.err = cmp.Or(s.err, err) }

func (s *store) append(l *logFile, r record) {
	if len(l.pending) == 0 && !slices.Contains(s.dirty, l) {
		s.dirty = append(s.dirty, l)
	}
	l.append(r)
}

// flush writes all pending records, and frees the disk if nothing on it is needed.
func (s *store) flush() {
	for _, l := range s.dirty {
		s.fail(l.flush())
	}
	s.dirty = s.dirty[:0]
	if s.persistent > 0 || s.paged > 0 || s.closed {
		return
	}
	// The page files go first: the journal says which of their messages are gone.
	s.closePages(true)
	if j := s.journal; j != nil && j.size > reclaimBytes && s.err == nil {
		s.fail(j.file.Truncate(0))
		j.size = 0
	}
}

func (s *store) closePages(remove bool) {
	for _, q := range s.paging {
		file := q.page.log.file
		s.fail(file.Close())
		if remove {
			s.fail(os.Remove(file.Name()))
		}
		q.page = pageFile{}
	}
	s.paging = nil
}

func (s *store) close() error {
	if s.closed {
		return nil
	}
	s.flush()
	s.closed = true
	s.closePages(s.journal == nil)
	if s.journal != nil {
		s.fail(s.journal.file.Close())
	}
	if s.temporary {
		s.fail(os.RemoveAll(s.dir))
	}
	if s.err != nil {
		return fmt.Errorf("testbroker: store failed: %w", s.err)
	}
	return nil
}

// mustSync holds back the connection's replies until l, which may be nil, is synced.
func (c *Conn) mustSync(l *logFile) {
	if l != nil && !slices.Contains(c.unsynced, l) {
		c.unsynced = append(c.unsynced, l)
	}
}

// syncStore runs on the reader. Frames that arrive meanwhile wait in the socket,
// and so form the next group.
func (c *Conn) syncStore() error {
	if len(c.unsynced) == 0 {
		return nil
	}
	s := c.b.store
	c.lock()
	s.flush()
	err := s.err
	c.b.unlock()
	for _, l := range c.unsynced {
		if err == nil {
			err = l.sync(&s.syncs)
		}
	}
	c.unsynced = c.unsynced[:0]
	if err != nil {
		c.lock()
		s.fail(err)
		c.b.mu.Unlock()
	}
	return err
}
