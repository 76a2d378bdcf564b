package settings

import (
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/internal/engine"
)

// A Setting is one field of the configuration, with the names that it goes by.
type Setting struct {
	// Name is its spelling as a flag and in the files that we write.
	Name string
	// Kind names the type of its value, and Usage explains it, for --help.
	Kind, Usage string

	aliases []string // what pooled-jms, Spring and ActiveMQ call it
	field   func(*engine.Config) value
}

// All lists the settings. Saved files hold these names and aliases, so none may
// be removed or change its meaning.
var All = []*Setting{
	{
		Name: "cache-level", Kind: "level", Usage: "what stays open between uses: none, connection, session or producer",
		aliases: []string{"cacheLevelName"},
		field:   func(c *engine.Config) value { return level{&c.CacheLevel} },
	},
	{
		Name: "max-connections", Kind: "int", Usage: "most connections that send",
		field: func(c *engine.Config) value { return count{&c.MaxConnections} },
	},
	{
		Name: "min-connections", Kind: "int", Usage: "connections that are kept ready",
		field: func(c *engine.Config) value { return count{&c.MinConnections} },
	},
	{
		Name: "max-sessions-per-connection", Kind: "int", Usage: "most sessions on one connection",
		aliases: []string{"maximumActive", "maximumActiveSessionPerConnection"},
		field:   func(c *engine.Config) value { return count{&c.MaxSessionsPerConnection} },
	},
	{
		Name: "max-producers-per-session", Kind: "int", Usage: "most producers that a session caches",
		field: func(c *engine.Config) value { return count{&c.MaxProducersPerSession} },
	},
	{
		Name: "acquire-timeout", Kind: "duration", Usage: "longest wait for a session or a connection, or off",
		aliases: []string{"blockIfSessionPoolIsFullTimeout", "blockIfFullTimeout"},
		field:   func(c *engine.Config) value { return timeout{&c.AcquireTimeout} },
	},
	{
		Name: "idle-timeout", Kind: "duration", Usage: "close a connection that is unused for this long, or off",
		aliases: []string{"connectionIdleTimeout"},
		field:   func(c *engine.Config) value { return timeout{&c.IdleTimeout} },
	},
	{
		Name: "max-lifetime", Kind: "duration", Usage: "replace a connection by this age, or off",
		aliases: []string{"expiryTimeout"},
		field:   func(c *engine.Config) value { return timeout{&c.MaxLifetime} },
	},
	{
		Name: "ping-after-idle", Kind: "duration", Usage: "check a connection that was idle for this long, or off",
		field: func(c *engine.Config) value { return timeout{&c.PingAfterIdle} },
	},
	{
		Name: "ping-timeout", Kind: "duration", Usage: "longest wait for that check, or off",
		field: func(c *engine.Config) value { return timeout{&c.PingTimeout} },
	},
	{
		Name: "reconnect-delay", Kind: "duration", Usage: "first wait between attempts to reach a broker that is down",
		aliases: []string{"initialReconnectDelay"},
		field:   func(c *engine.Config) value { return delay{timeout{&c.ReconnectDelay}} },
	},
	{
		Name: "max-reconnect-delay", Kind: "duration", Usage: "longest wait between those attempts",
		field: func(c *engine.Config) value { return delay{timeout{&c.MaxReconnectDelay}} },
	},
	{
		Name: "leak-threshold", Kind: "duration", Usage: "warn of a session that is on loan for longer, or off",
		field: func(c *engine.Config) value { return optIn{timeout{&c.LeakThreshold}} },
	},
}

// EnvName returns the name of the setting's environment variable.
func (s *Setting) EnvName() string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(s.Name, "-", "_"))
}

// Text returns the setting's value in c as a file holds it, or "" if it is not
// set.
func (s *Setting) Text(c engine.Config) string { return s.field(&c).text() }

// Format returns a settings file with the fields of c that are set.
func Format(c engine.Config) string {
	file := fmt.Sprintf("version=%d\n", version)
	for _, s := range All {
		if text := s.Text(c); text != "" {
			file += s.Name + "=" + text + "\n"
		}
	}
	return file
}
