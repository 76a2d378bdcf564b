package target

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/brokerpool/brokerpool/internal/detect"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// urlFlag is what errors call the URL.
func (o Options) urlFlag() string {
	if o.URLEnv != "" {
		return "--url-env " + o.URLEnv
	}
	return "--url"
}

// readURL returns the protocols that the URL may mean.
func (o Options) readURL() ([]detect.Reading, error) {
	readings, err := detect.Read(o.urlFlag(), o.URL)
	if err != nil {
		return nil, err
	}
	for _, e := range readings[0].Endpoints { // an AMQP address has one reading
		if err := refuseAMQPOptions(e); err != nil {
			return nil, fmt.Errorf("%s: %w", o.urlFlag(), err)
		}
	}
	return readings, nil
}

// refuseAMQPOptions refuses every AMQP option in the query of a URL. The commands compare
// the pool with plain clients, whose connections would not have them.
func refuseAMQPOptions(e dial.Endpoint) error {
	const remove = "leave it out"
	o := e.AMQP
	for _, option := range []struct {
		given         bool
		name, instead string
	}{
		{o.HeartBeat != 0, "heartbeat", remove},
		{e.ConnectTimeout.Name == "connection_timeout", "connection_timeout", remove},
		{o.ChannelMax != 0, "channel_max", remove},
		{len(o.Mechanisms) > 0, "auth_mechanism", remove},
		{o.TLS.CACertFile != "", "cacertfile", "use --tls-ca"},
		{o.TLS.CertFile != "", "certfile", "use --tls-cert and --tls-key"},
		{o.TLS.ServerName != "", "server_name_indication", remove},
	} {
		if option.given {
			return fmt.Errorf("the library takes the option %s, but this command does not; %s", option.name, option.instead)
		}
	}
	return nil
}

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
		return nil, errors.New("--tls-ca, --tls-cert and --tls-key need a --url or --url-env with TLS: ssl://, stomp+ssl://, openwire+ssl://, amqps:// or amqp10s://")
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
