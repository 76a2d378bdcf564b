package settings

import (
	"slices"
	"strings"

	"github.com/brokerpool/brokerpool/internal/engine"
)

const (
	envPrefix = "BROKERPOOL_"
	// maxEnvName limits the bytes of a name with that prefix, which errors quote.
	maxEnvName = 256
)

// FromEnv returns the settings among environ, which has the form of
// os.Environ. An empty variable counts as unset. Other programs may use the
// prefix too, so an unknown name is an error only if it is close to a setting's.
func FromEnv(environ []string) ([]Entry, error) {
	var entries []Entry
	for _, variable := range slices.Sorted(slices.Values(environ)) {
		name, text, _ := strings.Cut(variable, "=")
		if !strings.EqualFold(name[:min(len(name), len(envPrefix))], envPrefix) || unquote(text) == "" {
			continue
		}
		if len(name) > maxEnvName {
			return nil, engine.Invalid("the name of the variable %.40q... is longer than %d bytes", name, maxEnvName)
		}
		if s := lookup(name); s != nil {
			entries = append(entries, Entry{s, text, name})
		} else if s, typo := nearest(name); typo {
			return nil, engine.Invalid("%s is not a setting; did you mean %s?", name, s.EnvName())
		}
	}
	return entries, nil
}
