package stomppool_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// A peer is the broker's end of a connection, played by a test on synctest's
// clock. It answers only CONNECT by itself, and stops reading while 100 frames
// wait for the test.
type peer struct {
	net.Conn
	frames chan *frame.Frame // closed at the end of the stream
	beats  atomic.Int64
}

func (p *peer) write(text string) { _, _ = io.WriteString(p, text+"\n\n\x00") }

func (p *peer) confirm(f *frame.Frame) { p.write("RECEIPT\nreceipt-id:" + f.Header.Get(frame.Receipt)) }

func (p *peer) expect(t *testing.T, command string, receipt bool) *frame.Frame {
	t.Helper()
	f := testkit.Next(t, p.frames)
	if f == nil || f.Command != command || (f.Header.Get(frame.Receipt) != "") != receipt {
		t.Fatalf("got %+v; want %s, with a receipt: %v", f, command, receipt)
	}
	return f
}

// scripted runs test with a factory whose connections end at peers. Goroutines
// that outlive the factory fail the test.
func scripted(t *testing.T, cfg pool.Config, connected string, test func(*testing.T, *stomppool.Factory, <-chan *peer)) {
	synctest.Test(t, func(t *testing.T) {
		peers := make(chan *peer, 10)
		f, err := stomppool.New(stomppool.Config{Pool: cfg, Dial: func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			p := &peer{Conn: theirs, frames: make(chan *frame.Frame, 100)}
			peers <- p
			go func() {
				defer close(p.frames)
				for r := frame.NewReader(theirs); ; {
					switch f, err := r.Read(); {
					case err != nil:
						return
					case f == nil:
						p.beats.Add(1)
					case f.Command == frame.CONNECT:
						p.write("CONNECTED\nversion:1.2" + connected)
					default:
						select {
						case p.frames <- f:
						case <-t.Context().Done():
						}
					}
				}
			}()
			return ours, nil
		}})
		testkit.OK(t, err)
		test(t, f, peers)
		testkit.OK(t, f.Close(testkit.Context(t)))
	})
}

// stillWaits asserts that a call has not returned once all goroutines are blocked.
func stillWaits(t *testing.T, call <-chan error) {
	t.Helper()
	synctest.Wait()
	testkit.Pending(t, call)
}

func TestDisconnectWaitsForTheReceiptOfEverySend(t *testing.T) {
	scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		conn, p := dial(t, f.Dial, "broker:1"), <-peers
		testkit.OK(t, errors.Join(conn.Send("a", "", nil), conn.Send("b", "", nil, persistent)))
		done := inBackground(conn.Disconnect)
		first, second := p.expect(t, frame.SEND, true), p.expect(t, frame.SEND, true)
		p.confirm(second)
		stillWaits(t, done)
		p.confirm(first)
		testkit.OK(t, testkit.Next(t, done))
		testkit.Equal(t, "further frames", len(p.frames), 0)
	})
}

// longLoan sends enough messages for later ones to share receipts, and stops the peer's reading
// in the middle of a write, so that those gather. resume reads on, up to the first of them.
func longLoan(t *testing.T, conn *stomp.Conn, p *peer) (resume func()) {
	const n = 103 // one more than the peer takes unread, and one for the write that then waits
	for range n {
		testkit.OK(t, conn.Send("before", "", nil))
		synctest.Wait()
	}
	return func() {
		synctest.Wait()
		for range n {
			p.confirm(p.expect(t, frame.SEND, true))
		}
	}
}

func TestMessagesOfALongLoanShareReceiptsWhereNoRefusalIsMissed(t *testing.T) {
	header := stomp.SendOpt.Header
	const rabbitMQ, artemis = "RabbitMQ/4.2.5", "ActiveMQ-Artemis/2.40.0"
	sends := []struct {
		to, body string
		opt      frameOpt
		sharesOn string // the brokers on which its receipt is the next message's
	}{
		{"/amq/queue/a", "", nil, rabbitMQ + artemis}, {"/amq/queue/a", "longer", header("id", "1"), rabbitMQ + artemis},
		{"/amq/queue/a", "", header("persistent", "false"), ""},
		{"/queue/b", "", nil, ""}, {"/queue/b", "", persistent, ""}, {"/queue/b", "", persistent, ""}, {"/queue/b", "", nil, ""},
		{"/topic/t", "", nil, rabbitMQ + artemis}, {"/topic/t", "longer", nil, artemis}, {"/topic/t", "", header("id", "1"), ""},
		{"/exchange/e", "", nil, artemis}, {"/exchange/e", "", nil, ""},
	}
	for _, server := range []string{rabbitMQ, artemis, "ActiveMQ/5.17.2", "other"} {
		for _, refused := range []bool{false, true} {
			scripted(t, pool.Config{}, "\nserver:"+server, func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
				conn, p := dial(t, f.Dial, "broker:1"), <-peers
				resume := longLoan(t, conn, p)
				for _, s := range sends {
					testkit.OK(t, conn.Send(s.to, "", []byte(s.body), s.opt))
				}
				done := inBackground(conn.Disconnect)
				resume()
				for _, s := range sends {
					asks := !strings.Contains(s.sharesOn, server)
					sent := p.expect(t, frame.SEND, asks)
					testkit.Equal(t, "message", []string{sent.Header.Get(frame.Destination), string(sent.Body)}, []string{s.to, s.body})
					if asks {
						p.confirm(sent)
					}
				}
				if server != rabbitMQ {
					testkit.OK(t, testkit.Next(t, done))
					return
				}
				p.expect(t, frame.BEGIN, false)
				ping := p.expect(t, frame.ABORT, true)
				if stillWaits(t, done); refused {
					p.Close() // as RabbitMQ does for a full queue
				} else {
					p.confirm(ping)
				}
				testkit.Equal(t, "Disconnect fails", testkit.Next(t, done) != nil, refused)
				testkit.Equal(t, "a failure is counted", f.Stats().BestEffortFailures > 0, refused)
			})
		}
	}
}

func TestAPingWaitsForTheEndOfTheFrameThatIsBeingWritten(t *testing.T) {
	scripted(t, pool.Config{}, "\nserver:RabbitMQ/4.2.5", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		socket := testkit.Must(f.DialContext(t.Context(), "tcp", "broker:1"))
		write := func(text string) {
			testkit.Must(io.WriteString(socket, text))
			synctest.Wait()
		}
		write("CONNECT\naccept-version:1.2\n\n\x00")
		p := <-peers
		const send = "SEND\ndestination:/queue/q\n\n\x00"
		for range 100 {
			write(send)
			p.confirm(p.expect(t, frame.SEND, true))
		}
		write(send + send + "SEND\ndestination:q\nreceipt:own\n\nfirst half")
		p.expect(t, frame.SEND, false)
		p.confirm(p.expect(t, frame.SEND, true))
		synctest.Wait()
		write(", second half\x00DISCONNECT\n\n\x00")
		own := p.expect(t, frame.SEND, true)
		testkit.Equal(t, "body", string(own.Body), "first half, second half")
		p.confirm(own)
		p.expect(t, frame.BEGIN, false)
		p.confirm(p.expect(t, frame.ABORT, true))
		synctest.Wait()
		testkit.OK(t, socket.Close())
		testkit.Equal(t, "idle connections", []int{f.Stats().Connections.Open, f.Stats().Loans}, []int{1, 0})
	})
}

func TestATransactionIsConfirmedAsItsBrokerRequires(t *testing.T) {
	for server, receiptOnSend := range map[string]bool{"ActiveMQ/5.17.2": false, "RabbitMQ/3.10.8": true} {
		scripted(t, pool.Config{}, "\nserver:"+server, func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
			conn, p := dial(t, f.Dial, "broker:1"), <-peers
			tx := conn.Begin()
			testkit.OK(t, errors.Join(tx.Send("q", "", nil), tx.Commit()))
			done := inBackground(conn.Disconnect)
			p.expect(t, frame.BEGIN, false)
			send := p.expect(t, frame.SEND, receiptOnSend)
			stillWaits(t, done)
			if p.confirm(p.expect(t, frame.COMMIT, true)); receiptOnSend {
				stillWaits(t, done)
				p.confirm(send)
			}
			testkit.OK(t, testkit.Next(t, done))
		})
	}
}

func TestAFailureReachesDisconnect(t *testing.T) {
	for text, fail := range map[string]func(*peer){
		"not allowed": func(p *peer) { p.write("ERROR\nmessage:not allowed") },
		"EOF":         func(p *peer) { p.Close() },
	} {
		for _, disconnectFirst := range []bool{true, false} {
			scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
				conn, p := dial(t, f.Dial, "broker:1"), <-peers
				testkit.OK(t, conn.Send("q", "", nil))
				p.expect(t, frame.SEND, true)
				if !disconnectFirst {
					fail(p)
					synctest.Wait()
				}
				done := inBackground(conn.Disconnect)
				if disconnectFirst {
					stillWaits(t, done)
					fail(p)
				}
				err := testkit.Next(t, done)
				if e, ok := errors.AsType[stomp.Error](err); !ok || !strings.Contains(e.Frame.Header.Get(frame.Message), text) {
					t.Errorf("Disconnect returned %v, want the text %q", err, text)
				}
				testkit.Equal(t, "failures", f.Stats().BestEffortFailures, 1)
			})
		}
	}
}

func TestAFailureThatNobodyWaitsForClosesTheConn(t *testing.T) {
	scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		conn, p := dial(t, f.Dial, "broker:1"), <-peers
		testkit.OK(t, conn.Send("q", "", nil))
		p.write("ERROR\nmessage:not allowed\nreceipt-id:" + p.expect(t, frame.SEND, true).Header.Get(frame.Receipt))
		time.Sleep(100 * time.Millisecond)
		if err := conn.Send("q", "", nil); !errors.Is(err, stomp.ErrAlreadyClosed) {
			t.Errorf("Send returned %v", err)
		}
		testkit.Equal(t, "failures", f.Stats().BestEffortFailures, 1)
	})
}

func TestHeartBeatsGoOnBetweenLoansAndSilenceEndsTheConnection(t *testing.T) {
	scripted(t, pool.Config{}, "\nheart-beat:1000,1000", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		conn, p := dial(t, f.Dial, "broker:1", stomp.ConnOpt.HeartBeat(time.Second, time.Second)), <-peers
		testkit.OK(t, conn.Disconnect())
		for range 30 {
			before := p.beats.Load()
			time.Sleep(time.Second)
			if p.beats.Load() == before {
				t.Fatal("a second passed with no heart-beat")
			}
			_, _ = io.WriteString(p, "\n")
		}
		testkit.Equal(t, "connections", f.Stats().Connections.Open, 1)
		time.Sleep(4 * time.Second)
		testkit.Equal(t, "connections after the silence", f.Stats().Connections.Open, 0)
	})
}

func TestASlowCommitOnABrokerWithoutHeartBeatsSucceeds(t *testing.T) {
	scripted(t, pool.Config{}, "\nheart-beat:0,0", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		conn, p := dial(t, f.Dial, "broker:1", stomp.ConnOpt.HeartBeat(time.Second, time.Second)), <-peers
		done := inBackground(conn.Begin().CommitWithReceipt)
		p.expect(t, frame.BEGIN, false)
		time.Sleep(2 * time.Minute)
		p.confirm(p.expect(t, frame.COMMIT, true))
		testkit.OK(t, testkit.Next(t, done))
		testkit.OK(t, conn.Disconnect())
	})
}

func TestAnIdleConnectionThatIgnoresAPingIsReplaced(t *testing.T) {
	scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		testkit.OK(t, dial(t, f.Dial, "broker:1").Disconnect())
		time.Sleep(10 * time.Second)
		testkit.OK(t, dial(t, f.Dial, "broker:1").Disconnect())
		testkit.Equal(t, "connections opened", len(peers), 2)
	})
}

func TestABlockedBrokerHoldsBackSendButNotMustDisconnect(t *testing.T) {
	scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, _ <-chan *peer) {
		conn := dial(t, f.Dial, "broker:1")
		sent := 0
		for body := make([]byte, 10_000); conn.Send("q", "", body) == nil; sent++ {
			if sent > 200 {
				t.Fatal("the buffers have no bound")
			}
		}
		testkit.OK(t, conn.MustDisconnect())
		time.Sleep(2 * time.Second)
		testkit.Equal(t, "connections", f.Stats().Connections.Open, 0)
	})
}

// connectRaw logs in over a net.Conn.
func connectRaw(t *testing.T, f *stomppool.Factory) (net.Conn, *frame.Reader) {
	t.Helper()
	c, err := f.DialContext(t.Context(), "tcp", "broker:1")
	testkit.OK(t, err)
	_, err = io.WriteString(c, "CONNECT\naccept-version:1.2\n\n\x00")
	testkit.OK(t, err)
	return c, frame.NewReader(c)
}

func read(t *testing.T, r *frame.Reader, command string) *frame.Frame {
	t.Helper()
	f, err := r.Read()
	if err != nil || f.Command != command {
		t.Fatalf("read %+v, %v; want %s", f, err, command)
	}
	return f
}

func TestAClientThatLeavesItsReceiptsUnreadDoesNotStallTheNext(t *testing.T) {
	scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		first, r := connectRaw(t, f)
		defer first.Close()
		read(t, r, frame.CONNECTED)
		p := <-peers
		for range 16 { // the last receipt fills what the client has room for
			_, err := io.WriteString(first, "SEND\ndestination:q\nreceipt:"+strings.Repeat("r", 4096)+"\n\n\x00")
			testkit.OK(t, err)
			p.confirm(p.expect(t, frame.SEND, true))
		}
		synctest.Wait()
		_, err := io.WriteString(first, "DISCONNECT\n\n\x00")
		testkit.OK(t, err)

		next, r := connectRaw(t, f)
		defer next.Close()
		read(t, r, frame.CONNECTED)
		testkit.OK(t, next.SetDeadline(time.Now().Add(time.Second)))
		_, err = io.WriteString(next, "SEND\ndestination:q\nreceipt:1\n\n\x00")
		testkit.OK(t, err)
		go p.confirm(p.expect(t, frame.SEND, true))
		read(t, r, frame.RECEIPT)
	})
}

func TestFramesAreFoundWhereverTheWritesEnd(t *testing.T) {
	const stream = "\r\nSEND\r\ndestination:a\r\ncontent-length:3\r\n\r\n\x00\n\x00\x00\n\nSEND\ndestination:b\nreceipt:r\n\ntext\x00DISCONNECT\nreceipt:bye\n\n\x00"
	scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		var p *peer
		for size := 1; size <= len(stream); size++ {
			c, r := connectRaw(t, f)
			for rest := stream[:len(stream)-1]; rest != ""; rest = rest[min(size, len(rest)):] {
				_, err := io.WriteString(c, rest[:min(size, len(rest))])
				testkit.OK(t, err)
			}
			if p == nil {
				p = <-peers
			}
			for _, body := range []string{"\x00\n\x00", "text"} {
				sent := p.expect(t, frame.SEND, true)
				testkit.Equal(t, "body", string(sent.Body), body)
				p.confirm(sent)
			}
			read(t, r, frame.CONNECTED)
			testkit.Equal(t, "receipt", read(t, r, frame.RECEIPT).Header.Get(frame.ReceiptId), "r")
			testkit.Equal(t, "receipt", read(t, r, frame.RECEIPT).Header.Get(frame.ReceiptId), "bye")
			if _, err := r.Read(); !errors.Is(err, io.EOF) {
				t.Fatalf("after DISCONNECT, read gave %v", err)
			}
			testkit.OK(t, c.Close())
		}
	})
}

func TestABadFrameGetsAnErrorAndThoseBeforeItArrive(t *testing.T) {
	for _, bad := range []string{
		"SEND\ncontent-length:x\n\n\x00",
		"SEND\ncontent-length:1\n\nlonger\x00",
		"SEND\nendless:" + strings.Repeat("x", 1<<20),
	} {
		scripted(t, pool.Config{}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
			c, r := connectRaw(t, f)
			defer c.Close()
			if _, err := io.WriteString(c, "SEND\ndestination:a\n\n\x00"+bad); err == nil {
				t.Error("Write took the frame")
			}
			p := <-peers
			p.confirm(p.expect(t, frame.SEND, true))
			read(t, r, frame.CONNECTED)
			read(t, r, frame.ERROR)
			testkit.Equal(t, "the next frame", testkit.Next(t, p.frames), nil)
		})
	}
}

func TestDeadlinesInterruptAndCanBeLifted(t *testing.T) {
	timedOut := func(t *testing.T, err error) {
		t.Helper()
		if e, ok := errors.AsType[net.Error](err); !ok || !e.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("got %v, want a timeout", err)
		}
	}
	scripted(t, pool.Config{MaxConnections: 1}, "", func(t *testing.T, f *stomppool.Factory, peers <-chan *peer) {
		c, r := connectRaw(t, f)
		read(t, r, frame.CONNECTED)
		p := <-peers

		waiting, _ := connectRaw(t, f)
		testkit.OK(t, waiting.SetDeadline(time.Now().Add(time.Second)))
		_, err := waiting.Read(make([]byte, 1))
		timedOut(t, err)
		testkit.OK(t, waiting.Close())

		reading := inBackground(func() error { _, err := c.Read(make([]byte, 1)); return err })
		stillWaits(t, reading)
		testkit.OK(t, c.SetReadDeadline(time.Unix(1, 0)))
		timedOut(t, testkit.Next(t, reading))

		const frames = 150
		body := bytes.Repeat([]byte{'x'}, 10_000)
		stream := bytes.Repeat(append(append([]byte("SEND\ndestination:a\n\n"), body...), 0), frames)
		testkit.OK(t, c.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err := c.Write(stream)
		timedOut(t, err)
		testkit.OK(t, c.SetDeadline(time.Time{}))
		writing := inBackground(func() error { _, err := c.Write(stream[n:]); return err })
		for range frames {
			sent := p.expect(t, frame.SEND, true)
			testkit.Equal(t, "the body is intact", bytes.Equal(sent.Body, body), true)
			p.confirm(sent)
		}
		testkit.OK(t, testkit.Next(t, writing))

		reading = inBackground(func() error { _, err := c.Read(make([]byte, 1)); return err })
		stillWaits(t, reading)
		testkit.OK(t, c.Close())
		if err := testkit.Next(t, reading); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Read returned %v", err)
		}
	})
}
