package target

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/internal/dial"
)

// TLSFiles are the paths of PEM files. Each may be empty.
type TLSFiles struct {
	// CA is trusted instead of the system's roots.
	CA string
	// Cert and Key identify the client.
	Cert, Key string
}

// config returns nil for an endpoint without TLS.
func (f TLSFiles) config(e dial.Endpoint) (*tls.Config, error) {
	switch {
	case !e.TLS && f != TLSFiles{}:
		return nil, errors.New("--tls-ca, --tls-cert and --tls-key need a --url with TLS: stomp+ssl://, amqps:// or amqp10s://")
	case !e.TLS:
		return nil, nil
	case (f.Cert == "") != (f.Key == ""):
		return nil, errors.New("--tls-cert and --tls-key go together")
	}
	cfg := &tls.Config{}
	if f.CA != "" {
		pem, err := dial.ReadPEM(f.CA)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", f.CA)
		}
	}
	if f.Cert != "" {
		certPEM, err := dial.ReadPEM(f.Cert)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert: %w", err)
		}
		keyPEM, err := dial.ReadPEM(f.Key)
		if err != nil {
			return nil, fmt.Errorf("--tls-key: %w", err)
		}
		cert, err := tls.X509KeyPair(certPEM, keyPEM)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}
