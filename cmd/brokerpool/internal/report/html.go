package report

import (
	"bytes"
	"embed"
	"encoding/base64"
	"errors"
	"html/template"
	"io"
	"strings"
)

//go:embed *.tmpl
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"printable": Printable,
	"spaced":    func(key string) string { return strings.ReplaceAll(Printable(key), "_", " ") },
	"add":       func(a, b int) int { return a + b },
}).ParseFS(files, "*.tmpl"))

// A section is one report on the page.
type section struct {
	Report
	Figures []figure
}

type figure struct {
	*plot
	Download template.URL // the chart as an SVG file, in a data URL
}

// WriteHTML writes the reports as one page that needs no script and no other file.
func WriteHTML(w io.Writer, reports ...Report) error {
	if len(reports) == 0 {
		return errors.New("no report to write")
	}
	sections := make([]section, len(reports))
	for i, r := range reports {
		sections[i].Report = r
		for _, c := range r.Charts {
			p := newPlot(c)
			if p == nil {
				continue
			}
			var svg bytes.Buffer
			if err := templates.ExecuteTemplate(&svg, "standalone", p); err != nil {
				return err
			}
			link := "data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg.Bytes())
			sections[i].Figures = append(sections[i].Figures, figure{p, template.URL(link)})
		}
	}
	return templates.ExecuteTemplate(w, "page", sections)
}
