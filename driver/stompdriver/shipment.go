package stompdriver

import (
	"cmp"
	"slices"

	"github.com/go-stomp/stomp/v3/frame"
)

// A shipment is a batch that the writer has taken, and what to insert into it.
type shipment struct {
	buf     []byte
	patches []patch
}

// A patch inserts a receipt or transaction header, or a BEGIN or COMMIT frame.
type patch struct {
	at   int
	what string
	id   uint64
}

// receipt has a SEND ask for a receipt.
func (s *shipment) receipt(send span, id uint64) {
	s.patches = append(s.patches, patch{send.start + len(sendLine), frame.Receipt, id})
}

// transaction puts SENDs in a transaction, whose COMMIT asks for a receipt.
func (s *shipment) transaction(sends []span, id uint64) {
	s.patches = append(s.patches, patch{sends[0].start, frame.BEGIN, id})
	for _, send := range sends {
		s.patches = append(s.patches, patch{send.start + len(sendLine), frame.Transaction, id})
	}
	s.patches = append(s.patches, patch{sends[len(sends)-1].end, frame.COMMIT, id})
}

// compose returns the bytes to write, built in scratch if s needs patching.
func (s *shipment) compose(scratch *[]byte) []byte {
	if len(s.patches) == 0 {
		return s.buf
	}
	slices.SortStableFunc(s.patches, func(a, b patch) int { return cmp.Compare(a.at, b.at) })
	out, from := reusable(*scratch), 0
	for _, p := range s.patches {
		out, from = append(out, s.buf[from:p.at]...), p.at
		switch p.what {
		case frame.BEGIN:
			out = appendTxFrame(out, frame.BEGIN, p.id, 0)
		case frame.COMMIT:
			out = appendTxFrame(out, frame.COMMIT, p.id, p.id)
		default:
			out = appendID(out, p.what, p.id)
		}
	}
	out = append(out, s.buf[from:]...)
	*scratch = out
	return out
}
