// Package jmsname reads the names of destinations on ActiveMQ and Artemis, for all protocols.
package jmsname

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A Syntax is one broker's forms of names, with its stock settings.
type Syntax struct {
	broker string
	// anyWords is the wildcard for any number of words. An asterisk stands for one.
	anyWords string
	// lists says that commas separate several destinations.
	lists bool
	// qualifies says that "A::Q" is the queue Q on the address A.
	qualifies bool
}

// The brokers.
var (
	ActiveMQ = Syntax{broker: "ActiveMQ", anyWords: ">", lists: true}
	Artemis  = Syntax{broker: "Artemis", anyWords: "#", qualifies: true}
)

// maxName is the limit of driver.ParseDestination.
const maxName = 1024

var option = regexp.MustCompile(`\?([\w.-]+)=`)

// CheckOptions refuses a name that ends in options, such as "orders?exclusive=true". A Java
// client applies those itself, and the broker would not.
func (s Syntax) CheckOptions(d driver.Destination) error {
	if !strings.Contains(d.Name, "?") {
		return nil
	}
	if m := option.FindStringSubmatch(d.Name); m != nil {
		return fmt.Errorf("%w: %s would not apply the option %s in a destination's name; set it in the consumer's config or on the broker", driver.ErrInvalid, s.broker, m[1])
	}
	return nil
}

// Several reports whether d is a list or a pattern.
func (s Syntax) Several(d driver.Destination) bool {
	return s.lists && strings.Contains(d.Name, ",") || s.isPattern(d.Name)
}

func (s Syntax) isPattern(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "."), func(word string) bool { return word == "*" || word == s.anyWords })
}

// DeadLetterQueue is that of driver.DeadLetterer.
func (s Syntax) DeadLetterQueue(from, wanted driver.Destination) (driver.Destination, error) {
	if wanted != (driver.Destination{}) {
		switch {
		case s.isPattern(wanted.Name):
			return wanted, fault.NotAQueue(wanted)
		case s.mixes(from, wanted):
			return wanted, fault.SharesTraffic(from, wanted)
		}
		return wanted, s.CheckOptions(wanted)
	}
	named := from
	if s.qualifies {
		// "A::Q.DLQ" would be on the address A. And "Q.DLQ" is taken where such a queue exists.
		named.Name = strings.ReplaceAll(from.Name, "::", ".")
	}
	var queue driver.Destination
	for _, queue = range [...]driver.Destination{driver.DefaultDeadLetterQueue(named), base.PrefixedDeadLetterQueue(named)} {
		if queue = base.FitDeadLetterQueue(queue, maxName); !s.mixes(from, queue) {
			return queue, nil
		}
	}
	return queue, fault.SharesTraffic(from, queue)
}

// mixes reports whether a message for queue could reach a subscription to from, or the reverse.
func (s Syntax) mixes(from, queue driver.Destination) bool {
	if from.Kind == driver.Topic && (!s.qualifies || !strings.Contains(from.Name, "::")) {
		return false // a topic gets no message that is sent to a queue
	}
	for _, source := range s.parts(from.Name) {
		for _, dead := range s.parts(queue.Name) {
			if s.matches(strings.Split(source, "."), strings.Split(dead, ".")) {
				return true
			}
		}
	}
	return false
}

// parts returns the names of the queues and addresses in name.
func (s Syntax) parts(name string) []string {
	if !s.lists {
		return strings.Split(name, "::")
	}
	name, _, _ = strings.Cut(name, "?")
	var queues []string
	for member := range strings.SplitSeq(name, ",") {
		if d, err := driver.ParseDestination(strings.TrimSpace(member)); err == nil && d.Kind == driver.Queue {
			queues = append(queues, d.Name)
		}
	}
	return queues
}

// matches reports whether a name's words may fit a pattern's. Of what follows anyWords, ActiveMQ
// ignores all, and for Artemis only the last word is compared.
func (s Syntax) matches(pattern, words []string) bool {
	for i, want := range pattern {
		if want == s.anyWords {
			last := pattern[len(pattern)-1]
			return !s.qualifies || last == s.anyWords || last == "*" || last == words[len(words)-1]
		}
		if i == len(words) || want != "*" && want != words[i] {
			return false
		}
	}
	return len(pattern) == len(words)
}
