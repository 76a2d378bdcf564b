package stomppool_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool/stomppool"
)

// A run is one execution of a program, and what the program saw.
type run struct {
	*testing.T
	dialer dialFunc
	addr   string
	queue  string
	saw    []string
}

type frameOpt = func(*frame.Frame) error

func (r *run) note(format string, args ...any) { r.saw = append(r.saw, fmt.Sprintf(format, args...)) }

func (r *run) dial(more ...connOpt) *stomp.Conn { return dial(r, r.dialer, r.addr, more...) }

// anycast makes Artemis take a new name for a queue.
var anycast = stomp.SendOpt.Header("destination-type", "ANYCAST")

func (r *run) send(conn *stomp.Conn, body string, opts ...frameOpt) {
	r.Helper()
	testkit.OK(r, conn.Send(r.queue, "text/plain", []byte(body), append(opts, anycast)...))
}

func (r *run) fill(bodies ...string) {
	conn := r.dial()
	for _, body := range bodies {
		r.send(conn, body, persistent)
	}
	r.send(conn, "end", persistent, stomp.SendOpt.Receipt)
	testkit.OK(r, conn.Disconnect())
}

func (r *run) subscribe(conn *stomp.Conn, mode stomp.AckMode) *stomp.Subscription {
	sub, err := conn.Subscribe(r.queue, mode, stomp.SubscribeOpt.Header("subscription-type", "ANYCAST"))
	testkit.OK(r, err)
	return sub
}

func (r *run) next(sub *stomp.Subscription) *stomp.Message {
	r.Helper()
	m := testkit.Next(r, sub.C)
	testkit.OK(r, m.Err)
	return m
}

// drain notes what the queue holds. It reads until it has had n messages and a
// marker that it sends itself, so it sees one too many as well.
func (r *run) drain(n int) {
	r.Helper()
	conn := r.dial()
	sub := r.subscribe(conn, stomp.AckAuto)
	var got []string
	for range n {
		got = append(got, string(r.next(sub).Body))
	}
	r.send(conn, "marker", persistent)
	for m := r.next(sub); string(m.Body) != "marker"; m = r.next(sub) {
		got = append(got, string(m.Body))
	}
	testkit.OK(r, conn.Disconnect())
	r.note("queue %v", got)
}

// consume takes a, b and end off the queue, and hands them to settle.
func (r *run) consume(mode stomp.AckMode, settle func(*stomp.Conn, []*stomp.Message)) {
	r.fill("a", "b")
	conn := r.dial()
	sub := r.subscribe(conn, mode)
	settle(conn, []*stomp.Message{r.next(sub), r.next(sub), r.next(sub)})
	testkit.OK(r, conn.Disconnect())
}

func (r *run) transact(end func(*stomp.Transaction) error, stored int) {
	conn := r.dial()
	tx := conn.Begin()
	for _, body := range []string{"a", "b"} {
		testkit.OK(r, tx.Send(r.queue, "", []byte(body), persistent, anycast))
	}
	testkit.OK(r, end(tx))
	testkit.OK(r, conn.Disconnect())
	r.drain(stored)
}

var programs = []struct {
	name string
	run  func(*run)
	want []string // nil if it depends on the broker
}{
	{"a connection for each send", func(r *run) {
		for i := range 5 {
			conn := r.dial()
			r.send(conn, strconv.Itoa(i), persistent, stomp.SendOpt.Receipt)
			testkit.OK(r, conn.Disconnect())
		}
		r.drain(5)
	}, []string{"queue [0 1 2 3 4]"}},
	{"plain sends", func(r *run) {
		conn := r.dial()
		for i := range 5 {
			r.send(conn, strconv.Itoa(i), persistent)
		}
		r.note("%v %v", conn.Disconnect(), conn.Disconnect())
		r.note("%v", conn.Send(r.queue, "", nil))
		r.drain(5)
	}, []string{"<nil> <nil>", "connection already closed", "queue [0 1 2 3 4]"}},
	{"headers and bodies", func(r *run) {
		large := bytes.Repeat([]byte("\x00\n\nDISCONNECT\n\n\x00"), 40_000)
		conn := r.dial()
		sub := r.subscribe(conn, stomp.AckAuto)
		r.send(conn, string(large), stomp.SendOpt.Header("odd", "a:b\\c\nd"))
		m := r.next(sub)
		r.note("%q %v", m.Header.Get("odd"), bytes.Equal(m.Body, large))
		r.send(conn, "text", stomp.SendOpt.NoContentLength)
		r.note("%s", r.next(sub).Body)
		testkit.OK(r, conn.Disconnect())
	}, []string{`"a:b\\c\nd" true`, "text"}},
	{"connect options", func(r *run) {
		for _, v := range []stomp.Version{stomp.V10, stomp.V11, stomp.V12} {
			conn := r.dial(stomp.ConnOpt.AcceptVersion(v), stomp.ConnOpt.HeartBeat(0, 0))
			r.note("%v %q %v", conn.Version(), conn.Server(), conn.Session() != "")
			r.send(conn, string(v), persistent, stomp.SendOpt.Receipt)
			testkit.OK(r, conn.Disconnect())
		}
		r.drain(3)
	}, nil},
	{"ack auto", func(r *run) {
		r.consume(stomp.AckAuto, func(*stomp.Conn, []*stomp.Message) {})
		r.drain(0)
	}, []string{"queue []"}},
	{"ack client", func(r *run) {
		r.consume(stomp.AckClient, func(c *stomp.Conn, m []*stomp.Message) { testkit.OK(r, c.Ack(m[1])) })
		r.drain(1)
	}, []string{"queue [end]"}},
	{"ack client-individual", func(r *run) {
		r.consume(stomp.AckClientIndividual, func(c *stomp.Conn, m []*stomp.Message) { testkit.OK(r, c.Ack(m[1])) })
		r.drain(2)
	}, []string{"queue [a end]"}},
	{"ack in a transaction", func(r *run) {
		r.consume(stomp.AckClientIndividual, func(c *stomp.Conn, m []*stomp.Message) {
			tx := c.Begin()
			testkit.OK(r, errors.Join(tx.Ack(m[0]), tx.Ack(m[1]), tx.CommitWithReceipt()))
		})
		r.drain(1)
	}, []string{"queue [end]"}},
	{"unsubscribe", func(r *run) {
		// go-stomp's Unsubscribe can miss a prompt receipt and never return, even without the
		// pool. So the outcome is read from C: the receipt closes it, and a failure is sent on it.
		conn := r.dial(stomp.ConnOpt.UnsubscribeReceiptTimeout(0))
		sub := r.subscribe(conn, stomp.AckAuto)
		go func() { _ = sub.Unsubscribe() }()
		r.note("%v", testkit.Next(r, sub.C))
		r.send(conn, "a", persistent)
		testkit.OK(r, conn.Disconnect())
		r.drain(1)
	}, []string{"<nil>", "queue [a]"}},
	{"commit", func(r *run) { r.transact((*stomp.Transaction).Commit, 2) }, []string{"queue [a b]"}},
	{"commit with a receipt", func(r *run) { r.transact((*stomp.Transaction).CommitWithReceipt, 2) }, []string{"queue [a b]"}},
	{"abort", func(r *run) { r.transact((*stomp.Transaction).Abort, 0) }, []string{"queue []"}},
	{"a transaction left open", func(r *run) { r.transact(func(*stomp.Transaction) error { return nil }, 0) }, []string{"queue []"}},
	{"a refused send", func(r *run) {
		conn := r.dial()
		err := conn.Send(r.queue, "", nil, stomp.SendOpt.Receipt, func(f *frame.Frame) error {
			f.Header.Del(frame.Destination)
			return nil
		})
		refusal, ok := errors.AsType[stomp.Error](err)
		if !ok || refusal.Frame == nil {
			r.Fatalf("Send returned %v", err)
		}
		r.note("%.20s", refusal.Message)
		r.fill()
		r.drain(1)
	}, nil},
	{"a wrong password", func(r *run) {
		_, err := r.dialer("tcp", r.addr, stomp.ConnOpt.Host("/"), stomp.ConnOpt.Login("guest", "n0t-it"))
		refusal, ok := errors.AsType[stomp.Error](err)
		if !ok {
			r.Fatalf("Dial returned %v", err)
		}
		r.note("%s %s", refusal.Frame.Command, refusal.Message)
	}, nil},
	{"a client-id, twice in turn", func(r *run) {
		for range 2 {
			testkit.OK(r, r.dial(stomp.ConnOpt.Header("client-id", r.queue[len("/queue/"):])).Disconnect())
		}
		r.note("freed")
	}, []string{"freed"}},
	{"MustDisconnect", func(r *run) {
		r.fill()
		conn := r.dial()
		sub := r.subscribe(conn, stomp.AckClientIndividual)
		r.next(sub)
		r.note("%v", conn.MustDisconnect())
		r.note("%v", testkit.Next(r, sub.C).Err != nil)
		// The broker may not have noticed yet, so wait for the message itself.
		r.drain(1)
	}, []string{"<nil>", "true", "queue [end]"}},
	{"a message forwarded with its receipt header", func(r *run) {
		conn := r.dial()
		sub := r.subscribe(conn, stomp.AckAuto)
		r.send(conn, "a")
		id, ok := r.next(sub).Header.Contains(frame.Receipt)
		if !ok {
			id = "brokerpool-1"
		}
		r.send(conn, "b", stomp.SendOpt.Header(frame.Receipt, id))
		r.note("%s %v", r.next(sub).Body, conn.Disconnect())
	}, []string{"b <nil>"}},
}

func runPrograms(t *testing.T, addr string) {
	// One factory serves all, so each program inherits the others' connections.
	f := newFactory(t, stomppool.Config{})
	overNetConn := func(network, addr string, opts ...connOpt) (*stomp.Conn, error) {
		c, err := f.DialContext(t.Context(), network, addr)
		if err != nil {
			return nil, err
		}
		return stomp.Connect(c, opts...)
	}
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			want := p.want
			for _, way := range []struct {
				name string
				dial dialFunc
			}{{"direct", stomp.Dial}, {"Dial", f.Dial}, {"DialContext", overNetConn}} {
				t.Log(way.name)
				r := &run{T: t, dialer: way.dial, addr: addr, queue: "/queue/" + realbroker.Name(t)}
				if p.run(r); want == nil {
					want = r.saw
				}
				if !slices.Equal(r.saw, want) {
					t.Errorf("%s saw %q, want %q", way.name, r.saw, want)
				}
			}
		})
	}
	if s := f.Stats(); s.Connections.Hits+s.Sessions.Hits == 0 {
		t.Errorf("no connection was used twice: %+v", s)
	}
}

func TestProgramsSeeTheSameDirectAndPooled(t *testing.T) {
	runPrograms(t, testkit.StartBroker(t, testbroker.Config{Logins: map[string]string{"guest": "guest"}}).Addr())
}

func TestRealProgramsSeeTheSameDirectAndPooled(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) { runPrograms(t, b.STOMPAddr()) })
}

// restartProgram has the broker go down and come back under an open Conn and,
// in the pool, an idle connection.
func restartProgram(t *testing.T, addr string, down, up func()) {
	f := newFactory(t, stomppool.Config{})
	var runs []*run
	var subs []*stomp.Subscription
	for _, d := range []dialFunc{stomp.Dial, f.Dial} {
		r := &run{T: t, dialer: d, addr: addr, queue: "/queue/" + realbroker.Name(t)}
		conn := r.dial()
		sub := r.subscribe(conn, stomp.AckAuto)
		r.fill()
		r.next(sub)
		runs, subs = append(runs, r), append(subs, sub)
	}
	down()
	testkit.Until(t, "the pool has noticed", func() bool { return f.Stats().Connections.Open == 0 })
	for i, r := range runs {
		r.note("%v", testkit.Next(t, subs[i].C).Err)
		_, err := r.dialer("tcp", addr, guest...)
		r.note("%T %v", err, err)
	}
	up()
	for _, r := range runs {
		r.queue += "-after"
		r.fill("a")
		r.drain(2)
	}
	if direct, pooled := runs[0].saw, runs[1].saw; !slices.Equal(direct, pooled) {
		t.Errorf("direct saw %q, pooled %q", direct, pooled)
	}
}

func TestARestartLooksTheSameDirectAndPooled(t *testing.T) {
	b := testkit.StartBroker(t, testbroker.Config{})
	restartProgram(t, b.Addr(), b.Stop, func() { testkit.OK(t, b.Restart()) })
}
