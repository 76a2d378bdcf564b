package scalar_test

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/scalar"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestScalarsOfAnyNamedTypeBecomeText(t *testing.T) {
	type region string
	for v, want := range map[any]string{
		"a": "a", region("eu"): "eu", true: "true", -7: "-7", uint8(200): "200",
		time.Second: "1000000000", float32(0.1): "0.1", 1e6: "1000000",
	} {
		if got, ok := scalar.Append([]byte(">"), v); !ok || !scalar.Is(v) || string(got) != ">"+want {
			t.Errorf("%T %v: got %q, %v", v, v, got, ok)
		}
	}
}

func TestOtherValuesAreRefused(t *testing.T) {
	for _, v := range []any{nil, []byte("a"), new(1), 1i, time.Time{}} {
		if got, ok := scalar.Append(nil, v); ok || scalar.Is(v) || len(got) > 0 {
			t.Errorf("%T: got %q, %v", v, got, ok)
		}
	}
}
