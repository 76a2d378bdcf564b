// Package settingsflag gives a command the pool's settings as flags. It stands
// apart from package settings so that package pool links no flag library.
package settingsflag

import (
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/settings"
	"github.com/brokerpool/brokerpool/pool"
)

// Flags registers --config FILE and one flag for each setting. Once fs is
// parsed, the returned function merges the file, the environment and the flags;
// each overrides those before it.
func Flags(fs *pflag.FlagSet) func() (pool.Config, error) {
	path := fs.String("config", "", "read the pool's settings from `FILE`; BROKERPOOL_* variables and flags override it")
	for _, s := range settings.All {
		fs.Var(&text{kind: s.Kind}, s.Name, s.Usage)
	}
	return func() (pool.Config, error) {
		var file, flags []settings.Entry
		if fs.Changed("config") {
			var err error
			if file, err = read(*path); err != nil {
				return pool.Config{}, err
			}
		}
		env, err := settings.FromEnv(os.Environ())
		if err != nil {
			return pool.Config{}, err
		}
		for _, s := range settings.All {
			if f := fs.Lookup(s.Name); f.Changed {
				flags = append(flags, settings.Entry{Setting: s, Text: f.Value.String(), Origin: "--" + s.Name})
			}
		}
		cfg, err := settings.Merge(file, env, flags)
		return pool.Config(cfg), err
	}
}

// text holds a flag unparsed, because pflag would quote a value that Set refused.
type text struct{ kind, value string }

func (t *text) Set(s string) error { t.value = s; return nil }
func (t *text) String() string     { return t.value }
func (t *text) Type() string       { return t.kind }

func read(path string) ([]settings.Entry, error) {
	raw, err := dial.ReadFile(path, settings.MaxFileMiB)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	return settings.FromFile(path, string(raw))
}
