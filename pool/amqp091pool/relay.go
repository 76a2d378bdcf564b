package amqp091pool

import (
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A relay decides what becomes of each frame of one broker connection, on loan or not.
// It does no I/O and has no lock: its methods append to its output.
type relay struct {
	output
	channels channelTable

	phase     phase
	mustClose bool  // the connection cannot be lent again
	blocked   bool  // between connection.blocked and connection.unblocked
	last      frame // what the borrower gets once the phase is phaseIdle or phaseClosed
}

type phase uint8

const (
	phaseIdle     phase = iota // no borrower
	phaseLent                  // frames pass both ways
	phaseDraining              // the client has sent connection.close, and not all channels are idle yet
	phaseClosing               // connection.close is on its way to the broker
	phaseClosed                // by an exchange of close and close-ok, whichever side began it
)

var (
	closeOK = frame(appendMethod(nil, 0, connectionCloseOK))

	errUnasked = errors.New("the broker sent a frame that nobody asked for")
)

func newRelay(channelMax uint16, keptChannels int, reusable bool, counts *counts) *relay {
	r := &relay{mustClose: !reusable}
	r.channels = channelTable{
		output: &r.output, max: channelMax, keep: keptChannels, counts: counts,
		byID: map[uint16]*channel{}, byNumber: map[uint16]*channel{}, unbound: map[uint16]frame{}, closed: map[uint16]bool{},
	}
	return r
}

// lend begins a loan.
func (r *relay) lend() {
	r.phase = phaseLent
	clear(r.channels.closed)
}

// fromClient takes the borrower's next frame. An error ends the connection.
func (r *relay) fromClient(f frame) error {
	if r.phase != phaseLent || f.kind() == heartBeatFrame {
		return nil // a broker too would ignore what follows connection.close
	}
	m := f.method()
	switch {
	case f.channel() != 0:
		r.mustClose = r.mustClose || outlastsChannel(f)
		if err := r.channels.fromClient(f); errors.Is(err, errNotOpen) {
			r.refuse(amqp.ChannelError, "CHANNEL_ERROR - "+err.Error())
		} else if err != nil {
			return err
		}
	case m == connectionStartOK, m == connectionTuneOK, m == connectionOpen:
		// The client has been given the answers already.
	case m != connectionClose:
		r.mustClose = true // as after connection.update-secret, when the key no longer has its credentials
		r.toBroker = append(r.toBroker, f...)
	case r.mustClose || r.blocked || !r.channels.canDrain() || closeReason(f.args()).Code != replySuccess:
		r.close(f.args(), closeOK)
	default:
		r.phase = phaseDraining
		r.channels.releaseAll()
		r.checkDrained()
	}
	return nil
}

// refuse ends the loan of a client whose frame cannot be relayed, as a broker would. The
// frames before that one still arrive.
func (r *relay) refuse(code uint16, text string) {
	if r.phase == phaseLent {
		r.close(normalClose, appendMethod(nil, 0, connectionClose, closeArgs(code, text, 0)...))
	}
}

// close really closes the connection. Once the broker has answered, the client gets last.
func (r *relay) close(args []byte, last frame) {
	r.phase, r.last = phaseClosing, last
	r.toBroker = appendMethod(r.toBroker, 0, connectionClose, args...)
}

func (r *relay) checkDrained() {
	switch {
	case r.phase != phaseDraining || !r.channels.allIdle():
	case r.blocked:
		r.close(normalClose, closeOK)
	default:
		r.phase, r.last = phaseIdle, closeOK
	}
}

// fromBroker takes the broker's next frame, which it may change. An error ends the connection.
func (r *relay) fromBroker(f frame) error {
	m := f.method()
	switch {
	case f.kind() == heartBeatFrame:
	case f.channel() != 0:
		r.channels.fromBroker(f)
		r.checkDrained()
	case m == connectionClose:
		r.phase, r.last = phaseClosed, appendMethod(nil, 0, m, f.args()...)
		r.toBroker = append(r.toBroker, closeOK...)
		return fmt.Errorf("the broker closed the connection: %w", closeReason(f.args()))
	case m == connectionCloseOK && r.phase == phaseClosing:
		r.phase = phaseClosed
		return dropin.ErrNotReused
	case m == connectionBlocked && r.phase == phaseIdle:
		return dropin.ErrNotReused // the next borrower would not be told, and a new connection can still consume
	case r.phase == phaseIdle || m == connectionCloseOK:
		return errUnasked
	default:
		if m == connectionBlocked || m == connectionUnblocked {
			r.setBlocked(m == connectionBlocked)
		}
		r.toClient = append(r.toClient, f...)
	}
	return nil
}

func (r *relay) setBlocked(blocked bool) {
	switch {
	case blocked && !r.blocked:
		r.channels.counts.blocked.Add(1)
	case !blocked && r.blocked:
		r.channels.counts.blocked.Add(-1)
	}
	r.blocked = blocked
}

// uncount takes a connection that has ended out of the factory's figures.
func (r *relay) uncount() {
	r.setBlocked(false)
	r.channels.counts.openChannels.Add(-int64(len(r.channels.byID)))
}
