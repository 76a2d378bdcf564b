package address

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// setOptions stops at the first option that it does not know, since what
// follows may be the rest of a password given as that option's value.
func (l *List) setOptions(options string) error {
	for option := range strings.SplitSeq(options, "&") {
		if option == "" {
			continue
		}
		name, value, _ := strings.Cut(option, "=")
		var err error
		switch strings.ToLower(name) {
		case "randomize":
			if l.Randomize, err = strconv.ParseBool(value); err != nil {
				err = errors.New("option randomize is neither true nor false")
			}
		case "initialreconnectdelay":
			l.ReconnectDelay, err = parseDelay(name, value)
		case "maxreconnectdelay":
			l.MaxReconnectDelay, err = parseDelay(name, value)
		default:
			err = unsupportedOption(name)
		}
		if err != nil {
			return err
		}
	}
	if l.MaxReconnectDelay > 0 && l.ReconnectDelay > l.MaxReconnectDelay {
		return errors.New("option initialReconnectDelay is above maxReconnectDelay")
	}
	return nil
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

func unsupportedOption(name string) error {
	const supported = "only randomize, initialReconnectDelay and maxReconnectDelay are, at the end of the whole address"
	if !isWord(name, "-._") {
		return errors.New("an option with a malformed name is not supported; " + supported)
	}
	return fmt.Errorf("option %.80q is not supported; %s", name, supported)
}
