package dial

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// An option is one name=value of a query, as it is written.
type option struct{ name, value string }

func splitOptions(query string) (options []option) {
	for s := range strings.SplitSeq(query, "&") {
		if s != "" {
			name, value, _ := strings.Cut(s, "=")
			options = append(options, option{name, value})
		}
	}
	return options
}

// setOptions reads the query at the end of the whole address. It returns the
// options that are for each broker, and not for the list.
func (a *Address) setOptions(query string, p Protocol) (shared AMQPOptions, err error) {
	var others []option
	for _, o := range splitOptions(query) {
		switch strings.ToLower(o.name) {
		case "randomize":
			if a.Randomize, err = strconv.ParseBool(o.value); err != nil {
				err = errors.New("option randomize is neither true nor false")
			}
		case "initialreconnectdelay":
			a.ReconnectDelay, err = parseDelay(o.name, o.value)
		case "maxreconnectdelay":
			a.MaxReconnectDelay, err = parseDelay(o.name, o.value)
		default:
			others = append(others, o)
		}
		if err != nil {
			break
		}
	}
	// An error among the others comes first, as it does in the query.
	if err = cmp.Or(shared.set(others, p), err); err != nil {
		return AMQPOptions{}, err
	}
	if a.MaxReconnectDelay > 0 && a.ReconnectDelay > a.MaxReconnectDelay {
		return AMQPOptions{}, errors.New("option initialReconnectDelay is above maxReconnectDelay")
	}
	return shared, nil
}

// parseDelay reads milliseconds, as ActiveMQ does, or a duration with its unit.
func parseDelay(name, value string) (time.Duration, error) {
	if _, err := strconv.Atoi(value); err == nil {
		value += "ms"
	}
	d, err := time.ParseDuration(value)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("option %s is neither a number of milliseconds nor a duration such as 2s", name)
	}
	return d, nil
}

func unsupportedOption(name string, p Protocol) error {
	supported := "the end of an address takes randomize, initialReconnectDelay and maxReconnectDelay"
	if p != STOMP {
		supported += ", and an AMQP URL takes heartbeat, connection_timeout, channel_max, auth_mechanism, cacertfile, certfile, keyfile and server_name_indication"
	}
	if !isWord(name, "-._") {
		return errors.New("an option with a malformed name is not supported; " + supported)
	}
	return fmt.Errorf("option %.80q is not supported; %s", name, supported)
}
