package dial

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// issue returns a certificate for name, which is a CA's own if ca is nil.
func issue(t *testing.T, name string, ca *tls.Certificate) tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: ca == nil, BasicConstraintsValid: true,
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, public, ca.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

// serve returns a Dial that leads to a server, which greets through secure.
func serve(t *testing.T, secure func(net.Conn) net.Conn) func(context.Context, string, string) (net.Conn, error) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	t.Cleanup(func() { l.Close(); wg.Wait() })
	wg.Go(func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			_, _ = io.WriteString(secure(c), "greetings")
			_, _ = io.Copy(io.Discard, c)
			c.Close()
		}
	})
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, l.Addr().String())
	}
}

func TestTLSVerifiesBothEnds(t *testing.T) {
	ca := issue(t, "ca", nil)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	server := &tls.Config{Certificates: []tls.Certificate{issue(t, "broker", &ca)}, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert}
	secure := serve(t, func(c net.Conn) net.Conn { return tls.Server(c, server) })
	plain := serve(t, func(c net.Conn) net.Conn { return c })
	client := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{issue(t, "app", &ca)}}
	named := client.Clone()
	named.ServerName = "broker"

	for name, tc := range map[string]struct {
		addr string
		cfg  DialerConfig
		want error
	}{
		"private CA":            {"ssl://broker", DialerConfig{Dial: secure, TLS: client}, nil},
		"ServerName given":      {"ssl://alias", DialerConfig{Dial: secure, TLS: named}, nil},
		"another name":          {"ssl://alias", DialerConfig{Dial: secure, TLS: client}, driver.ErrInvalid},
		"system roots":          {"ssl://broker", DialerConfig{Dial: secure}, driver.ErrInvalid},
		"no client certificate": {"ssl://broker", DialerConfig{Dial: secure, TLS: &tls.Config{RootCAs: roots}}, driver.ErrInvalid},
		"plain peer":            {"ssl://broker", DialerConfig{Dial: plain, TLS: client}, driver.ErrInvalid},
	} {
		s, err := Connect(t.Context(), mustNew(t, tc.addr, tc.cfg), readByte)
		if !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v; want %v", name, err, tc.want)
		}
		if err == nil {
			s.Close()
		}
	}
	if client.ServerName != "" {
		t.Error("the caller's configuration was changed")
	}
}
