package amqp091driver

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/driver/internal/amqpclient"
	"github.com/brokerpool/brokerpool/internal/dial"
)

func mechanisms(e dial.Endpoint) []dial.Mechanism { return amqpclient.Mechanisms(e, dial.SASLPlain) }

// authentications returns e's mechanisms for a client with these properties. The
// client uses the first that the broker offers.
func authentications(e dial.Endpoint, properties amqp.Table) (all []amqp.Authentication) {
	login := amqpclient.Login(e)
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
// the login. Otherwise it just closes the socket, which looks the same as a crash. The client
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
