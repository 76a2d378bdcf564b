package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"

	"github.com/brokerpool/brokerpool/driver"
)

// checkTLS refuses a configuration that e would ignore, or that would override or
// disable one of e's options.
func checkTLS(cfg *tls.Config, e Endpoint, p Protocol) error {
	var option, field string
	switch o := e.AMQP.TLS; {
	case cfg == nil:
		return nil
	case !e.TLS:
		scheme := "amqps://"
		if p == STOMP {
			scheme = "stomp+ssl://"
		}
		return fmt.Errorf("%w: Config.TLS is set, but the address of %v asks for plain text; write %s", driver.ErrInvalid, e, scheme)
	case o.CACertFile != "" && cfg.RootCAs != nil:
		option, field = "cacertfile", "RootCAs"
	case o.CACertFile != "" && cfg.InsecureSkipVerify:
		option, field = "cacertfile", "InsecureSkipVerify"
	case o.CertFile != "" && len(cfg.Certificates) > 0:
		option, field = "certfile", "Certificates"
	case o.CertFile != "" && cfg.GetClientCertificate != nil:
		option, field = "certfile", "GetClientCertificate"
	case o.ServerName != "" && cfg.ServerName != "":
		option, field = "server_name_indication", "ServerName"
	default:
		return nil
	}
	return fmt.Errorf("%w: the address of %v has option %s, and Config.TLS sets %s; keep one of them", driver.ErrInvalid, e, option, field)
}

// tlsConfig returns a copy of Config.TLS with the address's options merged in. It
// reads their files anew, so that certificates can rotate. A file that cannot be
// used is ErrInvalid, as a certificate that does not verify is.
func (a *Attempt) tlsConfig(ctx context.Context) (*tls.Config, error) {
	cfg := cmp.Or(a.cfg.TLS.Clone(), new(tls.Config))
	o := a.Endpoint.AMQP.TLS
	host, _, _ := net.SplitHostPort(a.Endpoint.Host)
	cfg.ServerName = cmp.Or(o.ServerName, cfg.ServerName, host)
	if o.CACertFile == "" && o.CertFile == "" {
		return cfg, nil
	}
	// Reading a file heeds no context, and can hang on a network mount.
	return Await(ctx, func(context.Context) (*tls.Config, error) {
		if err := loadFiles(cfg, o); err != nil {
			return nil, fmt.Errorf("%w: %w", driver.ErrInvalid, err)
		}
		return cfg, nil
	}, func(*tls.Config) {})
}

func loadFiles(cfg *tls.Config, o TLSOptions) error {
	if o.CACertFile != "" {
		roots, err := ReadPEM(o.CACertFile)
		if err != nil {
			return fmt.Errorf("option cacertfile: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(roots) {
			return fmt.Errorf("option cacertfile: %s holds no PEM certificate", o.CACertFile)
		}
	}
	if o.CertFile == "" {
		return nil
	}
	cert, err := ReadPEM(o.CertFile)
	if err != nil {
		return fmt.Errorf("option certfile: %w", err)
	}
	key, err := ReadPEM(o.KeyFile)
	if err != nil {
		return fmt.Errorf("option keyfile: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return fmt.Errorf("options certfile and keyfile: %s and %s: %w", o.CertFile, o.KeyFile, err)
	}
	cfg.Certificates = []tls.Certificate{pair}
	return nil
}
