package fault

import "testing"

func TestShortenKeepsBothEndsAndWholeCharacters(t *testing.T) {
	for s, want := range map[string]string{"abcdef": "abcdef", "abcdefg": "abc [...] efg", "éééé": "é [...] é"} {
		if got := Shorten(s, 6); got != want {
			t.Errorf("%q became %q, want %q", s, got, want)
		}
	}
}
