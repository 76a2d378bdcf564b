package property

import (
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

func TestOnlyAMessageWithAPropertyIsMarkedAsReceived(t *testing.T) {
	for _, m := range []driver.Message{{MessageID: "x"}, {Type: "x"}, {Timestamp: time.Unix(0, 0)}, {AppID: "x"}, {ContentEncoding: "x"}, {GroupID: "x"}} {
		if MarkReceived(&m); !m.HasProperties() || m.Original == nil {
			t.Errorf("%+v was not marked", m)
		}
	}
	plain := driver.Message{ContentType: "x", CorrelationID: "x", Header: driver.Header{"type": "x"}}
	if MarkReceived(&plain); plain.HasProperties() || plain.Original != nil {
		t.Errorf("%+v was marked", plain)
	}
	own := new(driver.Original)
	m := driver.Message{Type: "x", Original: own}
	if MarkReceived(&m); m.Original != own {
		t.Error("a message's own Original was replaced")
	}
}

func TestNativeIsOnlyThatOfTheSameDriver(t *testing.T) {
	kept := new(7)
	m := &driver.Message{Original: &driver.Original{Native: kept}}
	if Native[int](m) != kept || Native[string](m) != nil || Native[int](new(driver.Message)) != nil {
		t.Error("got another driver's value, or not our own")
	}
}

func TestReadTakesTheFirstHeaderAndNotesAll(t *testing.T) {
	m := driver.Message{Header: driver.Header{"second": 2, "third": "3", "other": "4"}}
	if got := Read(&m, "missing"); got != "" || m.Original != nil {
		t.Errorf("a missing header gave %q and %+v", got, m.Original)
	}
	got := Read(&m, "first", "second", "third")
	if want := map[string]string{"second": "2", "third": "3"}; got != "2" || !maps.Equal(m.Original.Repeated, want) {
		t.Errorf("got %q and %v, want 2 and %v", got, m.Original.Repeated, want)
	}
}

func TestWhicheverOfFieldAndHeaderWasChangedIsSent(t *testing.T) {
	const conflict = "conflict"
	repeated := &driver.Original{Repeated: map[string]string{"type": "old"}}
	for name, c := range map[string]struct {
		original            *driver.Original
		field, header, want string
	}{
		"neither":                  {nil, "", "", ""},
		"field":                    {nil, "a", "", "a"},
		"header":                   {nil, "", "a", "a"},
		"both alike":               {nil, "a", "a", "a"},
		"both unlike":              {nil, "a", "b", conflict},
		"received":                 {repeated, "old", "old", "old"},
		"field changed":            {repeated, "newer", "old", "newer"},
		"field cleared":            {repeated, "", "old", ""},
		"header changed":           {repeated, "old", "newer", "newer"},
		"header deleted":           {repeated, "old", "", "old"},
		"both changed alike":       {repeated, "newer", "newer", "newer"},
		"both changed unlike":      {repeated, "a", "b", conflict},
		"header added to received": {emptyOriginal, "old", "newer", "newer"},
	} {
		m := &driver.Message{Original: c.original, Header: driver.Header{}}
		if c.header != "" {
			m.Header["type"] = c.header
		}
		fields := maps.Clone(m.Header)
		got, err := Resolve(m, c.field, "absent", "type")
		size, writeErr := Write(fields, m, c.field, "type")
		_, written := fields["type"]
		switch {
		case c.want == conflict:
			if !errors.Is(err, driver.ErrInvalid) || !errors.Is(writeErr, driver.ErrInvalid) {
				t.Errorf("%s: got %v and %v, want ErrInvalid", name, err, writeErr)
			}
		case got != c.want || err != nil:
			t.Errorf("%s: Resolve gave %q, %v; want %q", name, got, err, c.want)
		case fields.Get("type") != c.want || written != (c.want != "") || writeErr != nil:
			t.Errorf("%s: Write gave %v, %v; want %q", name, fields, writeErr, c.want)
		case c.want != c.header && size < len(c.want):
			t.Errorf("%s: Write counted %d bytes for %q", name, size, c.want)
		}
	}
}

func TestWriteLeavesTheTypeOfAHeaderThatAgrees(t *testing.T) {
	m, fields := &driver.Message{Header: driver.Header{JMSGroupID: 7}}, map[string]any{JMSGroupID: int64(7)}
	if _, err := Write(fields, m, "7", JMSGroupID); err != nil || fields[JMSGroupID] != int64(7) {
		t.Errorf("got %#v, %v", fields, err)
	}
}
