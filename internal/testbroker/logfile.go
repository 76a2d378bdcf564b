package testbroker

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// The journal and the page files share one format: a series of batches, each
// with its length and checksum before its records. A batch counts whole or not at all.
const batchHeader = 8

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	errTornBatch = errors.New("incomplete or damaged batch")
)

type recordKind uint8

const (
	addRecord      recordKind = iota + 1 // a message to recover
	pageOnlyRecord                       // a paged message that is not recovered from this file
	removeRecord                         // the id of a persistent message that is gone
)

type record struct {
	kind recordKind
	dest string // of an addRecord
	msg  *message
}

func (r record) appendTo(dst []byte) []byte {
	var persistent byte
	if r.msg.persistent {
		persistent = 1
	}
	dst = binary.LittleEndian.AppendUint64(append(dst, byte(r.kind), persistent), r.msg.id)
	if r.kind == removeRecord {
		return dst
	}
	return appendSized(appendSized(appendSized(dst, r.dest), r.msg.head), r.msg.body)
}

func appendSized[T string | []byte](dst []byte, part T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(part))), part...)
}

func parseRecords(b []byte) ([]record, error) {
	const fixed = 10 // kind, persistent and id
	var records []record
	for len(b) > 0 {
		if len(b) < fixed {
			return nil, errTornBatch
		}
		r := record{kind: recordKind(b[0]), msg: &message{persistent: b[1] == 1, id: binary.LittleEndian.Uint64(b[2:])}}
		if b = b[fixed:]; r.kind != removeRecord {
			var parts [3][]byte
			for i := range parts {
				size, n := binary.Uvarint(b)
				if n <= 0 || size > uint64(len(b)-n) {
					return nil, errTornBatch
				}
				parts[i], b = b[n:][:size], b[n:][size:]
			}
			r.dest, r.msg.head, r.msg.body = string(parts[0]), parts[1], parts[2]
		}
		records = append(records, r)
	}
	return records, nil
}

// readBatch returns the batch at offset at of a file of the given size, and the next one's offset.
func readBatch(file io.ReaderAt, at, size int64) ([]record, int64, error) {
	var header [batchHeader]byte
	if size-at < batchHeader {
		return nil, 0, errTornBatch
	}
	if _, err := file.ReadAt(header[:], at); err != nil {
		return nil, 0, err
	}
	at += batchHeader
	length := int64(binary.LittleEndian.Uint32(header[:]))
	if length == 0 || length > size-at {
		return nil, 0, errTornBatch
	}
	batch := make([]byte, length)
	if _, err := file.ReadAt(batch, at); err != nil {
		return nil, 0, err
	}
	if crc32.Checksum(batch, castagnoli) != binary.LittleEndian.Uint32(header[4:]) {
		return nil, 0, errTornBatch
	}
	records, err := parseRecords(batch)
	return records, at + length, err
}

// logFile is the journal or a page file.
type logFile struct {
	file *os.File
	mode SyncMode

	// Broker.mu guards these.
	pending []byte // the next batch
	size    int64

	written atomic.Int64 // batches

	mu      sync.Mutex
	turn    sync.Cond
	syncing bool
	synced  int64 // batches
	syncErr error // final: after a failed fsync, a later one proves nothing
}

func createLog(path string, mode SyncMode) (*logFile, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if mode >= SyncEach {
		syncDir(filepath.Dir(path))
	}
	l := &logFile{file: file, mode: mode}
	l.turn.L = &l.mu
	return l, nil
}

// syncDir makes a new name durable, on systems where a directory can be synced.
func syncDir(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}

func (l *logFile) append(r record) {
	if len(l.pending) == 0 {
		l.pending = append(l.pending, make([]byte, batchHeader)...)
	}
	l.pending = r.appendTo(l.pending)
}

// flush writes the pending records as one batch.
func (l *logFile) flush() error {
	batch := l.pending
	if len(batch) == 0 {
		return nil
	}
	if l.pending = batch[:0]; cap(batch) > 4<<20 {
		l.pending = nil
	}
	binary.LittleEndian.PutUint32(batch, uint32(len(batch)-batchHeader))
	binary.LittleEndian.PutUint32(batch[4:], crc32.Checksum(batch[batchHeader:], castagnoli))
	if _, err := l.file.WriteAt(batch, l.size); err != nil {
		return err
	}
	l.size += int64(len(batch))
	l.written.Add(1)
	return nil
}

// sync makes the batches written so far as safe as the mode says, and counts each
// fsync. Under SyncGrouped, those who arrive during one fsync share the next.
func (l *logFile) sync(count *atomic.Int64) error {
	if l.mode < SyncEach {
		return nil
	}
	needed := l.written.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if l.syncErr != nil || l.mode == SyncGrouped && l.synced >= needed {
			return l.syncErr
		}
		if !l.syncing {
			break
		}
		l.turn.Wait()
	}
	l.syncing = true
	l.mu.Unlock()
	covered := l.written.Load()
	err := l.file.Sync()
	count.Add(1)
	l.mu.Lock()
	// A page file is closed early only when all its messages have been consumed.
	if !errors.Is(err, os.ErrClosed) {
		l.syncErr = err
	}
	l.syncing, l.synced = false, covered
	l.turn.Broadcast()
	return l.syncErr
}
