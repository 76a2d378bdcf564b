// Package htmlreport writes reports as one page that needs no script and no
// other file.
//
// The charts are drawn here, with html/template, and not by a chart library.
// go-analyze/charts has log axes only in its low-level package, and a picture of
// fixed size shrinks its text on a phone. Ours are placed in percent, so they
// fit any width at one size of type, and the template escapes all their text.
package htmlreport

import (
	"bytes"
	"embed"
	"encoding/base64"
	"errors"
	"html"
	"html/template"
	"io"
	"regexp"
	"strings"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

//go:embed *.tmpl
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"printable": report.Printable,
	"words":     func(key string) string { return strings.ReplaceAll(report.Printable(key), "_", " ") },
	"add":       func(a, b int) int { return a + b },
}).ParseFS(files, "*.tmpl"))

type section struct {
	report.Report
	Figures []figure
}

type figure struct {
	*plot
	Download template.URL
}

// Write writes the page.
func Write(w io.Writer, reports ...report.Report) error {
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

var download = regexp.MustCompile(`<a download="chart.svg" href="data:[^,]*,([^"]*)"`)

// Charts returns each chart of a page from [Write] as a stand-alone SVG file.
func Charts(page []byte) ([][]byte, error) {
	var charts [][]byte
	for _, link := range download.FindAllSubmatch(page, -1) {
		svg, err := base64.StdEncoding.DecodeString(html.UnescapeString(string(link[1])))
		if err != nil {
			return nil, err
		}
		charts = append(charts, svg)
	}
	return charts, nil
}
