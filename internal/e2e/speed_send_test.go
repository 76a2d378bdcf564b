package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/dial"
	loadgen "github.com/brokerpool/brokerpool/internal/load"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
)

func stompConnector(addr string) *stompdriver.Connector {
	return testkit.Must(stompdriver.New("stomp://"+realbroker.User+":"+realbroker.Password+"@"+addr, stompdriver.Config{}))
}

// stompBroker is the same broker as stompConnector's, for go-stomp.
func stompBroker(addr string) loadgen.Broker {
	login := driver.Credentials{Username: realbroker.User, Password: realbroker.Password}
	return loadgen.Broker{Protocol: dial.STOMP, Endpoint: dial.Endpoint{Host: addr, Credentials: login}}
}

// goStompSending shares one go-stomp connection, with the same guarantee.
func goStompSending(b *testing.B, addr string, goroutines int, to string, g pool.Guarantee) contender {
	b.Helper()
	conn, err := stompBroker(addr).DialSTOMP(context.Background()) // b's context ends before the cleanup
	testkit.OK(b, err)
	b.Cleanup(func() { _ = conn.Disconnect() })
	var flush func(context.Context) error
	if g == pool.BestEffort {
		flush = func(ctx context.Context) error {
			return loadgen.STOMPSender(conn, to, pool.Confirmed).Send(ctx, tenBytes)
		}
	}
	return plainSending(b, "go-stomp", goroutines, loadgen.STOMPSender(conn, to, g), flush)
}

// bareSocket writes ready-made frames, a window at a time, and reads the
// receipts if they ask for any. It is the most that any client could do.
func bareSocket(b *testing.B, addr string, window int, to string, g pool.Guarantee) contender {
	b.Helper()
	conn := testkit.Must(net.Dial("tcp", addr))
	b.Cleanup(func() { _ = conn.Close() })
	in := bufio.NewReaderSize(conn, 64<<10)
	exchange := func(frames []byte, answers int) error {
		_, err := conn.Write(frames)
		for ; err == nil && answers > 0; answers-- {
			_, err = in.ReadSlice(0)
		}
		return err
	}
	testkit.OK(b, exchange([]byte("CONNECT\naccept-version:1.2\nhost:/\n\n\x00"), 1))

	rest := "destination:" + to + "\ncontent-length:10\n\n" + string(tenBytes) + "\x00"
	receipted := []byte("SEND\nreceipt:1\n" + rest)
	frames, answers := bytes.Repeat(receipted, window), window
	if g == pool.BestEffort {
		frames, answers = bytes.Repeat([]byte("SEND\n"+rest), window), 0
	}
	windows := sending(b, "socket", 1,
		func(context.Context, int) error { return exchange(frames, answers) },
		func(context.Context) error { return exchange(receipted, 1) })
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
				templateSending(b, stompConnector(addr), c.senders, to, c.guarantee),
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
					templateSending(b, stompConnector(addr), 64, "/"+row.to+"/b", row.guarantee))
			})
		}
	}
}
