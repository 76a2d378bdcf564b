package tune

import (
	"fmt"
	"go/format"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
)

// literal returns a config struct as Go source. It goes by the type, so that a new field
// cannot be forgotten.
func literal(cfg any) string {
	var b strings.Builder
	for field, v := range reflect.ValueOf(cfg).Fields() {
		if v.IsZero() {
			continue
		}
		switch v := v.Interface().(type) {
		case cachelevel.Level:
			fmt.Fprintf(&b, "\n%s: cachelevel.%s%s,", field.Name, strings.ToUpper(string(v[:1])), string(v[1:]))
		case string:
			fmt.Fprintf(&b, "\n%s: %q,", field.Name, v)
		case int:
			fmt.Fprintf(&b, "\n%s: %d,", field.Name, v)
		case time.Duration:
			fmt.Fprintf(&b, "\n%s: %s,", field.Name, durationSource(v))
		}
	}
	if b.Len() == 0 {
		return fmt.Sprintf("%T{}", cfg)
	}
	source := fmt.Sprintf("%T{%s\n}", cfg, &b)
	if aligned, err := format.Source([]byte(source)); err == nil {
		return string(aligned)
	}
	return source
}

func durationSource(d time.Duration) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{
		{time.Hour, "Hour"}, {time.Minute, "Minute"}, {time.Second, "Second"},
		{time.Millisecond, "Millisecond"}, {time.Microsecond, "Microsecond"},
	} {
		if d%unit.size == 0 {
			return fmt.Sprintf("%d * time.%s", d/unit.size, unit.name)
		}
	}
	return strconv.FormatInt(int64(d), 10)
}
