package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
)

// writeCSV writes all the reports' rows as one table, with the scenario in front.
func writeCSV(w io.Writer, reports []Report) error {
	var columns []Column
	header := []string{"scenario"}
	for _, r := range reports {
		for _, c := range r.Columns {
			if !slices.Contains(header, c.Key) {
				columns, header = append(columns, c), append(header, c.Key)
			}
		}
	}
	records := [][]string{header}
	for _, r := range reports {
		for _, row := range r.Rows {
			record := []string{csvField(r.Scenario)}
			for _, c := range columns {
				record = append(record, csvField(c.data(row)))
			}
			records = append(records, record)
		}
	}
	return csv.NewWriter(w).WriteAll(records)
}

func writeTableCSV(w io.Writer, t Table) error {
	out := csv.NewWriter(w)
	record := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		record[i] = c.Key
	}
	_ = out.Write(record) // Error reports any failure
	for _, row := range t.Rows {
		for i, c := range t.Columns {
			record[i] = csvField(c.data(row))
		}
		_ = out.Write(record)
	}
	out.Flush()
	return out.Error()
}

func csvField(v any) string {
	switch v := v.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case bool, int, int64:
		return fmt.Sprint(v)
	}
	return formula.ReplaceAllString(Printable(fmt.Sprint(v)), "$1'$2")
}

// formula matches the start of what a spreadsheet would run. In many languages, a
// spreadsheet takes a semicolon for the start of a cell.
var formula = regexp.MustCompile(`(^|;)( *[=+@-])`)
