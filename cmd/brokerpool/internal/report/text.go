package report

import (
	"io"
	"strings"
	"unicode/utf8"
)

const textWidth = 100

func writeText(w io.Writer, reports []Report) error {
	var b strings.Builder
	for i, r := range reports {
		if i > 0 {
			b.WriteString("\n\n")
		}
		wrap(&b, "", r.Scenario+": "+r.Title)
		for _, s := range r.Settings {
			wrap(&b, "  "+Printable(s.Key)+": ", s.Value)
		}
		if r.Hardware != (Hardware{}) {
			wrap(&b, "  hardware: ", r.Hardware.String())
		}
		for _, v := range r.Views() {
			b.WriteByte('\n')
			writeView(&b, v)
		}
		if len(r.Notes) > 0 {
			b.WriteByte('\n')
		}
		for _, note := range r.Notes {
			wrap(&b, "- ", note)
		}
		if r.Conclusion != "" {
			b.WriteByte('\n')
			wrap(&b, "", r.Conclusion)
		}
		if r.Snippet != "" {
			b.WriteByte('\n')
		}
		for line := range strings.Lines(r.Snippet) {
			code := strings.TrimLeft(line, "\t")
			b.WriteString(line[:len(line)-len(code)] + strings.TrimRight(Printable(code), " ") + "\n")
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// maxCell is the most characters of a cell that others follow, so that one long text does not widen every line.
const maxCell = 60

func writeTableText(w io.Writer, t Table) error {
	v := listView(t.Title, t.Columns, t.Rows)
	for _, line := range v.Cells {
		for i, cell := range line[:len(line)-1] {
			if utf8.RuneCountInString(cell) > maxCell {
				line[i] = string([]rune(cell)[:maxCell-3]) + "..."
			}
		}
	}
	var b strings.Builder
	writeView(&b, v)
	_, err := io.WriteString(w, b.String())
	return err
}

func writeView(b *strings.Builder, v View) {
	if v.Title != "" {
		wrap(b, "", v.Title)
	}
	lines := append([][]string{v.Headings}, v.Cells...)
	widths := make([]int, len(v.Headings))
	for _, line := range lines {
		for i, cell := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, line := range lines {
		cells := make([]string, len(line))
		for i, cell := range line {
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell))
			if cells[i] = cell + padding; v.Numeric[i] {
				cells[i] = padding + cell
			}
		}
		b.WriteString(strings.TrimRight(strings.Join(cells, "  "), " ") + "\n")
	}
}

// wrap writes text after prefix, and indents its further lines to match.
func wrap(b *strings.Builder, prefix, text string) {
	b.WriteString(prefix)
	indent := utf8.RuneCountInString(prefix)
	column := indent
	for word := range strings.FieldsSeq(Printable(text)) {
		width := utf8.RuneCountInString(word)
		switch {
		case column == indent:
		case column+1+width > textWidth:
			b.WriteString("\n" + strings.Repeat(" ", indent))
			column = indent
		default:
			b.WriteByte(' ')
			column++
		}
		b.WriteString(word)
		column += width
	}
	b.WriteByte('\n')
}
