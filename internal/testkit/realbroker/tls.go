package realbroker

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"path/filepath"
	"testing"
)

// TLSOptions returns the query options of an AMQP URL that mean the same as [Broker.TLSConfig].
func TLSOptions(tb testing.TB) string {
	tb.Helper()
	dir := runScript(tb, nil, "certs")
	return url.Values{"cacertfile": {dir + "/ca.pem"}, "certfile": {dir + "/client.pem"}, "keyfile": {dir + "/client.key"}}.Encode()
}

// TLSConfig returns a new configuration that trusts the brokers' CA and
// presents a client certificate. It is valid for every broker.
func (b *Broker) TLSConfig(tb testing.TB) *tls.Config {
	tb.Helper()
	dir := runScript(tb, nil, "certs")
	ca, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	check(tb, err)
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		tb.Fatalf("realbroker: no certificate in ca.pem in %s", dir)
	}
	client, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.pem"), filepath.Join(dir, "client.key"))
	check(tb, err)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{client}}
}

// RequiresClientCert reports whether the broker's TLS listeners refuse a client
// that has no certificate.
func (b *Broker) RequiresClientCert() bool { return b.Kind == RabbitMQ4 }
