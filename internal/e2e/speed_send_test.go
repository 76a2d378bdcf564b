package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"testing"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"

	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func stompConnector(tb testing.TB, addr string) *stompdriver.Connector {
	tb.Helper()
	return orFatal[*stompdriver.Connector](tb)(stompdriver.New("stomp://"+realbroker.User+":"+realbroker.Password+"@"+addr, stompdriver.Config{}))
}

// silent keeps go-stomp from logging the end of each subscription into the results.
type silent struct{ stomp.Logger }

func (silent) Info(string)          {}
func (silent) Infof(string, ...any) {}

var goStompOptions = []func(*stomp.Conn) error{
	stomp.ConnOpt.Login(realbroker.User, realbroker.Password), stomp.ConnOpt.Host("/"), stomp.ConnOpt.HeartBeat(0, 0), stomp.ConnOpt.Logger(silent{}),
}

func dialGoStomp(tb testing.TB, addr string) *stomp.Conn {
	tb.Helper()
	conn := orFatal[*stomp.Conn](tb)(stomp.Dial("tcp", addr, goStompOptions...))
	tb.Cleanup(func() { _ = conn.Disconnect() })
	return conn
}

// goStompSending shares one go-stomp connection, with the same guarantee.
func goStompSending(b *testing.B, addr string, goroutines int, to string, g pool.Guarantee) contender {
	b.Helper()
	conn := dialGoStomp(b, addr)
	var opts []func(*frame.Frame) error
	if g != pool.BestEffort {
		opts = append(opts, stomp.SendOpt.Receipt)
	}
	if g == pool.Durable {
		opts = append(opts, stomp.SendOpt.Header("persistent", "true"))
	}
	var flush func() error
	if g == pool.BestEffort {
		flush = func() error { return conn.Send(to, "", tenBytes, stomp.SendOpt.Receipt) }
	}
	return sending("go-stomp", goroutines, func() error { return conn.Send(to, "", tenBytes, opts...) }, flush)
}

// bareSocket writes ready-made frames, a window at a time, and reads the
// receipts if they ask for any. It is the most that any client could do.
func bareSocket(b *testing.B, addr string, window int, to string, g pool.Guarantee) contender {
	b.Helper()
	conn := orFatal[net.Conn](b)(net.Dial("tcp", addr))
	b.Cleanup(func() { _ = conn.Close() })
	in := bufio.NewReaderSize(conn, 64<<10)
	exchange := func(frames []byte, answers int) error {
		_, err := conn.Write(frames)
		for ; err == nil && answers > 0; answers-- {
			_, err = in.ReadSlice(0)
		}
		return err
	}
	check(b, exchange([]byte("CONNECT\naccept-version:1.2\nhost:/\n\n\x00"), 1))

	rest := "destination:" + to + "\ncontent-length:10\n\n" + string(tenBytes) + "\x00"
	receipted := []byte("SEND\nreceipt:1\n" + rest)
	frames, answers := bytes.Repeat(receipted, window), window
	if g == pool.BestEffort {
		frames, answers = bytes.Repeat([]byte("SEND\n"+rest), window), 0
	}
	windows := sending("socket", 1, func() error { return exchange(frames, answers) }, func() error { return exchange(receipted, 1) })
	return contender{name: windows.name, run: func() (int, error) {
		n, err := windows.run()
		return n * window, err
	}}
}

func BenchmarkSendToDiscardingServer(b *testing.B) {
	addr := startServer(b, "discard")
	for _, c := range []struct {
		name            string
		guarantee       pool.Guarantee
		senders, window int
	}{
		{"best-effort/1", pool.BestEffort, 1, 1024},
		{"confirmed/64", pool.Confirmed, 64, 64},
		{"confirmed/1", pool.Confirmed, 1, 1},
	} {
		b.Run(c.name, func(b *testing.B) {
			const to = "/queue/speed"
			contest(b, 1,
				goStompSending(b, addr, c.senders, to, c.guarantee),
				templateSending(b, stompConnector(b, addr), c.senders, to, c.guarantee),
				bareSocket(b, addr, c.window, to, c.guarantee))
		})
	}
}

// BenchmarkSendToRealBroker fills queues, so each row has a broker of its own.
func BenchmarkSendToRealBroker(b *testing.B) {
	for _, kind := range []realbroker.Kind{realbroker.ActiveMQ, realbroker.RabbitMQ, realbroker.RabbitMQ4} {
		for _, row := range []struct {
			guarantee pool.Guarantee
			to        string
		}{{pool.Durable, "queue"}, {pool.Confirmed, "queue"}, {pool.Confirmed, "topic"}} {
			b.Run(fmt.Sprintf("%s/%v-%s/64", kind, row.guarantee, row.to), func(b *testing.B) {
				addr := realbroker.Start(b, kind, realbroker.Options{Stock: true}).STOMPAddr()
				contest(b, 10,
					goStompSending(b, addr, 64, "/"+row.to+"/a", row.guarantee),
					templateSending(b, stompConnector(b, addr), 64, "/"+row.to+"/b", row.guarantee))
			})
		}
	}
}
