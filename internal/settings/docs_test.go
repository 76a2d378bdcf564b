package settings_test

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/driver/amqp091driver"
	"github.com/brokerpool/brokerpool/driver/amqp10driver"
	"github.com/brokerpool/brokerpool/driver/openwiredriver"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/pool"
	"github.com/brokerpool/brokerpool/pool/amqp091pool"
	"github.com/brokerpool/brokerpool/pool/otelpool"
	"github.com/brokerpool/brokerpool/pool/stomppool"
	"github.com/brokerpool/brokerpool/producer"
)

func TestDocsListTheDefaultOfEveryField(t *testing.T) {
	page, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "## Defaults")
	table, _, _ = strings.Cut(table, "\n## ")
	// A row gives one or more fields of one or more structs. If it names no struct, it has those of the row above.
	row, name := regexp.MustCompile(`(?m)^\|([^|]*)\|([^|]*)\|`), regexp.MustCompile("`([\\w.]+)`")
	listed := map[string][]string{}
	var structs [][]string
	for _, cells := range row.FindAllStringSubmatch(table, -1) {
		if named := name.FindAllStringSubmatch(cells[1], -1); named != nil {
			structs = named
		}
		for _, owner := range structs {
			for _, field := range name.FindAllStringSubmatch(cells[2], -1) {
				listed[owner[1]] = append(listed[owner[1]], field[1])
			}
		}
	}
	for _, config := range []any{
		pool.Config{}, pool.ConsumerConfig{}, producer.Config{}, consumer.Config{}, consumer.BatchConfig{}, otelpool.Config{},
		amqp091pool.Config{}, stomppool.Config{},
		openwiredriver.Config{}, stompdriver.Config{}, amqp091driver.Config{}, amqp10driver.Config{},
	} {
		typ := reflect.TypeOf(config)
		var want []string
		for field := range typ.Fields() {
			if field.IsExported() {
				want = append(want, field.Name)
			}
		}
		slices.Sort(want)
		if got := slices.Sorted(slices.Values(listed[typ.String()])); !slices.Equal(got, want) {
			t.Errorf("docs/settings.md lists %v for %v; want %v", got, typ, want)
		}
	}
}
