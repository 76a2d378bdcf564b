package target

import (
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/stomp"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, o Options) *Target {
	t.Helper()
	target, err := Open(t.Context(), o)
	testkit.OK(t, err)
	return target
}

// fill queues three persistent messages and three others.
func fill(t *testing.T, target *Target, queue string) {
	f := testkit.Must(pool.New(target.Connector, pool.Config{}))
	template := testkit.Must(producer.New(f, producer.Config{}))
	batch := make([]pool.Message, 6)
	for i := range 3 {
		batch[i].Guarantee = pool.Confirmed
	}
	testkit.OK(t, errors.Join(template.SendBatch(t.Context(), queue, batch), f.Close(t.Context())))
}

func TestOpenNamesTheFaultAndNotThePassword(t *testing.T) {
	guarded, down := testkit.StartBroker(t, testbroker.Config{Logins: map[string]string{"app": "right"}}), testkit.StartBroker(t, testbroker.Config{})
	down.Stop()
	secure := "stomp+ssl://app:hunter2@" + down.Addr()
	for want, o := range map[string]Options{
		"login refused":            {URL: "stomp://app:hunter2@" + guarded.Addr()},
		down.Addr():                {URL: "stomp://app:hunter2@" + down.Addr()},
		"unknown scheme":           {URL: "http://app:hunter2@" + down.Addr()},
		"can only be false":        {URL: "tcp://" + down.Addr() + "?jms.password=hunter2&jms.useAsyncSend=true"},
		"--latency must":           {Latency: -time.Second},
		"cannot go with --url":     {URL: guarded.URL(), Latency: time.Second},
		"or --url-env with TLS":    {TLS: TLSFiles{CA: "ca.pem"}},
		"go together":              {URL: secure, TLS: TLSFiles{Cert: "client.pem"}},
		"holds no PEM certificate": {URL: secure, TLS: TLSFiles{CA: "target.go"}},
	} {
		_, err := Open(t.Context(), o)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("err = %v, want %q", err, want)
		}
	}
}

func TestTheFirstBrokerThatAnswersIsUsed(t *testing.T) {
	down := testkit.StartBroker(t, testbroker.Config{})
	up := testkit.StartBroker(t, testbroker.Config{Server: "Acme/2", Logins: map[string]string{"app": "p@ss"}, VirtualHosts: []string{"a b/c"}})
	down.Stop()
	target := open(t, Options{URL: "failover:(" + down.URL() + ",stomp://app:p%40ss@" + up.Addr() + "/a%20b%2Fc)"})
	if got, want := target.String(), "Acme/2 at "+up.URL()+"/a%20b%2Fc (STOMP)"; got != want {
		t.Errorf("String = %q, want %q", got, want)
	}
}

func TestTCPIsSTOMPWhereThatAnswers(t *testing.T) {
	b := testkit.StartBroker(t, testbroker.Config{})
	testkit.Equal(t, "protocol", open(t, Options{URL: "tcp://" + b.Addr()}).Plain.Protocol, dial.STOMP)
}

func TestRealOpenWireIsFoundWhereItAnswers(t *testing.T) {
	b, down := realbroker.Get(t, realbroker.ActiveMQ), testkit.StartBroker(t, testbroker.Config{})
	down.Stop()
	for _, url := range []string{
		b.URL(realbroker.OpenWire),
		"failover:(tcp://" + down.Addr() + "," + b.OpenWireURL() + ")",
		b.OpenWireURL() + "?jms.userName=guest&jms.password=guest",
	} {
		if got, want := open(t, Options{URL: url}).String(), " at openwire://"+b.OpenWireAddr()+" (OpenWire)"; !strings.HasSuffix(got, want) {
			t.Errorf("%s is %q, want %q", url, got, want)
		}
	}
	_, err := Open(t.Context(), Options{URL: "tcp://guest:hunter2@" + b.OpenWireAddr()})
	if !errors.Is(err, driver.ErrLoginRefused) || strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "STOMP") {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestSTOMPOnAnOpenWirePortIsToldWhatToWrite(t *testing.T) {
	l := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, "\x00\x00\x01\x52\x01ActiveMQ")
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	if _, err := Open(t.Context(), Options{URL: "stomp://" + l.Addr().String()}); err == nil || !strings.Contains(err.Error(), "write openwire://") {
		t.Error(err)
	}
}

func TestRealOpenWireBrokersAreToldApart(t *testing.T) {
	names := map[realbroker.Kind]string{realbroker.ActiveMQ: "ActiveMQ/5.", realbroker.ActiveMQ6: "ActiveMQ/6.", realbroker.Artemis257: "probably Artemis"}
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		target := open(t, Options{URL: strings.Replace(b.URL(realbroker.OpenWire), "tcp:", "openwire:", 1)})
		if !strings.HasPrefix(target.String(), names[b.Kind]) || (target.Plain.Product == stomp.ActiveMQ) != (b.Product() == realbroker.ActiveMQ) {
			t.Errorf("it is %v, of the product %q", target, target.Plain.Product)
		}
	}, realbroker.ActiveMQ, realbroker.ActiveMQ6, realbroker.Artemis257)
}

func TestAMQPOptionsAreRefusedBeforeAnyDial(t *testing.T) {
	b := testkit.StartBroker(t, testbroker.Config{})
	b.Stop()
	plain, secure := "amqp://app:hunter2@"+b.Addr(), "amqps://app:hunter2@"+b.Addr()
	for url, want := range map[string]string{
		plain + "?heartbeat=5":                                 "option heartbeat",
		plain + "?heartbeat=0":                                 "option heartbeat",
		plain + "?connection_timeout=0":                        "option connection_timeout",
		plain + "?channel_max=8":                               "option channel_max",
		plain + "?auth_mechanism=plain":                        "option auth_mechanism",
		secure + "?cacertfile=ca.pem":                          "use --tls-ca",
		secure + "?certfile=c.pem&keyfile=k.pem":               "use --tls-cert and --tls-key",
		secure + "?server_name_indication=broker":              "option server_name_indication",
		"amqp10://" + b.Addr() + "?heartbeat=5":                "option heartbeat",
		"failover:(" + plain + "," + plain + "?channel_max=8)": "option channel_max",
		"failover:(" + plain + "," + plain + ")?heartbeat=5":   "option heartbeat",
	} {
		_, err := Open(t.Context(), Options{URL: url})
		if err == nil || !strings.HasPrefix(err.Error(), "--url: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: err = %v, want %q", url, err, want)
		}
	}
}

func TestReconnectDelaysReachTheConnector(t *testing.T) {
	b := testkit.StartBroker(t, testbroker.Config{})
	for query, want := range map[string][2]time.Duration{
		"":                      {},
		"?maxReconnectDelay=2s": {0, 2 * time.Second},
		"?initialReconnectDelay=500us&maxReconnectDelay=90000": {500 * time.Microsecond, 90 * time.Second},
	} {
		target := open(t, Options{URL: "failover:(" + b.URL() + ")" + query})
		if first, longest := target.Connector.(driver.Pacer).ReconnectDelays(); first != want[0] || longest != want[1] {
			t.Errorf("%q: the delays are %v and %v, want %v", query, first, longest, want)
		}
	}
}

func TestRandomizeMayChooseAnyBroker(t *testing.T) {
	first, second := testkit.StartBroker(t, testbroker.Config{}), testkit.StartBroker(t, testbroker.Config{})
	url := "failover:(" + first.URL() + "," + second.URL() + ")?randomize=true"
	for range 100 { // a fair choice fails once in 2^100 runs
		if open(t, Options{URL: url}).Plain.Endpoint.Host == second.Addr() {
			return
		}
	}
	t.Error("the first broker was chosen every time")
}

func testCleanUp(t *testing.T, o Options) {
	target, other := open(t, o), open(t, o)
	queue, othersQueue := target.Queue("a"), other.Queue("a")
	fill(t, target, queue)
	fill(t, other, othersQueue)

	ended := testkit.Cancelled()
	testkit.OK(t, target.Close(ended))
	target.Queue("a") // looking at the queue makes it again
	for queue, want := range map[string]int64{queue: 0, othersQueue: 6} {
		if n, err := other.Drain(t.Context(), queue, nil); n != want || err != nil {
			t.Errorf("%s held %d messages, %v; want %d", queue, n, err, want)
		}
	}
	if err := errors.Join(target.Close(ended), other.Close(ended)); err != nil {
		t.Error(err)
	}
}

func TestCloseEmptiesItsOwnQueuesAfterAnInterruption(t *testing.T) {
	testCleanUp(t, Options{URL: testkit.StartBroker(t, testbroker.Config{}).URL()})
}

func TestRealCloseEmptiesItsOwnQueues(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		amqp10, openWire := strings.Replace(b.AMQP10URL(), "amqp:", "amqp10:", 1), strings.Replace(b.URL(realbroker.OpenWire), "tcp:", "openwire:", 1)
		for _, url := range []string{b.STOMPURL(), b.AMQP091URL(), amqp10, openWire} {
			if url != "" {
				testCleanUp(t, Options{URL: url})
			}
		}
	})
}
