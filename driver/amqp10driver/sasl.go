package amqp10driver

import (
	"cmp"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// mechanisms returns those that e allows, in order of preference.
func mechanisms(e dial.Endpoint) []dial.Mechanism {
	switch {
	case len(e.AMQP.Mechanisms) > 0:
		return e.AMQP.Mechanisms
	case e.Credentials == driver.Credentials{}:
		return []dial.Mechanism{dial.SASLAnonymous}
	}
	return []dial.Mechanism{dial.SASLPlain}
}

func saslType(m dial.Mechanism, login driver.Credentials) amqp.SASLType {
	switch m {
	case dial.SASLExternal:
		return amqp.SASLTypeExternal("")
	case dial.SASLAnonymous:
		return amqp.SASLTypeAnonymous()
	}
	login = cmp.Or(login, driver.Credentials{Username: "guest", Password: "guest"})
	return amqp.SASLTypePlain(login.Username, login.Password)
}

// notOffered reports whether the broker lacks the mechanism that was asked for.
// The client has no error value for that.
func notOffered(err error) bool {
	return err != nil && strings.Contains(err.Error(), "no supported auth mechanism")
}
