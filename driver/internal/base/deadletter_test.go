package base

import (
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

func queue(name string) driver.Destination { return driver.Destination{Kind: driver.Queue, Name: name} }

func TestNamesAreMadeOfThePlainPartOfTheSource(t *testing.T) {
	for source, stem := range map[string]string{
		"orders":                         "orders",
		"/queue/eu/orders":               "eu/orders",
		"/topic/prices.*":                "prices._",
		"/topic/a.>.#":                   "a._._",
		"a,b":                            "a_b",
		"orders?consumer.exclusive=true": "orders",
		"/amq/queue/q":                   "q",
		"/exchange/shop/eu.#":            "eu._",
		"/exchange/shop/":                "shop/",
	} {
		from, err := driver.ParseDestination(source)
		if err != nil {
			t.Fatal(err)
		}
		if got, prefixed := driver.DefaultDeadLetterQueue(from), PrefixedDeadLetterQueue(from); got != queue(stem+".DLQ") || prefixed != queue("DLQ."+stem) {
			t.Errorf("%s: got %v and %v, want the stem %q", source, got, prefixed, stem)
		}
	}
}

func TestFitShortensOnlyWhatIsTooLong(t *testing.T) {
	const limit = 40
	if exact := queue(strings.Repeat("a", limit)); FitDeadLetterQueue(exact, limit) != exact {
		t.Errorf("a name that fits became %v", FitDeadLetterQueue(exact, limit))
	}
	seen := map[string]bool{}
	for _, name := range []string{strings.Repeat("a", limit) + "1", strings.Repeat("a", limit) + "2", strings.Repeat("é", limit), strings.Repeat("日", limit)} {
		got := FitDeadLetterQueue(queue(name), limit).Name
		if len(got) > limit || !utf8.ValidString(got) || !strings.HasPrefix(got, name[:12]) || !strings.HasSuffix(got, ".DLQ") || seen[got] {
			t.Errorf("%s became %q", name, got)
		}
		seen[got] = true
	}
}

func TestAShortenedNameNeverChanges(t *testing.T) {
	if got, want := FitDeadLetterQueue(queue(strings.Repeat("a", 41)), 40), queue("aaaaaaaaaaaaaaaaaaa.c0f8bd4dbc2b0c03.DLQ"); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRefusalsAreInvalidAndNameTheSetting(t *testing.T) {
	for _, err := range []error{fault.NotAQueue(queue("dead")), fault.SharesTraffic(queue("live"), queue("dead"))} {
		if text := err.Error(); !errors.Is(err, driver.ErrInvalid) || !strings.Contains(text, "DeadLetterDestination") || !strings.Contains(text, "/queue/dead") {
			t.Error(err)
		}
	}
}
