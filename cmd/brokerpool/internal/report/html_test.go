package report

import (
	"bytes"
	"encoding/base64"
	"encoding/xml"
	"html"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

// everywhere returns a report with text in each place that holds any.
func everywhere(text string) Report {
	columns, rows := []Column{{Key: "k", Heading: text}}, []Row{{"k": text}}
	r := Report{
		Scenario: text, Title: text, Conclusion: text, Notes: []string{text}, Snippet: text,
		Columns: columns, Rows: rows, Tables: []Table{{Title: text, Columns: columns, Rows: rows}},
		Settings: []Setting{{Key: text, Value: text}}, Hardware: Hardware{CPU: text, Cores: 2},
	}
	for _, bars := range []bool{false, true} {
		c := Chart{Title: text, Bars: bars, X: Axis{Label: text}, Y: Axis{Label: text, Log: true}}
		c.Add(text, Point{X: 1, Y: 20, Label: text, Low: 0, High: 25})
		c.Add(text, Point{X: 2, Y: 30000, Label: "b"})
		c.Add("other", Point{X: 2, Y: math.NaN()})
		r.Charts = append(r.Charts, c)
	}
	return r
}

func render(t *testing.T, reports ...Report) []byte {
	t.Helper()
	var page bytes.Buffer
	testkit.OK(t, WriteHTML(&page, reports...))
	return page.Bytes()
}

const markup = `"'></title></svg></pre><script>x()</script>&amp;` + "\x00\x1b"

func TestTextNeverBecomesMarkup(t *testing.T) {
	tags := func(text string) []string {
		page := render(t, everywhere(text), everywhere(text))
		return regexp.MustCompile(`</?\w+| [\w-]+="`).FindAllString(string(page), -1)
	}
	if !slices.Equal(tags("plain"), tags(markup)) {
		t.Error("text changed the page's elements or attributes")
	}
}

func TestPageNeedsNothingElse(t *testing.T) {
	page := string(render(t, everywhere("plain")))
	if found := regexp.MustCompile(`<script|<link|<img|src=|url\(|@import|href="[^#d]|https?:|ZgotmplZ|NaN`).FindString(page); found != "" {
		t.Errorf("the page holds %q", found)
	}
	for _, want := range []string{"<table>", "plain (log scale)", ">10k<", "2 cores"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestEachChartIsAlsoAWellFormedSVGFile(t *testing.T) {
	r := everywhere(markup)
	r.Charts = append(r.Charts, Chart{Title: "empty, so left out"})
	links := regexp.MustCompile(`<a download="chart.svg" href="data:[^,]*,([^"]*)"`).FindAllSubmatch(render(t, r), -1)
	if len(links) != 2 {
		t.Fatalf("got %d charts, want 2", len(links))
	}
	for _, link := range links {
		chart, err := base64.StdEncoding.DecodeString(html.UnescapeString(string(link[1])))
		testkit.OK(t, err)
		var svg struct {
			XMLName xml.Name `xml:"http://www.w3.org/2000/svg svg"`
			Title   string   `xml:"title"`
		}
		if err := xml.Unmarshal(chart, &svg); err != nil || svg.Title != Printable(markup) {
			t.Errorf("got the title %q, %v", svg.Title, err)
		}
	}
}

func TestABarShowsItsConfidenceIntervalWithinTheAxis(t *testing.T) {
	c := Chart{Bars: true}
	c.Add("rate", Point{Label: "sure", Y: 800, Low: 600, High: 900})
	c.Add("rate", Point{Label: "unsure", Y: 400, Low: 2, High: 80000})
	c.Add("rate", Point{Label: "measured once", Y: 500})
	var got []string
	for _, m := range regexp.MustCompile(`class="interval".*?<title>(.*?)</title><line x1="(.*?)" x2="(.*?)"`).FindAllSubmatch(render(t, Report{Charts: []Chart{c}}), -1) {
		got = append(got, string(bytes.Join(m[1:], []byte(" "))))
	}
	if want := []string{"rate: 800 (600 to 900) 60.00% 90.00%", "rate: 400 (2 to 80k) 0.20% 100.00%"}; !slices.Equal(got, want) {
		t.Errorf("the intervals are %q; want %q", got, want)
	}
	if whole, _, _ := bytes.Cut(render(t, Report{Charts: []Chart{c}}), []byte("</svg>")); bytes.Count(whole, []byte(`class="cap"`)) != 3 {
		t.Error("want a cap on each end of an interval, but for the one that runs off the axis")
	}
}

func TestAnAxisIsLogarithmicOnlyOverADecadeOfPositiveValues(t *testing.T) {
	for _, c := range []struct {
		values, ticks []float64
	}{
		{[]float64{450, 230000}, []float64{100, 1000, 10000, 100000}},
		{[]float64{450, 900}, []float64{0, 200, 400, 600, 800, 1000}},
		{[]float64{0, 20}, []float64{0, 5, 10, 15, 20}},
	} {
		if got := valueScale(c.values, true).ticks; !slices.Equal(got, c.ticks) {
			t.Errorf("%v has the ticks %v; want %v", c.values, got, c.ticks)
		}
	}
}

func TestEveryValueLiesOnItsAxis(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var values []float64
		for _, n := range rapid.SliceOfN(rapid.Int64Range(0, 1e15), 1, 5).Draw(t, "millionths") {
			values = append(values, float64(n)/1e6)
		}
		log := rapid.Bool().Draw(t, "log")
		for _, s := range []scale{valueScale(values, log), stepScale(values, log)} {
			for _, v := range slices.Concat(values, s.ticks) {
				if at := s.at(v); !(at > -1e-9 && at < 1+1e-9) || len(s.ticks) > 11 {
					t.Fatalf("%v lies at %v on %+v", v, at, s)
				}
			}
		}
	})
}

func TestShortKeepsThreeDigits(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.2504: "0.25", 950: "950", 999.7: "1k", 12480: "12.5k", 2e6: "2M"} {
		if got := short(v); got != want {
			t.Errorf("%v is %q; want %q", v, got, want)
		}
	}
}
