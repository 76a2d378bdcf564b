package settings

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// maxValue limits the bytes of a value, without the spaces and quotes around it.
const maxValue = 256

// An Entry gives a setting a value.
type Entry struct {
	Setting *Setting
	Text    string
	// Origin says where the entry stands, for errors: a line, a variable or a
	// flag.
	Origin string
}

// Merge builds and validates a configuration. A later source overrides an
// earlier one, but no source may give one setting two values.
func Merge(sources ...[]Entry) (engine.Config, error) {
	var cfg engine.Config
	inForce := map[*Setting]Entry{}
	for _, source := range sources {
		seen := map[*Setting]Entry{}
		for _, e := range source {
			s := e.Setting
			text := unquote(e.Text)
			switch {
			case text == "":
				return engine.Config{}, engine.Invalid(`%s: %s has no value; give one, or write "default"`, e.Origin, s.Name)
			case len(text) > maxValue:
				return engine.Config{}, engine.Invalid("%s: %s has a value of more than %d bytes", e.Origin, s.Name, maxValue)
			}
			before := s.Text(cfg)
			if err := s.field(&cfg).set(strings.ToLower(text)); err != nil {
				return engine.Config{}, engine.Invalid("%s: %s %v", e.Origin, s.Name, err)
			}
			if first, ok := seen[s]; ok && s.Text(cfg) != before {
				return engine.Config{}, engine.Invalid("%s: %s conflicts with %s, which gives the same setting another value; keep one", e.Origin, s.Name, first.Origin)
			}
			seen[s] = e
		}
		maps.Copy(inForce, seen)
	}
	if err := cfg.Validate(); err != nil {
		return engine.Config{}, locate(err, inForce)
	}
	return cfg, nil
}

var goName = regexp.MustCompile(`\b[A-Z][A-Za-z]+\b`)

// locate rewords an error of Validate, which names fields, with the names and
// the origins of their settings.
func locate(err error, inForce map[*Setting]Entry) error {
	var origins []string
	msg := strings.TrimPrefix(err.Error(), driver.ErrInvalid.Error()+": ")
	msg = goName.ReplaceAllStringFunc(msg, func(field string) string {
		s := lookup(field)
		if s == nil {
			return field
		}
		if e, ok := inForce[s]; ok && !slices.Contains(origins, e.Origin) {
			origins = append(origins, e.Origin)
		}
		return s.Name
	})
	return engine.Invalid("%s: %s", strings.Join(origins, " and "), msg)
}
