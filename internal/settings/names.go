package settings

import (
	"math"
	"regexp"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// namespaces may stand before a name, or head a section of a file. They are
// written as fold returns them.
var namespaces = []string{
	"springactivemqpool", "springartemispool", "quarkuspooledjms", "brokerpool", "pool",
}

// fold drops what the spellings of one name differ in: case and separators.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '.' || unicode.IsSpace(r) || unicode.Is(unicode.Dash, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// bare folds key and drops its namespaces.
func bare(key string) string {
	key = fold(key)
	for _, ns := range namespaces {
		key = strings.TrimPrefix(key, ns)
	}
	return key
}

func (s *Setting) names() []string { return append([]string{s.Name}, s.aliases...) }

// byName has each setting under its folded names.
var byName = func() map[string]*Setting {
	settings := make(map[string]*Setting)
	for _, s := range All {
		for _, name := range s.names() {
			settings[fold(name)] = s
		}
	}
	return settings
}()

// lookup returns the setting that key names, or nil.
func lookup(key string) *Setting { return byName[bare(key)] }

// nearest returns the setting whose name is most like key, and whether it is so
// like it that key must be a typo of it.
func nearest(key string) (best *Setting, typo bool) {
	const (
		longest = 64 // bounds the work; every name is shorter
		stem    = 7  // MAX_CONNS and MAX_SESSIONS begin as their settings do
	)
	key = bare(key)
	key = key[:min(len(key), longest)]
	least := math.Inf(1)
	for _, s := range All {
		for _, name := range s.names() {
			folded := fold(name)
			distance := float64(levenshtein.ComputeDistance(key, folded)) / float64(max(len(key), len(folded)))
			if name == s.Name && strings.HasPrefix(key, folded[:stem]) {
				distance /= 3
			}
			if distance < least {
				best, least = s, distance
			}
		}
	}
	return best, least <= 0.25
}

var (
	// plainName matches the keys that an error may quote. Anything else could
	// hold part of an address or a password.
	plainName = regexp.MustCompile(`^[A-Za-z_.-]{1,64}$`)
	// connectorKey matches the folded keys that belong to a driver.
	connectorKey = regexp.MustCompile(`(url|uri|address|host|port|user|username|login|password|passcode)$`)
)

// unknownKey explains a key that names no setting.
func unknownKey(key, val string) string {
	s, typo := nearest(key)
	msg := "unknown setting"
	// With no value after it, the "key" may be a password that ends in '='.
	if plainName.MatchString(key) && (typo || strings.Trim(val, "=") != "") {
		msg += ` "` + key + `"`
	}
	if typo {
		return msg + "; did you mean " + s.Name + "?"
	}
	if connectorKey.MatchString(fold(key)) {
		msg += " (the address and the login go to the driver, not to the pool)"
	}
	return msg + "; the nearest is " + s.Name
}
