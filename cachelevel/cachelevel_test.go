package cachelevel_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/cachelevel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleParse() {
	for _, s := range []string{"Producer", "CACHE_SESSION", "3"} {
		fmt.Println(cachelevel.Parse(s))
	}
	// Output:
	// producer <nil>
	// session <nil>
	// consumer <nil>
}

func TestParseReadsLevelsAsPeopleWriteThem(t *testing.T) {
	for want, spellings := range map[cachelevel.Level][]string{
		cachelevel.None:       {"0", "none", "CACHE_NONE"},
		cachelevel.Connection: {"1", " Connection ", "CacheConnection"},
		cachelevel.Session:    {"2", "cache-session"},
		cachelevel.Producer:   {"Producer", "CACHE_PRODUCER"},
		cachelevel.Consumer:   {"3", "consumer", "CACHE_CONSUMER"},
		cachelevel.Auto:       {"4", "auto", "CACHE_AUTO"},
	} {
		for _, s := range spellings {
			var got cachelevel.Level
			if err := got.UnmarshalText([]byte(s)); err != nil || got != want {
				t.Errorf("%q: got %v, %v; want %v", s, got, err, want)
			}
		}
	}
}

func TestParseNamesWhatItRefuses(t *testing.T) {
	for _, s := range []string{"", "5", "-1", "cache", "cache_3", "sessions"} {
		if _, err := cachelevel.Parse(s); err == nil || !strings.Contains(err.Error(), strconv.Quote(s)) {
			t.Errorf("%q: got %v", s, err)
		}
	}
}

func TestEachLevelKeepsThoseBeforeIt(t *testing.T) {
	levels := []cachelevel.Level{cachelevel.None, cachelevel.Connection, cachelevel.Session, cachelevel.Producer, cachelevel.Consumer}
	for i, a := range levels {
		for j, b := range levels {
			if got := a.Keeps(b); got != (i >= j) {
				t.Errorf("%v.Keeps(%v) = %v", a, b, got)
			}
		}
	}
}
