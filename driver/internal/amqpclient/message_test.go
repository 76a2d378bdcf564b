package amqpclient

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

// These stand for a client's own types.
type (
	clientTable map[string]any
	decimal     struct{ scale, value int }
)

var testEncoder = Encoder{
	Scalar: func(v any) (any, error) {
		if v == "unfit" {
			return nil, driver.ErrUnsupported
		}
		return v, nil
	},
	Table: func(table map[string]any) any { return clientTable(table) },
}

func TestEncoderWritesEachValueInTheClientsTypes(t *testing.T) {
	type (
		word string
		blob []byte
	)
	at, long := time.Unix(5, 0), strings.Repeat("x", 500)
	for _, c := range []struct {
		value, want any
		contents    int // the least that it takes on the wire
	}{
		{nil, nil, 1},
		{7, int64(7), 8},
		{time.Second, int64(time.Second), 8},
		{at, at, 8},
		{word(long), long, 500},
		{blob(long), []byte(long), 500},
		{[]byte(nil), []byte{}, 1},
		{[]string(nil), []any{}, 1},
		{[]word{"a", word(long)}, []any{"a", long}, 501},
		{map[word]uint{word(long): 1}, clientTable{long: uint64(1)}, 508},
		{[]any{driver.Header{"a": []int{1}}, nil}, []any{clientTable{"a": []any{int64(1)}}, nil}, 10},
	} {
		fields, size, err := testEncoder.Header(driver.Header{long: c.value}, nil)
		if !reflect.DeepEqual(fields, map[string]any{long: c.want}) || size < len(long)+c.contents || err != nil {
			t.Errorf("%T: got %T(%.40v) of %d bytes, %v", c.value, fields[long], fields[long], size, err)
		}
	}
}

func TestEncoderNamesTheHeaderThatHoldsAnUnfitValue(t *testing.T) {
	for _, value := range []any{"unfit", []string{"unfit"}, map[string]any{"a": []any{"unfit"}}} {
		if _, _, err := testEncoder.Header(driver.Header{"culprit": value}, nil); !errors.Is(err, driver.ErrUnsupported) || !strings.Contains(err.Error(), `"culprit"`) {
			t.Errorf("%v: got %v", value, err)
		}
	}
}

func TestEncodedHeaderSharesNoMemory(t *testing.T) {
	raw := []byte{1}
	table := map[string]any{"raw": raw}
	list := []any{table}
	fields, _, err := testEncoder.Header(driver.Header{"list": list}, nil)
	raw[0], table["added"], list[0] = 2, true, nil
	if want := []any{clientTable{"raw": []byte{1}}}; !reflect.DeepEqual(fields["list"], want) || err != nil {
		t.Errorf("got %v, %v; want %v", fields["list"], err, want)
	}
}

func nest(depth int, v any) any {
	for range depth {
		v = []any{v}
	}
	return v
}

func TestReceivedValueIsValidAndIsSentOnAsItCame(t *testing.T) {
	at := time.Unix(5, 0)
	for name, c := range map[string]struct {
		wire, shown any
		exact       bool // the header's types cannot hold it
	}{
		"nil":            {nil, nil, false},
		"number":         {int16(7), int16(7), false},
		"time":           {at, at, false},
		"bytes":          {[]byte{0}, []byte{0}, false},
		"table":          {clientTable{"a": []any{clientTable{}}}, map[string]any{"a": []any{map[string]any{}}}, false},
		"deepest":        {nest(driver.MaxHeaderDepth, "x"), nest(driver.MaxHeaderDepth, "x"), false},
		"too deep":       {nest(driver.MaxHeaderDepth+1, "x"), nest(driver.MaxHeaderDepth, "[x]"), true},
		"decimal":        {decimal{2, 314}, "{2 314}", true},
		"decimal within": {clientTable{"a": []any{decimal{2, 314}}}, map[string]any{"a": []any{"{2 314}"}}, true},
		"array":          {[]int32{1}, []any{int32(1)}, true},
		"numbered keys":  {map[any]any{int64(1): "a"}, map[string]any{"1": "a"}, true},
	} {
		header, exact := ReceivedHeader(map[string]any{"v": c.wire})
		if !reflect.DeepEqual(header, driver.Header{"v": c.shown}) || (exact != nil) != c.exact {
			t.Errorf("%s: got %#v, and kept %#v", name, header, exact)
		}
		if err := (&driver.Message{Header: header}).Validate(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if fields, _, err := testEncoder.Header(header, exact); !reflect.DeepEqual(fields["v"], c.wire) || err != nil {
			t.Errorf("%s: sent on as %#v, %v", name, fields["v"], err)
		}
	}
}

func TestChangeToAReceivedValueIsSentOn(t *testing.T) {
	header, exact := ReceivedHeader(map[string]any{"replaced": decimal{}, "edited": []int32{1}, "deleted": decimal{}})
	header["replaced"], header["edited"].([]any)[0] = "new", "new"
	delete(header, "deleted")
	fields, _, err := testEncoder.Header(header, exact)
	if want := (map[string]any{"replaced": "new", "edited": []any{"new"}}); !reflect.DeepEqual(fields, want) || err != nil {
		t.Errorf("got %v, %v; want %v", fields, err, want)
	}
}

func TestReceivedHeaderLeavesOutWhatIsTheBrokers(t *testing.T) {
	header, exact := ReceivedHeader(map[string]any{"": 1, "CC": []string{"a"}, "BCC": []any{"b"}, "x-delivery-count": 1, "x-acquired-count": 1})
	if header != nil || exact != nil {
		t.Errorf("got %v and %v", header, exact)
	}
}
