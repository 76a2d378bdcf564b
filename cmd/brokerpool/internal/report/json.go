package report

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// writeJSON writes one object: a lone report itself, and several under "reports".
func writeJSON(w io.Writer, reports []Report) error {
	objects := make([]object, len(reports))
	for i, r := range reports {
		objects[i] = r.object()
	}
	top := object{{"scenario", "all"}, {"reports", objects}}
	if len(objects) == 1 {
		top = objects[0]
	}
	return writePrintableJSON(w, top)
}

func writePrintableJSON(w io.Writer, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	// Package json escapes only ASCII's control characters.
	var b strings.Builder
	for _, r := range string(data) {
		if r != '\n' && unprintable(r) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	_, err = fmt.Fprintln(w, b.String())
	return err
}

func (r Report) object() object {
	o := object{{"scenario", r.Scenario}, {"title", r.Title}, {"rows", rowObjects(r.Columns, r.Rows)}}
	for _, t := range r.Tables {
		o = append(o, member{t.Key, rowObjects(t.Columns, t.Rows)})
	}
	o = append(o, member{"conclusion", r.Conclusion}, member{"notes", append([]string{}, r.Notes...)})
	if r.Snippet != "" {
		o = append(o, member{"snippet", r.Snippet})
	}
	var settings object
	for _, s := range r.Settings {
		settings = append(settings, member{s.Key, s.Value})
	}
	return append(o, member{"settings", settings}, member{"hardware", r.Hardware})
}

func rowObjects(columns []Column, rows []Row) []object {
	objects := make([]object, len(rows))
	for i, row := range rows {
		for _, c := range columns {
			objects[i] = append(objects[i], member{c.Key, c.data(row)})
		}
	}
	return objects
}

// data returns the row's field for a program. No measurement is good for more
// than seven digits.
func (c Column) data(row Row) any {
	v := c.value(row)
	if f, ok := v.(float64); ok {
		v, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', 7, 64), 64)
	}
	return v
}

// An object keeps its members in order, which a map would not.
type object []member

type member struct {
	key   string
	value any
}

func (o object) MarshalJSON() ([]byte, error) {
	b := []byte{'{'}
	for i, m := range o {
		if i > 0 {
			b = append(b, ',')
		}
		key, _ := json.Marshal(m.key) // a string cannot fail
		value, err := json.Marshal(m.value)
		if err != nil {
			return nil, err
		}
		b = append(append(append(b, key...), ':'), value...)
	}
	return append(b, '}'), nil
}
