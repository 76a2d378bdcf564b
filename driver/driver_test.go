package driver_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleParseDestination() {
	for _, s := range []string{"orders", "queue://orders", "topic/prices", "/exchange/shop/eu"} {
		fmt.Println(driver.ParseDestination(s))
	}
	// Output:
	// /queue/orders <nil>
	// /queue/orders <nil>
	// /topic/prices <nil>
	// /exchange/shop/eu <nil>
}

func ExampleHeader_Get() {
	h := driver.Header{"region": "eu", "weight": 2.5, "express": true}
	fmt.Printf("%q %q %q %q\n", h.Get("region"), h.Get("weight"), h.Get("express"), h.Get("missing"))
	// Output: "eu" "2.5" "true" ""
}

func TestEverySpellingOfADestinationParsesAlike(t *testing.T) {
	for want, spellings := range map[driver.Destination][]string{
		{Kind: driver.Queue, Name: "a.b/c"}:         {"/queue/a.b/c", "queue://a.b/c", "queue/a.b/c", "a.b/c", "QUEUE://a.b/c"},
		{Kind: driver.Topic, Name: "é x"}:           {"/topic/é x", "topic://é x", "topic/é x"},
		{Kind: driver.Queue, Name: "queue"}:         {"queue", "/queue/queue"},
		{Kind: driver.Native, Name: "/amq/queue/x"}: {"/amq/queue/x"},
	} {
		for _, s := range spellings {
			if got, err := driver.ParseDestination(s); got != want || err != nil {
				t.Errorf("%q: got %#v, %v", s, got, err)
			}
		}
	}
}

func TestABadDestinationIsNamed(t *testing.T) {
	for s, want := range map[string]string{
		"": "no name", "/": "no name", "/queue": "no name", "/queue/": "no name", "topic://": "no name",
		" a": "space", "/queue/a ": "space", "a\nb": `"a\nb"`, "a\x00": "control", "\xff": "UTF-8",
		"stomp://u:s3cret@h": `"stomp://"`, " stomp://u:s3cret@h\n": `stomp://"`, strings.Repeat("a", 2000): "longer",
	} {
		_, err := driver.ParseDestination(s)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%.30q: got %v; want it to say %s", s, err, want)
		}
	}
}

func FuzzParseDestination(f *testing.F) {
	for _, s := range []string{"a", "/queue/a", "topic://a", "queue//queue/", "/exchange/e/k", "x://y", "/Queue/ a"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		d, err := driver.ParseDestination(s)
		if err != nil {
			if !errors.Is(err, driver.ErrInvalid) {
				t.Fatalf("%v is not ErrInvalid", err)
			}
			return
		}
		if d.Name == "" || !strings.HasSuffix(s, d.Name) || strings.ContainsAny(d.Name, "\x00\r\n") {
			t.Fatalf("%q gave %#v", s, d)
		}
		if again, err := driver.ParseDestination(d.String()); again != d || err != nil {
			t.Fatalf("%q gave %#v, which reads back as %#v, %v", s, d, again, err)
		}
	})
}

func TestValidateNamesWhatIsWrong(t *testing.T) {
	for want, m := range map[string]driver.Message{
		"Guarantee(3)": {Guarantee: 3},
		"Priority 256": {Priority: new(256)},
		"Priority -1":  {Priority: new(-1)},
		"TTL":          {TTL: -1},
		"Delay":        {Delay: -1},
		"ReplyTo":      {ReplyTo: "/queue/"},
		"empty name":   {Header: driver.Header{"": 1}},
		`"struct"`:     {Header: driver.Header{"struct": struct{}{}}},
		`"pointers"`:   {Header: driver.Header{"pointers": []any{new(1)}}},
		`"numbered"`:   {Header: driver.Header{"numbered": map[int]string{}}},
	} {
		if err := m.Validate(); !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want it to say %s", err, want)
		}
	}
	good := driver.Message{Priority: new(0), Header: driver.Header{"a": uint8(1), "b": float32(1), "c": time.Second}}
	if err := good.Validate(); err != nil {
		t.Error(err)
	}
}

func TestListsAndTablesInAHeaderAreLimited(t *testing.T) {
	const depth, values = driver.MaxHeaderDepth, driver.MaxHeaderValues
	nest := func(n int, v any) any {
		for i := range n {
			if i%2 == 0 {
				v = []any{v}
			} else {
				v = map[string]any{"k": v}
			}
		}
		return v
	}
	cyclicList, cyclicTable := make([]any, 1), driver.Header{}
	cyclicList[0], cyclicTable["a"], cyclicTable["b"] = cyclicList, cyclicTable, cyclicTable
	var shared any // few values in memory, and 8^16 when written out
	for range depth {
		shared = slices.Repeat([]any{shared}, 8)
	}
	for name, c := range map[string]struct {
		header  driver.Header
		refusal string
	}{
		"each type":           {driver.Header{"nil": nil, "time": time.Now(), "list": []string{"a"}, "table": map[string]int{"": 1}}, ""},
		"deepest":             {driver.Header{"a": nest(depth, 1), "b": nest(depth, []byte{1})}, ""},
		"too deep":            {driver.Header{"a": nest(depth+1, 1)}, "nested"},
		"most values":         {driver.Header{"a": make([]int, values), "b": "scalars do not count"}, ""},
		"bytes are no list":   {driver.Header{"a": make([]byte, values+1), "b": json.RawMessage("{}")}, ""},
		"too many":            {driver.Header{"a": make([]int, values+1)}, "values"},
		"too many together":   {driver.Header{"a": make([]int, values), "b": map[string]int{"k": 1}}, "values"},
		"too many within":     {driver.Header{"a": []any{make([]int, values)}}, "values"},
		"cyclic list":         {driver.Header{"a": cyclicList}, "nested"},
		"cyclic table":        {cyclicTable, "nested"},
		"one list many times": {driver.Header{"a": shared}, "values"},
	} {
		err := (&driver.Message{Header: c.header}).Validate()
		if c.refusal == "" && err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if c.refusal != "" && (!errors.Is(err, driver.ErrInvalid) || !errors.Is(err, driver.ErrTooLarge) || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%s: got %v; want ErrInvalid and ErrTooLarge, saying %s", name, err, c.refusal)
		}
	}
}

func TestCredentialsNeverShowThePassword(t *testing.T) {
	c := driver.Credentials{Username: "app", Password: "s3cret"}
	encoded, _ := json.Marshal(c)
	if shown := fmt.Sprintf("%v %+v %#v %s %q %v %s", c, c, c, c, &c, []driver.Credentials{c}, encoded); strings.Contains(shown, "s3cret") {
		t.Error(shown)
	}
}
