package amqp091pool

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// A tokenAuth is a SASL mechanism whose response changes.
type tokenAuth struct{ token string }

func (*tokenAuth) Mechanism() string  { return "TOKEN" }
func (a *tokenAuth) Response() string { return a.token }

func dialerTo(address string) func(string, string) (net.Conn, error) {
	return func(network, _ string) (net.Conn, error) { return net.Dial(network, address) }
}

func TestDialsShareAKeyOnlyIfNothingTellsThemApart(t *testing.T) {
	const url, tlsURL = "amqp://me:secret@mq/v", "amqps://me:secret@mq/v"
	sasl := func(auth amqp.Authentication) amqp.Config { return amqp.Config{SASL: []amqp.Authentication{auth}} }
	named := func(name any) amqp.Config {
		return amqp.Config{Properties: amqp.Table{"connection_name": name, "b": 1, "c": 2}}
	}
	withTLS := func(c *tls.Config) amqp.Config { return amqp.Config{TLSClientConfig: c} }
	roots := func(der string) amqp.Config {
		set := x509.NewCertPool()
		set.AddCert(&x509.Certificate{Raw: []byte(der), RawSubject: []byte("the same subject")})
		return withTLS(&tls.Config{RootCAs: set})
	}
	certified := func(der, seed string) amqp.Config {
		key := ed25519.NewKeyFromSeed([]byte(strings.Repeat(seed, ed25519.SeedSize)))
		return withTLS(&tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{[]byte(der)}, PrivateKey: key}}})
	}
	var certificates [2]func(*tls.CertificateRequestInfo) (*tls.Certificate, error)
	for i := range certificates {
		certificates[i] = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return nil, errors.New(strconv.Itoa(i)) }
	}
	dialers := []func(string, string) (net.Conn, error){dialerTo("a"), dialerTo("b")}

	type dial struct {
		url    string
		config amqp.Config
	}
	all := func() []dial {
		return []dial{
			{url, amqp.Config{}},
			{"amqp://me:other@mq/v", amqp.Config{}}, {"amqp://you:secret@mq/v", amqp.Config{}},
			{"amqp://me:secret@mq2/v", amqp.Config{}}, {"amqp://me:secret@mq:5673/v", amqp.Config{}},
			{"amqp://me:secret@mq/w", amqp.Config{}}, {url + "?heartbeat=0", amqp.Config{}},
			{url, amqp.Config{Vhost: "w"}}, {url, amqp.Config{Locale: "w"}},
			{url, amqp.Config{ChannelMax: 9}}, {url, amqp.Config{FrameSize: 9}}, {url, amqp.Config{Heartbeat: 9}},
			{url, sasl(&amqp.PlainAuth{Username: "a", Password: "bc"})}, {url, sasl(&amqp.PlainAuth{Username: "ab", Password: "c"})},
			{url, sasl(&amqp.AMQPlainAuth{Username: "a", Password: "bc"})}, {url, sasl(&amqp.AMQPlainAuth{Username: "ab", Password: "c"})},
			{url, sasl(&amqp.ExternalAuth{})}, {url, sasl(&tokenAuth{"a"})}, {url, sasl(&tokenAuth{"b"})},
			{url, named("1")}, {url, named(1)}, {url, named(int64(1))}, {url, named(amqp.Table{"a": 1, "b": 2})},
			{url, named(amqp.Table{"a": 1.0, "b": 2})}, {url, named([]any{1})}, {url, named([]any{1.0})},
			{url, amqp.Config{Dial: dialers[0]}}, {url, amqp.Config{Dial: dialers[1]}},
			{tlsURL, amqp.Config{}}, {tlsURL + "?server_name_indication=other", amqp.Config{}},
			{tlsURL, withTLS(&tls.Config{ServerName: "other"})}, {tlsURL, withTLS(&tls.Config{InsecureSkipVerify: true})},
			{tlsURL, withTLS(&tls.Config{MinVersion: tls.VersionTLS13})},
			{tlsURL, roots("a")}, {tlsURL, roots("b")},
			{tlsURL, certified("a", "1")}, {tlsURL, certified("b", "1")}, {tlsURL, certified("a", "2")},
			{tlsURL, withTLS(&tls.Config{GetClientCertificate: certificates[0]})}, {tlsURL, withTLS(&tls.Config{GetClientCertificate: certificates[1]})},
		}
	}
	var sets rootSets
	keyOf := func(d dial) dropin.Key { return testkit.Must(newRequest(d.url, d.config, &sets)).withResponses().key() }
	index := map[dropin.Key]int{}
	for i, d := range all() {
		if other, taken := index[keyOf(d)]; taken {
			t.Errorf("dials %d and %d share a key", other, i)
		}
		index[keyOf(d)] = i
	}
	for i, d := range all() { // made anew
		if same, ok := index[keyOf(d)]; !ok || same != i {
			t.Errorf("dial %d has another key the second time", i)
		}
	}

	used := named("1")
	used.Properties["capabilities"] = amqp.Table{"basic.nack": true}
	testkit.Equal(t, "properties that the plain client has written to", keyOf(dial{url, used}), keyOf(dial{url, named("1")}))
	testkit.Equal(t, "DefaultDial", keyOf(dial{url, amqp.Config{Dial: amqp.DefaultDial(time.Second)}}), keyOf(dial{url, amqp.Config{}}))
}

func TestSetsOfRootsAreCopiedAndBounded(t *testing.T) {
	var sets rootSets
	given := x509.NewCertPool()
	first := sets.intern(given)
	for n := range 2 * maxRootSets {
		given.AddCert(&x509.Certificate{Raw: []byte(strconv.Itoa(n))})
		testkit.Equal(t, "the copy is equal", sets.intern(given).Equal(given), true)
	}
	testkit.Equal(t, "the first is still empty", first.Equal(x509.NewCertPool()), true)
	testkit.Equal(t, "sets", len(sets.recent), maxRootSets)
}

func TestAConnectionIsOpenedWithTheCredentialsOfItsKey(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		auth := &tokenAuth{"first-token"}
		b.config.SASL = []amqp.Authentication{auth}
		b.config.Properties = amqp.Table{"nested": amqp.Table{"name": "first-name"}}
		b.dial()
		auth.token, b.config.Properties["nested"].(amqp.Table)["name"] = "second-token", "second-name"
		b.dial()
		testkit.Says(b, errors.New(b.dials(2).login), "second-token", "second-name")

		b.config.SASL = []amqp.Authentication{&tokenAuth{"first-token"}}
		b.config.Properties = amqp.Table{"nested": amqp.Table{"name": "first-name"}}
		b.dial()
		testkit.Says(b, errors.New(b.dials(3).login), "first-token", "first-name")
		testkit.Equal(b, "keys", b.factory.pools.Len(), 2)
	})
}

func TestKeysThatAreUsedOnceDoNotPileUp(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		held := b.dial()
		for i := range 3 * defaultMaxIdleKeys {
			b.config.Properties = amqp.Table{"connection_name": i}
			b.sendOne()
		}
		testkit.Equal(b, "open connections", b.open(), defaultMaxIdleKeys+1)
		b.sendOne()
		publish(b, openConfirming(b, held), "q", "")
		b.dials(3*defaultMaxIdleKeys + 1)
	})
}

func TestARefusedLoginIsTriedOnceAndNeverShown(t *testing.T) {
	const password = "wrong-password"
	core, logs := observer.New(zap.DebugLevel)
	onFakeBroker(t, Config{Pool: pool.Config{MinConnections: 1, Logger: zap.New(core)}}, func(b *fakeBroker) {
		b.config.SASL = []amqp.Authentication{&amqp.PlainAuth{Password: password}}
		_, refused := b.factory.DialConfig(fakeURL, b.config)
		testkit.Equal(b, "error", refused, second(amqp.DialConfig(fakeURL, b.config)))
		testkit.Pass(time.Minute)
		b.dials(2)
		testkit.Equal(b, "keys", b.factory.pools.Len(), 0)

		_, unparsed := b.factory.Dial("amqp://me:" + password + "%zz@fake/")
		testkit.Says(b, unparsed, "percent-encode")
		if shown := fmt.Sprintf("%v %v %+v %#v", unparsed, logs.All(), b.factory, b.factory); strings.Contains(shown, password) {
			b.Errorf("the password is in %s", shown)
		}
	})
}

func TestADialFailsAsThePlainClientsDoes(t *testing.T) {
	unreachable := errors.New("unreachable")
	serve := func(reply string) amqp.Config {
		return amqp.Config{Dial: func(string, string) (net.Conn, error) {
			client, server := net.Pipe()
			go func() {
				defer server.Close()
				_, _ = server.Read(make([]byte, protocolHeaderSize))
				_, _ = server.Write([]byte(reply))
			}()
			return client, nil
		}}
	}
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		for _, c := range []struct {
			url    string
			config amqp.Config
		}{
			{"stomp://fake", b.config},
			{fakeURL + "?auth_mechanism=unknown", b.config},
			{fakeURL + "?auth_mechanism=external", b.config},
			{fakeURL, amqp.Config{Dial: b.accept, SASL: []amqp.Authentication{}}},
			{fakeURL, amqp.Config{Dial: func(string, string) (net.Conn, error) { return nil, unreachable }}},
			{fakeURL, serve("")},
		} {
			want := second(amqp.DialConfig(c.url, c.config))
			testkit.Equal(b, "it fails", want != nil, true)
			testkit.Equal(b, "error", second(b.factory.DialConfig(c.url, c.config)), want)
		}
		testkit.Says(b, second(b.factory.DialConfig(fakeURL, serve("AMQP\x00\x01\x00\x00"))), "not an AMQP 0-9-1 frame")
		testkit.Says(b, second(b.factory.Dial("amqps://fake?cacertfile=no-such-file")), "cacertfile", "no-such-file")
		testkit.Is(b, second(b.factory.Dial(fakeURL+strings.Repeat("v", 1<<20))), driver.ErrInvalid)
	})
}

func TestAHandshakeThatHangsDoesNotHoldUpLaterDials(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		hang := false
		b.config.Dial = func(network, address string) (net.Conn, error) {
			if hang {
				client, _ := net.Pipe()
				return client, nil
			}
			return b.accept(network, address)
		}
		const url = fakeURL + "?connection_timeout=1000"
		defer testkit.Must(b.factory.DialConfig(url, b.config)).Close()
		hang = true
		testkit.Is(b, second(b.factory.DialConfig(url, b.config)), context.DeadlineExceeded)
		hang = false
		testkit.OK(b, testkit.Must(b.factory.DialConfig(url, b.config)).Close())
	})
}

func TestNewRefusesABadConfig(t *testing.T) {
	for _, cfg := range []Config{
		{MaxIdleKeys: -1},
		{Pool: pool.Config{MaxSessionsPerConnection: -1}},
		{Pool: pool.Config{CacheLevel: "channel"}},
		{Pool: pool.Config{Interceptor: pool.InterceptorFunc(func(context.Context, *pool.Outgoing) (func(error), error) { return nil, nil })}},
	} {
		testkit.Is(t, second(New(cfg)), driver.ErrInvalid)
	}
}
