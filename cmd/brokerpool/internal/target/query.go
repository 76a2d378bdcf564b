package target

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"

	"github.com/brokerpool/brokerpool/internal/dial"
)

// This file honours or refuses each option in the query of --url.

// refuseAMQPOptions refuses them all. The commands compare the pool with plain clients, whose
// connections would not have them.
func refuseAMQPOptions(o dial.AMQPOptions) error {
	const remove = "leave it out"
	for _, option := range []struct {
		given         bool
		name, instead string
	}{
		{o.HeartBeat != 0, "heartbeat", remove},
		{o.ConnectTimeout != nil, "connection_timeout", remove},
		{o.ChannelMax != 0, "channel_max", remove},
		{len(o.Mechanisms) > 0, "auth_mechanism", remove},
		{o.TLS.CACertFile != "", "cacertfile", "use --tls-ca"},
		{o.TLS.CertFile != "", "certfile", "use --tls-cert and --tls-key"},
		{o.TLS.ServerName != "", "server_name_indication", remove},
	} {
		if option.given {
			return fmt.Errorf("--url: the library takes the option %s, but this command does not; %s", option.name, option.instead)
		}
	}
	return nil
}

// inOrder returns the brokers in the order in which to try them.
func inOrder(address dial.Address) []dial.Endpoint {
	endpoints := slices.Clone(address.Endpoints)
	if address.Randomize {
		rand.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	}
	return endpoints
}

// reconnectQuery returns the address's reconnect delays as the query for one broker's URL.
func reconnectQuery(address dial.Address) string {
	query := url.Values{}
	if d := address.ReconnectDelay; d > 0 {
		query.Set("initialReconnectDelay", fmt.Sprintf("%dns", d))
	}
	if d := address.MaxReconnectDelay; d > 0 {
		query.Set("maxReconnectDelay", fmt.Sprintf("%dns", d))
	}
	if len(query) == 0 {
		return ""
	}
	return "?" + query.Encode()
}
