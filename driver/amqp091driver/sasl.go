package amqp091driver

import (
	"cmp"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// mechanisms returns those that e allows, in order of preference.
func mechanisms(e dial.Endpoint) []dial.Mechanism {
	if len(e.AMQP.Mechanisms) == 0 {
		return []dial.Mechanism{dial.SASLPlain}
	}
	return e.AMQP.Mechanisms
}

// authentications returns e's mechanisms for a client with these properties. The
// client uses the first that the broker offers.
func authentications(e dial.Endpoint, properties amqp.Table) (all []amqp.Authentication) {
	login := cmp.Or(e.Credentials, driver.Credentials{Username: "guest", Password: "guest"})
	for _, m := range mechanisms(e) {
		var auth amqp.Authentication
		switch m {
		case dial.SASLExternal:
			auth = &amqp.ExternalAuth{}
		case dial.SASLAMQPlain:
			auth = &amqp.AMQPlainAuth{Username: login.Username, Password: login.Password}
		default:
			auth = &amqp.PlainAuth{Username: login.Username, Password: login.Password}
		}
		all = append(all, &failureCloseAuth{auth, properties})
	}
	return all
}

// failureCloseAuth wraps a mechanism, and asks RabbitMQ to say so when it refuses
// the login. Otherwise it just hangs up, which looks the same as a crash. The client
// overwrites the capabilities in its properties just before it calls Response,
// so that is the only moment to add one.
type failureCloseAuth struct {
	amqp.Authentication
	properties amqp.Table
}

func (a *failureCloseAuth) Response() string {
	if capabilities, ok := a.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}
