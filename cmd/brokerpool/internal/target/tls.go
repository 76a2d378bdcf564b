package target

import (
	"crypto/tls"
	"errors"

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
	cfg := new(tls.Config)
	return cfg, dial.LoadTLSFiles(cfg,
		dial.PEMFile{Setting: "--tls-ca", Path: f.CA},
		dial.PEMFile{Setting: "--tls-cert", Path: f.Cert},
		dial.PEMFile{Setting: "--tls-key", Path: f.Key})
}
