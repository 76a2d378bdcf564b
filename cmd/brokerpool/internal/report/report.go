// Package report holds the result of a measurement in a neutral form, and writes
// it as a table, JSON, CSV or an HTML page.
package report

import (
	"fmt"
	"io"
	"strings"
)

// A Report is the result of one scenario.
type Report struct {
	// Scenario is the name on the command line and in JSON.
	Scenario string
	Title    string

	// Columns and Rows are the measurements. Every row has msgs_per_sec.
	Columns []Column
	Rows    []Row
	// Pivot, if set, shows the rows to people as a grid. JSON and CSV ignore it.
	Pivot *Pivot
	// Split, if set, shows the rows to people as several tables. JSON and CSV ignore it.
	Split *Split

	// Tables hold what was derived from the rows. CSV leaves them out.
	Tables []Table

	Conclusion string
	Notes      []string
	// Snippet is text to paste elsewhere, whose lines are kept as they are.
	Snippet string

	Settings []Setting
	Hardware Hardware
	Charts   []Chart
}

// A Table is a further set of rows.
type Table struct {
	// Key names the table in JSON, beside "rows".
	Key     string
	Title   string
	Columns []Column
	Rows    []Row
}

// A Column describes one field of the rows.
type Column struct {
	// Key names the field in a Row, in JSON and in CSV. Programs depend on it.
	Key string
	// Heading is for people. A column without one is only in JSON and CSV.
	Heading string
	// Decimals is how many places of a float64 are shown to people.
	Decimals int
}

// A Row maps column keys to strings, booleans, ints, int64s and float64s. An
// absent value, or one that is not finite, is null in JSON and empty in CSV.
type Row map[string]any

// A Pivot lays one field out by two others. Each is a column's key.
type Pivot struct {
	Title               string
	Down, Across, Value string
}

// A Split makes a table of each run of rows that agree in the column Key.
type Split struct {
	Key    string
	Titles map[any]string // by that column's value
}

// A Setting is a condition of the run. It never holds a password.
type Setting struct{ Key, Value string }

// A Chart describes a picture of some of the rows.
type Chart struct {
	Title string
	// Bars groups the series' points by Point.Label, in order of first appearance.
	// Without it, a line joins each series' points, placed by Point.X.
	Bars   bool
	X, Y   Axis
	Series []Series
}

// An Axis is one of a chart's two scales.
type Axis struct {
	Label string
	Log   bool
}

// A Series is one line, or one colour of bars.
type Series struct {
	Name   string
	Points []Point
}

// A Point has an X on a line, and a Label as a bar.
type Point struct {
	X, Y  float64
	Label string
	// Low and High are the confidence interval of a bar's Y. It has none if High is zero.
	Low, High float64
}

// Add appends p to the named series, which it starts if need be.
func (c *Chart) Add(series string, p Point) {
	for i := range c.Series {
		if s := &c.Series[i]; s.Name == series {
			s.Points = append(s.Points, p)
			return
		}
	}
	c.Series = append(c.Series, Series{Name: series, Points: []Point{p}})
}

// A Format is a way to write reports. It serves as a flag's value.
type Format string

// The formats. The zero value acts as FormatTable.
const (
	FormatTable Format = "table"
	FormatJSON  Format = "json"
	FormatCSV   Format = "csv"
)

// Set reads a format's name.
func (f *Format) Set(name string) error {
	switch known := Format(strings.ToLower(name)); known {
	case FormatTable, FormatJSON, FormatCSV:
		*f = known
		return nil
	}
	return fmt.Errorf("want %s, %s or %s", FormatTable, FormatJSON, FormatCSV)
}

// String returns the format's name.
func (f Format) String() string { return string(f) }

// Type names the value in a flag's help.
func (Format) Type() string { return "FORMAT" }

// Write writes the reports in this format.
func (f Format) Write(w io.Writer, reports ...Report) error {
	switch f {
	case FormatJSON:
		return writeJSON(w, reports)
	case FormatCSV:
		return writeCSV(w, reports)
	default:
		return writeText(w, reports)
	}
}
