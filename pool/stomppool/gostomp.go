package stomppool

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	wire "github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

const (
	// peerHost stands for the broker's IP address, which stomp.Dial puts in the
	// host header, until there is a socket to ask.
	peerHost = "\x00peer"

	// goStompHeartBeat is added to CONNECTED, although the brokerConn sends and checks
	// the heart-beats. go-stomp takes this interval as the longest wait for the receipt
	// of a COMMIT, and without one can wait for ever on a connection that has ended.
	goStompHeartBeat = "heart-beat:0,300000\n"
	// never turns go-stomp's read timeout off.
	never = 100 * 365 * 24 * time.Hour

	// go-stomp drops a failure that comes when no call waits for an answer. So one
	// that concerns unconfirmed frames is delayed, in case the program is about to
	// disconnect: for failureDelay, or until the program has written a few more
	// frames than go-stomp queues.
	failureDelay       = 50 * time.Millisecond
	failureDelayFrames = 32

	// handoverTime bounds the waits for go-stomp's I/O loop, which a full
	// subscription can stop for good.
	handoverTime = 5 * time.Second
)

// A goStompClient is what a transport knows of a client that is a *stomp.Conn.
type goStompClient struct {
	dial context.Context // until CONNECT is written

	// Guarded by transport.mu.
	conn     *stomp.Conn
	failing  bool          // failDisconnect has been started
	handover chan struct{} // closed once go-stomp has forgotten Disconnect's receipt
}

var (
	defaultHost      = stomp.ConnOpt.Host(peerHost)
	noHeartBeatCheck = []func(*stomp.Conn) error{stomp.ConnOpt.HeartBeatError(never), stomp.ConnOpt.HeartBeatGracePeriodMultiplier(1)}
)

func (t *transport) connectGoStomp(ctx context.Context, opts []func(*stomp.Conn) error) (conn *stomp.Conn, err error) {
	t.goStomp = &goStompClient{dial: ctx}
	defer func() {
		if conn == nil {
			t.Close()
		}
	}()
	all := make([]func(*stomp.Conn) error, 0, 8)
	all = append(append(append(all, defaultHost), opts...), noHeartBeatCheck...)
	if conn, err = stomp.Connect(t, all...); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.goStomp.conn = conn
	return conn, nil
}

// dropLocked notes a frame that comes too late to be relayed.
func (t *transport) dropLocked(r *rawHead) {
	t.dropped++
	t.droppedAwaits = t.droppedAwaits || r.get(frame.Receipt) != nil
	t.progress.Notify()
	switch g := t.goStomp; {
	case g == nil || !g.failing:
	case g.handover != nil:
		if bytes.Equal(r.get(frame.Id), t.disconnectReceipt) && !dropin.IsClosed(g.handover) {
			close(g.handover)
		}
	case t.droppedAwaits:
		t.deliverFailureLocked() // a Send holds the lock that failDisconnect needs
	}
}

// reportToDisconnect gives t.failure to a Disconnect that is under way or about to be,
// and reports whether it did.
func (t *transport) reportToDisconnect() bool {
	t.mu.Lock()
	awaited := func() bool { return t.droppedAwaits || t.loan.due.client > 0 }
	if !t.loan.allConfirmed() {
		timeout := time.After(failureDelay)
		for !t.disconnected && !awaited() && t.dropped < failureDelayFrames && !dropin.IsClosed(t.closed) && t.awaitProgressLocked(timeout) {
		}
	}
	g := t.goStomp
	failing := t.disconnectReceipt != nil && !awaited() && g.conn != nil
	g.failing = failing
	conn, failure := g.conn, t.failure
	t.mu.Unlock()
	return failing && t.failDisconnect(conn, failure)
}

// failDisconnect makes a waiting Disconnect return an error.
//
// An ERROR frame would not: go-stomp marks the Conn closed as it hands one over,
// and Disconnect returns nil for a closed Conn. But receipts and subscriptions
// share one table, so a MESSAGE for the receipt's id reaches Disconnect, which
// returns it in a stomp.Error. That leaves an entry in the table on which the
// I/O loop would later block for good, so a subscription of that id takes its
// place. Its option runs under the Conn's lock, which keeps Disconnect from
// closing the Conn in between.
func (t *transport) failDisconnect(conn *stomp.Conn, failure error) bool {
	e := errorFrameFor(failure)
	if e == nil {
		e = localError(failure)
	}
	message := func(b []byte) []byte {
		b = wire.AppendCommand(b, frame.MESSAGE)
		b = wire.AppendField(b, wire.NoEscaping, frame.Subscription, t.disconnectReceipt)
		return append(b, e.appendTo(nil, nil)[len(frame.ERROR)+1:]...)
	}
	// go-stomp logs the destination when the subscription ends.
	_, err := conn.Subscribe(e.text, stomp.AckAuto, func(f *frame.Frame) error {
		f.Header.Set(frame.Id, string(t.disconnectReceipt))
		if !t.deliver(conn, message) {
			return errors.ErrUnsupported
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.goStomp.handover = make(chan struct{})
		return nil
	})
	return err == nil
}

// deliver gives go-stomp a frame, and reports whether its I/O loop has taken it. go-stomp
// shows only the length of the queue before that loop. So deliver follows the frame with
// heart-beats, until more of those have been queued than the queue still holds.
func (t *transport) deliver(conn *stomp.Conn, encode func([]byte) []byte) bool {
	emptied, giveUp := t.in.Watch(), time.After(handoverTime)
	for queued := 0; ; queued++ {
		t.in.Put(encode)
		for unread, err := t.in.State(); unread > 0 || err != nil; unread, err = t.in.State() {
			if err != nil {
				return false
			}
			select {
			case <-emptied:
			case <-giveUp:
				return false
			}
		}
		if conn.Stats().CurrentReadChanSize < queued {
			return true
		}
		encode = func(b []byte) []byte { return append(b, '\n') }
	}
}

// awaitHandover keeps the stream open until failDisconnect's work is done.
func (t *transport) awaitHandover() {
	t.mu.Lock()
	handover := t.goStomp.handover
	t.mu.Unlock()
	if handover != nil {
		select {
		case <-handover:
		case <-time.After(handoverTime):
		}
	}
}
