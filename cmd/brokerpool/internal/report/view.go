package report

import (
	"fmt"
	"math"
	"slices"
)

// A View is a table as people see it. Its text is printable, but not escaped.
type View struct {
	Title    string // may be empty
	Headings []string
	Numeric  []bool // by column: whether to align it on the right
	Cells    [][]string
}

// Views returns the rows, and then each further table.
func (r Report) Views() []View {
	var views []View
	switch {
	case r.Pivot != nil:
		views = append(views, pivotView(*r.Pivot, r.Columns, r.Rows))
	case r.Split != nil:
		views = splitViews(*r.Split, r.Columns, r.Rows)
	case len(r.Rows) > 0:
		views = append(views, listView("", r.Columns, r.Rows))
	}
	for _, t := range r.Tables {
		views = append(views, listView(t.Title, t.Columns, t.Rows))
	}
	return views
}

func listView(title string, columns []Column, rows []Row) View {
	v := View{Title: Printable(title), Cells: make([][]string, len(rows))}
	for _, c := range columns {
		if c.Heading == "" {
			continue
		}
		numeric := false
		for i, row := range rows {
			switch row[c.Key].(type) {
			case int, int64, float64:
				numeric = true
			}
			v.Cells[i] = append(v.Cells[i], c.show(row))
		}
		v.Headings = append(v.Headings, Printable(c.Heading))
		v.Numeric = append(v.Numeric, numeric)
	}
	return v
}

func splitViews(s Split, columns []Column, rows []Row) (views []View) {
	first := 0
	for i, row := range rows {
		if i+1 == len(rows) || rows[i+1][s.Key] != row[s.Key] {
			views, first = append(views, listView(s.Titles[row[s.Key]], columns, rows[first:i+1])), i+1
		}
	}
	return views
}

func pivotView(p Pivot, columns []Column, rows []Row) View {
	column := func(key string) Column {
		if i := slices.IndexFunc(columns, func(c Column) bool { return c.Key == key }); i >= 0 {
			return columns[i]
		}
		return Column{Key: key}
	}
	down, across, value := column(p.Down), column(p.Across), column(p.Value)
	grid := Table{Columns: []Column{down}}
	for _, row := range rows {
		label := across.show(row)
		cell := Column{Key: "=" + label, Heading: across.Heading + "=" + label, Decimals: value.Decimals}
		if !slices.Contains(grid.Columns, cell) {
			grid.Columns = append(grid.Columns, cell)
		}
		i := slices.IndexFunc(grid.Rows, func(r Row) bool { return r[p.Down] == row[p.Down] })
		if i < 0 {
			i, grid.Rows = len(grid.Rows), append(grid.Rows, Row{p.Down: row[p.Down]})
		}
		grid.Rows[i][cell.Key] = row[p.Value]
	}
	return listView(p.Title, grid.Columns, grid.Rows)
}

// value returns the row's field, or nil if it is absent or not finite.
func (c Column) value(row Row) any {
	v := row[c.Key]
	if f, ok := v.(float64); ok && (math.IsNaN(f) || math.IsInf(f, 0)) {
		return nil
	}
	return v
}

func (c Column) show(row Row) string {
	switch v := c.value(row).(type) {
	case nil:
		return "-"
	case int:
		return Number(float64(v), 0)
	case int64:
		return Number(float64(v), 0)
	case float64:
		return Number(v, c.Decimals)
	case bool:
		if v {
			return "yes"
		}
		return "no"
	default:
		return Printable(fmt.Sprint(v))
	}
}
