package compare

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

var javaWorkloads = []workload{{pool.BestEffort, 1}, {pool.Confirmed, 64}, {pool.Durable, 64}}

// An arena is a queue on ActiveMQ, and a JVM that can send to it.
type arena struct {
	broker *realbroker.Broker
	jvm    *jvm
	queue  string
}

func newArena(tb testing.TB) *arena {
	b := realbroker.Get(tb, realbroker.ActiveMQ)
	// STOMP spells the name out in every frame, so it is of an everyday length.
	return &arena{b, startJVM(tb, "Peer", b.OpenWireURL()), "orders." + rand.Text()[:6]}
}

func (a *arena) contest(tb testing.TB, w workload, warmUps int, contenders []contender) contest {
	return contest{w, contenders, warmUps, func() { a.jvm.do(tb, "delete", a.queue) }}
}

func (a *arena) java(tb testing.TB, w workload, s javaSettings) contender {
	id := realbroker.Name(tb)
	a.jvm.do(tb, "open", id, s.query(), s.pool, s.connections, s.sessions, s.cacheProducers, w.guarantee, w.senders, a.queue)
	tb.Cleanup(func() { a.jvm.do(tb, "close", id) })
	return contender{name: s.pool, settings: s.String(), rival: true, sendFor: func(d time.Duration) (int, error) {
		sent, err := a.jvm.ask("turn", id, d.Milliseconds())
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(sent)
	}}
}

// goStomp uses its connections in rotation. Each confirms one send at a time.
func (a *arena) goStomp(tb testing.TB, w workload, connections int) contender {
	conns := make([]*stomp.Conn, connections)
	for i := range conns {
		conn, err := stomp.Dial("tcp", a.broker.STOMPAddr(), stomp.ConnOpt.Login(realbroker.User, realbroker.Password), stomp.ConnOpt.HeartBeat(0, 0))
		testkit.OK(tb, err)
		tb.Cleanup(func() { testkit.OK(tb, conn.Disconnect()) })
		conns[i] = conn
	}
	options := map[pool.Guarantee][]func(*frame.Frame) error{
		pool.Confirmed: {stomp.SendOpt.Receipt},
		pool.Durable:   {stomp.SendOpt.Receipt, stomp.SendOpt.Header("persistent", "true")},
	}[w.guarantee]
	to := "/queue/" + a.queue
	var next atomic.Int64
	return contender{name: "go-stomp", settings: fmt.Sprintf("connections=%d", connections), sendFor: w.sendingWith(
		func() error { return conns[int(next.Add(1))%connections].Send(to, "", tenBytes, options...) },
		func() (err error) {
			for _, conn := range conns {
				err = errors.Join(err, conn.Begin().AbortWithReceipt())
			}
			return err
		})}
}

// field returns everyone who takes part in a workload.
func (a *arena) field(tb testing.TB, w workload) []contender {
	var field []contender
	for _, s := range bestSettings[w.guarantee] {
		field = append(field, a.java(tb, w, s))
	}
	field = append(field, a.goStomp(tb, w, 1))
	if w.senders > 1 {
		field = append(field, a.goStomp(tb, w, w.senders))
	}
	return append(field, w.brokerpool(tb, overSTOMP(a.broker), a.queue))
}

func BenchmarkJavaPools(b *testing.B) {
	a := newArena(b)
	var rows string
	for _, w := range javaWorkloads {
		b.Run(w.String(), func(b *testing.B) { rows += a.contest(b, w, 6, a.field(b, w)).run(b) })
	}
	printTable("the faster Java pool", rows)
}

// A marker that is sent after a turn must find all of the turn's messages ahead
// of it in the queue, or else the clock would have stopped too soon.
func TestRealContendersDeliverWhatTheyCount(t *testing.T) {
	a := newArena(t)
	f, template := open(t, overSTOMP(a.broker))
	for _, w := range javaWorkloads {
		t.Run(w.String(), func(t *testing.T) {
			ctx := testkit.Context(t)
			for _, c := range a.field(t, w) {
				sent, err := c.sendFor(5 * time.Millisecond)
				testkit.OK(t, err)
				testkit.OK(t, template.Send(ctx, a.queue, pool.Message{Guarantee: min(w.guarantee, pool.Confirmed)}))
				if got := countUpToMarker(ctx, t, f, a.queue, w); got != sent {
					t.Errorf("%s (%s) counted %d messages, and the broker had %d", c.name, c.settings, sent, got)
				}
			}
		})
	}
}

func countUpToMarker(ctx context.Context, t *testing.T, f *pool.Factory, queue string, w workload) int {
	t.Helper()
	c, err := f.Consumer(ctx, pool.ConsumerConfig{Destination: queue})
	testkit.OK(t, err)
	for n := 0; ; n++ {
		d, err := c.Receive(ctx)
		testkit.OK(t, err)
		testkit.OK(t, d.Ack(ctx))
		if len(d.Body) == 0 {
			testkit.OK(t, c.Close(ctx))
			return n
		}
		if string(d.Body) != string(tenBytes) || d.Text || (d.Guarantee == pool.Durable) != (w.guarantee == pool.Durable) {
			t.Fatalf("got %+v, which is not a message of %v", d.Message, w)
		}
	}
}
