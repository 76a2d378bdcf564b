package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/internal/dial"
	"github.com/brokerpool/brokerpool/internal/settings"
	"github.com/brokerpool/brokerpool/pool"
)

// settingsFlags registers --config FILE and one flag for each setting. Once fs is
// parsed, the returned function merges the file, the environment and the flags;
// each overrides those before it.
func settingsFlags(fs *pflag.FlagSet) func() (pool.Config, error) {
	path := fs.String("config", "", "read the pool's settings from `FILE`; BROKERPOOL_* variables and flags override it")
	for _, s := range settings.All {
		fs.Var(&settingValue{kind: s.Kind}, s.Name, s.Usage)
	}
	return func() (pool.Config, error) {
		var file, flags []settings.Entry
		if fs.Changed("config") {
			var err error
			if file, err = readSettings(*path); err != nil {
				return pool.Config{}, err
			}
		}
		env, err := settings.FromEnv(environWithoutURL(fs))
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

// environWithoutURL leaves out the variable that --url-env names, which is no setting
// whatever it is called.
func environWithoutURL(fs *pflag.FlagSet) []string {
	name, _ := fs.GetString(urlEnvFlag) // empty if fs has no such flag
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, name+"=") })
}

// A settingValue holds a flag unparsed, because pflag would quote a value that Set refused.
type settingValue struct{ kind, text string }

func (v *settingValue) Set(s string) error { v.text = s; return nil }
func (v *settingValue) String() string     { return v.text }
func (v *settingValue) Type() string       { return v.kind }

func readSettings(path string) ([]settings.Entry, error) {
	raw, err := dial.ReadFile(path, settings.MaxFileMiB)
	if err != nil {
		return nil, fmt.Errorf("--config: %w", err)
	}
	return settings.FromFile(path, string(raw))
}
