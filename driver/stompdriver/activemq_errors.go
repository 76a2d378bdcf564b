package stompdriver

import (
	"regexp"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
)

// ActiveMQ goes on after an ERROR, and names a receipt in it whenever the refused frame asked for
// one. All else has to be read from its text, since STOMP has no error codes.
var (
	// Version 6 fails with a NullPointerException as it refuses a SEND above maxUncommittedCount.
	activeMQTransaction = regexp.MustCompile(`(?i)\btransaction\b|getRegionDestination\(\)`)
	// activeMQStoreFailure matches the start of a stack trace. The write may have reached the disk or the database.
	activeMQStoreFailure = regexp.MustCompile(`^(?:java\.io\.|java\.sql\.|java\.util\.concurrent\.|.*STORE COMMIT FAILED)`)
	activeMQFull         = regexp.MustCompile(`(?:Limit reached|is Full).* (?:queue|topic)://`)
)

// activeMQAboutTransaction reports whether an ERROR is about a frame within a transaction.
func activeMQAboutTransaction(text string) bool {
	return !strings.Contains(text, "://") && activeMQTransaction.MatchString(text)
}

// activeMQMayHaveStored reports whether a queue may have a message although this ERROR answered its
// SEND or its COMMIT. to is the destination of such a SEND, or nil.
func activeMQMayHaveStored(text string, body []byte, to *driver.Destination) bool {
	if activeMQStoreFailure.Match(body) {
		return true
	}
	// A composite destination or a virtual topic fills its queues one by one, and stops at a full one.
	return to != nil && activeMQFull.MatchString(text) && to.Kind != driver.Native && (strings.Contains(to.Name, ",") || !activeMQMentions(text, *to))
}

// activeMQMentions reports whether an ERROR's text has the name of a destination.
func activeMQMentions(text string, to driver.Destination) bool {
	if to.Kind == driver.Native { // a temporary one, which the broker knows by another name
		return strings.Contains(text, "temp-queue://") || strings.Contains(text, "temp-topic://")
	}
	names, _, _ := strings.Cut(to.Name, "?")
	for name := range strings.SplitSeq(names, ",") {
		if name = strings.TrimSpace(name); !strings.Contains(name, "://") {
			name = map[driver.Kind]string{driver.Queue: "queue://", driver.Topic: "topic://"}[to.Kind] + name
		}
		if hasWord(text, name) {
			return true
		}
	}
	return false
}

// hasWord reports whether text has word between spaces, commas or brackets, or at the end of a sentence.
func hasWord(text, word string) bool {
	const separators = " ,()[]"
	for from := 0; ; {
		i := strings.Index(text[from:], word)
		if i < 0 {
			return false
		}
		start := from + i
		after := strings.TrimPrefix(text[start+len(word):], ".")
		if (start == 0 || strings.Contains(separators, text[start-1:start])) && (after == "" || strings.Contains(separators, after[:1])) {
			return true
		}
		from = start + 1
	}
}
