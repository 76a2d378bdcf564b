package consumer

import (
	"errors"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/pool"
)

func TestSelectorAndNamesPassAtTheirLimitsAndNotBeyond(t *testing.T) {
	for stated, c := range map[string]struct {
		limit  int
		config func(string) Config
	}{
		"Selector is longer than 256 KiB":       {256 << 10, func(s string) Config { return Config{Destination: "q", Selector: s} }},
		"DurableName is longer than 1024 bytes": {1024, func(s string) Config { return Config{Destination: "/topic/t", DurableName: s} }},
		"ClientID is longer than 1024 bytes":    {1024, func(s string) Config { return Config{Destination: "q", ClientID: s} }},
	} {
		text := strings.Repeat("x", c.limit)
		if _, err := c.config(text).settings(); err != nil {
			t.Errorf("%s, at the limit: %v", stated, err)
		}
		if _, err := c.config(text + "x").settings(); !errors.Is(err, pool.ErrInvalid) || !strings.Contains(err.Error(), stated) {
			t.Errorf("%s, beyond the limit: %v", stated, err)
		}
	}
}
