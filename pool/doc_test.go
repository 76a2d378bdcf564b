package pool_test

import (
	"os"
	"reflect"
	"regexp"
	"testing"

	"github.com/brokerpool/brokerpool/pool"
)

// go doc does not show the fields of an alias, so Message's comment lists them.
func TestMessagesCommentListsEveryField(t *testing.T) {
	source, err := os.ReadFile("message.go")
	if err != nil {
		t.Fatal(err)
	}
	for field := range reflect.TypeFor[pool.Message]().Fields() {
		if !regexp.MustCompile(`(?m)^//\t` + field.Name + ` `).Match(source) {
			t.Errorf("%s is missing", field.Name)
		}
	}
}
