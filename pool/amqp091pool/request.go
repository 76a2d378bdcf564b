package amqp091pool

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// defaultConnectionTimeout is amqp091-go's default for the URL's connection_timeout.
const defaultConnectionTimeout = 30 * time.Second

// A request is the arguments of a dial. It outlives that call, in the pool that it
// starts, so it has its own copy of whatever the program might change.
type request struct {
	url     string        // always amqp://, since TLS lies below the transport
	timeout time.Duration // for TCP, and again for the handshakes
	address string
	config  amqp.Config // without Recovery; TLSClientConfig is nil unless TLS is to be used
}

func newRequest(rawURL string, config amqp.Config, roots *rootSets) (request, error) {
	if len(rawURL) > dial.MaxAddress {
		return request{}, engine.Invalid("the URL is longer than %d KiB", dial.MaxAddress>>10)
	}
	uri, err := amqp.ParseURI(rawURL)
	if _, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return request{}, engine.Invalid("the URL does not parse; want amqp://user:password@host:port/vhost, with any of ? # @ : / %% in the user or the password percent-encoded")
	} else if err != nil {
		return request{}, err
	}
	if config.TLSClientConfig, err = tlsConfig(uri, config.TLSClientConfig); err != nil {
		return request{}, err
	}
	if cfg := config.TLSClientConfig; cfg != nil && cfg.RootCAs != nil {
		cfg.RootCAs = roots.intern(cfg.RootCAs)
	}
	config.Recovery = nil
	config.Properties = cloneTable(config.Properties)
	if len(config.Properties) > 0 {
		config.Properties["capabilities"] = nil // the client overwrites them, so they must not make a new key
	}
	if config.SASL != nil && len(config.SASL) == 0 {
		return request{}, amqp.ErrSASL // only a nil list stands for the URL's login
	}
	config.SASL = slices.Clone(config.SASL)
	for i, auth := range config.SASL {
		switch auth := auth.(type) {
		case *amqp.PlainAuth:
			config.SASL[i] = new(*auth)
		case *amqp.AMQPlainAuth:
			config.SASL[i] = new(*auth)
		}
	}
	return request{
		url:     "amqp" + rawURL[len(uri.Scheme):],
		timeout: cmp.Or(time.Duration(max(uri.ConnectionTimeout, 0))*time.Millisecond, defaultConnectionTimeout),
		address: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)),
		config:  config,
	}, nil
}

// tlsConfig returns the settings that amqp091-go would use: the given ones, or else those of the URL.
func tlsConfig(uri amqp.URI, given *tls.Config) (*tls.Config, error) {
	switch {
	case uri.Scheme != "amqps":
		return nil, nil
	case given != nil:
		cfg := given.Clone()
		cfg.Certificates = slices.Clone(cfg.Certificates)
		return cfg, nil
	case uri.CertFile == "" || uri.KeyFile == "":
		uri.CertFile, uri.KeyFile = "", ""
	}
	cfg := &tls.Config{ServerName: uri.ServerName, MinVersion: tls.VersionTLS12}
	return cfg, dial.LoadTLSFiles(cfg, dial.PEMFile{Setting: "cacertfile", Path: uri.CACertFile},
		dial.PEMFile{Setting: "certfile", Path: uri.CertFile}, dial.PEMFile{Setting: "keyfile", Path: uri.KeyFile})
}

func cloneTable(t amqp.Table) amqp.Table {
	if t == nil {
		return nil
	}
	clone := make(amqp.Table, len(t))
	for name, value := range t {
		clone[name] = cloneField(value)
	}
	return clone
}

func cloneField(value any) any {
	switch value := value.(type) {
	case amqp.Table:
		return cloneTable(value)
	case []any:
		clone := make([]any, len(value))
		for i := range value {
			clone[i] = cloneField(value[i])
		}
		return clone
	case []byte:
		return bytes.Clone(value)
	}
	return value
}

// withResponses returns r with the present response of each of the program's own SASL
// mechanisms. Such a response may be a token that changes, and a connection has to be
// opened with the one that is in its key.
func (r request) withResponses() request {
	r.config.SASL = slices.Clone(r.config.SASL)
	for i, auth := range r.config.SASL {
		if _, ok := auth.(*amqp.AMQPlainAuth); !ok { // whose response has its fields in a random order
			r.config.SASL[i] = fixedAuth{auth.Mechanism(), auth.Response()}
		}
	}
	return r
}

type fixedAuth struct{ mechanism, response string }

func (a fixedAuth) Mechanism() string { return a.mechanism }
func (a fixedAuth) Response() string  { return a.response }
