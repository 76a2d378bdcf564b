package testbroker

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-stomp/stomp/v3"
	"github.com/go-stomp/stomp/v3/frame"
)

func TestABadConfigIsNamed(t *testing.T) {
	for want, cfg := range map[string]Config{
		"HeartBeat":    {HeartBeat: "fast"},
		"Latency":      {Latency: -1},
		"MaxBodyBytes": {MaxBodyBytes: -1},
		"MemoryLimit":  {Store: Store{MemoryLimit: -1}},
		"SyncMode":     {Store: Store{Sync: 9}},
		"PageSync":     {Store: Store{PageSync: SyncEach}},
		"missing port": {Addr: "127.0.0.1"},
	} {
		if _, err := Start(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestAHandshakeIsRefusedWithItsReason(t *testing.T) {
	b := start(t, Config{Logins: map[string]string{"u": `secret\c`}, VirtualHosts: []string{"/", "prod"}})
	good := []string{frame.Login, "u", frame.Passcode, `secret\c`, frame.AcceptVersion, "1.2"}
	holder := connect(t, b, append(good, "client-id", "app", frame.Host, "prod")...)
	for want, header := range map[string][]string{
		"password":  {frame.Passcode, "secret"},
		"user name": {frame.Login, "v"},
		"host":      {frame.Host, "test"},
		"versions":  {frame.AcceptVersion, "2.0"},
		"client-id": {"client-id", "app"},
		"heart":     {frame.HeartBeat, "x"},
	} {
		c := dial(t, b)
		c.write(frame.CONNECT, "", append(header, good...)...)
		if text := string(c.expect(frame.ERROR).Body); !strings.Contains(text, want) || strings.Contains(text, "secret") {
			t.Errorf("%s: %q", want, text)
		}
		c.closed()
	}
	holder.do(frame.DISCONNECT)
	b.SetLogins(map[string]string{"u": "rotated"})
	connect(t, b, frame.Login, "u", frame.Passcode, "rotated", "client-id", "app")
}

func TestARefusedFrameGetsAnErrorWithItsReceiptID(t *testing.T) {
	for _, survive := range []bool{false, true} {
		b := start(t, Config{SurviveErrors: survive})
		for _, bad := range [][]string{
			{frame.SEND},
			{frame.SEND, frame.Destination, "q", frame.Transaction, "unknown"},
			{frame.SEND, frame.Destination, topicPrefix},
			{frame.COMMIT, frame.Transaction, "unknown"},
			{frame.BEGIN},
			{frame.ACK, frame.Id, "junk"},
			{frame.UNSUBSCRIBE, frame.Id, "unknown"},
			{frame.SUBSCRIBE, frame.Destination, "q"},
			{frame.SUBSCRIBE, frame.Id, "s", frame.Destination, "q", frame.Ack, "junk"},
			{frame.SUBSCRIBE, frame.Id, "s", frame.Destination, "q", headerPrefetchSize, "-1"},
			{frame.SUBSCRIBE, frame.Id, "s", frame.Destination, "q", headerSelector, "a = 1"},
			{frame.CONNECT},
			{frame.MESSAGE},
		} {
			c := connect(t, b)
			c.write(bad[0], "", append(bad[1:], frame.Receipt, "a:1")...)
			equal(t, "receipt-id", c.expect(frame.ERROR).Header.Get(frame.ReceiptId), "a:1")
			if survive {
				c.noMessage()
			} else {
				c.closed()
			}
		}
	}
}

func TestBadInputCostsOnlyItsConnection(t *testing.T) {
	b := start(t, Config{MaxBodyBytes: 10})
	for wire, want := range map[string]string{
		"GET / HTTP/1.1\r\n":          "does not speak STOMP",
		"SEND\ndestination:q\n\n\x00": "before CONNECT",
		"CONNECT\nnocolon\n\n\x00":    "malformed",
		"SEND\ncontent-length:11\n\n": "over the limit",
	} {
		c := dial(t, b)
		c.writeRaw([]byte(wire))
		if text := string(c.expect(frame.ERROR).Body); !strings.Contains(text, want) {
			t.Errorf("%q: %q", wire, text)
		}
		c.closed()
	}
	connect(t, b).send("q", "fine")
}

func TestFramesPipelinedBehindConnectAreAnsweredInOrder(t *testing.T) {
	b := start(t, Config{Server: "ActiveMQ/5.17.2"})
	fill(t, b, "q", 1)
	c := dial(t, b)
	c.writeRaw([]byte("STOMP\naccept-version:1.0,1.1\n\n\x00SUBSCRIBE\nid:s\ndestination:q\n\n\x00"))
	h := c.read().Header
	equal(t, "CONNECTED", h.Get(frame.Version)+" "+h.Get(frame.Server), "1.1 ActiveMQ/5.17.2")
	c.messages("0")
}

func TestHeartBeatsRunBothWays(t *testing.T) {
	b := start(t, Config{})
	c := connect(t, b, frame.HeartBeat, "60000,5")
	beats := make([]byte, 3)
	_, err := io.ReadFull(c.conn, beats)
	must(t, err)
	equal(t, "beats", string(beats), "\n\n\n")
	c.writeRaw([]byte("\n\r\n"))
	wait(t, b, func(s Stats) bool { return s.HeartBeats == 2 })

	connect(t, b, frame.HeartBeat, "5,0").closed()
}

func TestHeartBeatsAreNegotiated(t *testing.T) {
	for _, tc := range []struct {
		asked, answer string
		want          heartBeats
	}{
		{"1000,2000", "", heartBeats{"2000,1000", time.Second, 2 * time.Second}},
		{"1000,2000", "0,3000", heartBeats{"0,3000", 3 * time.Second, 0}},
		{"", "10,10", heartBeats{"10,10", 0, 0}},
	} {
		got, err := negotiateHeartBeats(tc.asked, tc.answer)
		must(t, err)
		equal(t, tc.asked, got, tc.want)
	}
}

func TestARestartKeepsTheAddressAndTheMessages(t *testing.T) {
	b := start(t, Config{})
	c := connect(t, b)
	c.send("q", "m")
	b.Stop()
	c.closed()
	must(t, b.Restart())
	c = connect(t, b)
	c.subscribe("q", auto)
	c.messages("m")
	s := b.Stats()
	equal(t, "opened, open, peak", [...]int64{s.ConnectionsOpened, s.ConnectionsOpen, s.ConnectionsPeak}, [...]int64{2, 1, 1})
}

func TestWaitEndsWithItsContextOrTheBroker(t *testing.T) {
	b := start(t, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	err := b.Wait(ctx, func(Stats) bool { cancel(); return false })
	equal(t, "cancelled", errors.Is(err, context.Canceled), true)
	err = b.Wait(t.Context(), func(Stats) bool { must(t, b.Close()); return false })
	equal(t, "closed", errors.Is(err, ErrClosed) && errors.Is(b.Restart(), ErrClosed) && errors.Is(b.Put("q", nil), ErrClosed), true)
}

func TestTLSIsServed(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	cert, err := x509.ParseCertificate(der)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert)

	b := start(t, Config{TLS: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}})
	equal(t, "URL", b.URL(), "stomp+ssl://"+b.Addr())
	socket, err := tls.Dial("tcp", b.Addr(), &tls.Config{RootCAs: roots})
	must(t, err)
	conn, err := stomp.Connect(socket)
	must(t, err)
	must(t, conn.Send("q", "", []byte("m")))
	must(t, conn.Disconnect())
	wantStored(t, b, "q", "m")
}

func TestDiscardCountsAndStoresNothing(t *testing.T) {
	b := start(t, Config{Discard: true})
	c := connect(t, b)
	c.subscribe("q", auto)
	c.send("q", "abc")
	for _, end := range []string{frame.ABORT, frame.COMMIT} {
		c.do(frame.BEGIN, frame.Transaction, "t")
		c.send("q", "de", frame.Transaction, "t")
		c.do(end, frame.Transaction, "t")
	}
	c.noMessage()
	equal(t, "destination", b.Destination("q"), DestinationStats{Received: 2, Subscribers: 1})
	equal(t, "bytes", b.Stats().ReceivedBytes, 5)
}

func TestDiscardedMessagesDoNotGrowTheDestinationTable(t *testing.T) {
	for prefix, cfg := range map[string]Config{queuePrefix: {Discard: true}, topicPrefix: {}} {
		b := start(t, cfg)
		c := connect(t, b)
		var wire []byte
		for i := range 2 * maxCountedDestinations {
			wire = append(wire, c.encode(frame.SEND, "", frame.Destination, prefix+strconv.Itoa(i))...)
		}
		c.writeRaw(wire)
		c.do(frame.DISCONNECT)
		equal(t, "received", b.Stats().Received, 2*maxCountedDestinations)
		equal(t, "destinations", len(b.destinations), maxCountedDestinations)
	}
}

func TestDiscardingAllocatesNothing(t *testing.T) {
	for dest, cfg := range map[string]Config{"/queue/": {Discard: true}, "/topic/": {}} {
		b := start(t, cfg)
		c := connect(t, b)
		wire := c.encode(frame.SEND, strings.Repeat("x", 100_000), frame.Destination, dest+"0", frame.ContentLength, "100000")
		for i := range 1000 {
			wire = append(wire, c.encode(frame.SEND, "body", frame.Destination, dest+strconv.Itoa(i%3), frame.Receipt, "r")...)
		}
		round := func() {
			c.writeRaw(wire)
			for range 1000 {
				_, err := c.reader.ReadHead()
				must(t, err)
			}
		}
		round()
		equal(t, dest+" allocations for 1001 messages", testing.AllocsPerRun(50, round), 0)
		equal(t, "received", b.Stats().Received, 52*1001)
	}
}
