package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"
)

// A plot is a chart laid out: across in percent of the plotting area, and down
// in pixels from its top.
//
// A chart library would draw a picture of fixed size, whose text shrinks on a
// phone. A plot fits any width at one size of type, and html/template escapes its text.
type plot struct {
	Title          string
	Above, Below   string // the axes' captions
	Height         int    // of the plotting area
	Bars           bool
	XTicks, YTicks []mark
	Groups         []mark // the labels of the bars
	Series         []plotSeries
	Legend         []plotSeries // empty for a lone series of bars
	LegendHeight   int
	Stems          bool // on a log scale a bar's length means nothing, so it is a stem and a dot
}

// A mark is a tick, a label or a data point, at its place.
type mark struct {
	X         string
	Y         int
	Text, Tip string
	// From is the point before it on a line.
	From *mark
	// Low and High place the ends of a bar's confidence interval. They are empty if it has none.
	Low, High string
	// Caps are those of Low and High that are its true ends, and not the axis's.
	Caps []string
}

type plotSeries struct {
	Name, Colour, Dashes string
	Marks                []mark
	// LegendX and LegendY place its name in a stand-alone picture.
	LegendX, LegendY int
}

// The colours stay apart for most colour-blind readers, and the dashes show a
// line that lies on another.
var (
	colours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5fd0", "#80868f"}
	dashes  = []string{"none", "none", "none", "7 4", "2 4", "10 3 2 3", "4 4"}
)

// maxIntervalReach is the factor by which a confidence interval may stretch the axis. One
// from two trials can span many decades, and is then drawn to the axis's end, with no cap.
const maxIntervalReach = 2

// newPlot lays c out. It returns nil if c has no finite point.
func newPlot(c Chart) *plot {
	var xs, ys []float64
	drawn := make([]Series, 0, len(c.Series))
	for _, s := range c.Series {
		s.Points = slices.DeleteFunc(slices.Clone(s.Points), func(p Point) bool {
			return math.IsNaN(p.X+p.Y) || math.IsInf(p.X+p.Y, 0)
		})
		for _, p := range s.Points {
			xs, ys = append(xs, p.X), append(ys, p.Y)
			if c.Bars && p.High > 0 {
				ys = append(ys, max(p.Low, p.Y/maxIntervalReach), min(p.High, p.Y*maxIntervalReach))
			}
		}
		if len(s.Points) > 0 {
			drawn = append(drawn, s)
		}
	}
	if len(drawn) == 0 {
		return nil
	}
	c.Series = drawn

	p := &plot{Title: Printable(c.Title), Bars: c.Bars}
	for i, s := range c.Series {
		p.Series = append(p.Series, plotSeries{Name: Printable(s.Name), Colour: colours[i%len(colours)], Dashes: dashes[i%len(dashes)]})
	}
	if y := valueScale(ys, c.Y.Log); p.Bars {
		p.placeBars(c, y)
	} else {
		p.placeLines(c, stepScale(xs, c.X.Log), y)
	}
	if len(p.Series) > 1 || !p.Bars {
		p.placeLegend()
	}
	return p
}

func percent(share float64) string { return fmt.Sprintf("%.2f%%", 100*share) }

func (p *plot) placeLines(c Chart, x, y scale) {
	p.Height, p.Above, p.Below = 280, y.caption(c.Y), x.caption(c.X)
	across := func(v float64) string { return percent(0.02 + 0.96*x.at(v)) }
	down := func(v float64) int { return int(math.Round(float64(p.Height) * (1 - y.at(v)))) }
	for _, v := range x.ticks {
		p.XTicks = append(p.XTicks, mark{X: across(v), Text: exact(v)})
	}
	for _, v := range y.ticks {
		p.YTicks = append(p.YTicks, mark{Y: down(v), Text: short(v)})
	}
	for i, s := range c.Series {
		slices.SortStableFunc(s.Points, func(a, b Point) int { return cmp.Compare(a.X, b.X) })
		var from *mark
		for _, pt := range s.Points {
			m := mark{X: across(pt.X), Y: down(pt.Y), From: from, Tip: fmt.Sprintf("%s at %s: %s", p.Series[i].Name, exact(pt.X), short(pt.Y))}
			p.Series[i].Marks, from = append(p.Series[i].Marks, m), &m
		}
	}
}

// placeBars lays the bars on their sides, each group under its label, so that a
// long label has the whole width.
func (p *plot) placeBars(c Chart, y scale) {
	const labelHeight, barHeight, gap = 20, 17, 8
	p.Below, p.Stems = y.caption(c.Y), y.log
	for _, v := range y.ticks {
		p.XTicks = append(p.XTicks, mark{X: percent(y.at(v)), Text: short(v)})
	}
	var labels []string
	for _, s := range c.Series {
		for _, pt := range s.Points {
			if !slices.Contains(labels, pt.Label) {
				labels = append(labels, pt.Label)
			}
		}
	}
	for _, label := range labels {
		p.Groups = append(p.Groups, mark{Y: p.Height + 15, Text: Printable(label)})
		p.Height += labelHeight
		for i, s := range c.Series {
			for _, pt := range s.Points {
				if pt.Label == label {
					m := mark{X: percent(y.at(pt.Y)), Y: p.Height + barHeight/2, Text: short(pt.Y), Tip: p.Series[i].Name + ": " + short(pt.Y)}
					if pt.High > 0 {
						m.Low, m.High = percent(y.at(max(pt.Low, y.low))), percent(y.at(min(pt.High, y.high)))
						if pt.Low >= y.low {
							m.Caps = append(m.Caps, m.Low)
						}
						if pt.High <= y.high {
							m.Caps = append(m.Caps, m.High)
						}
						m.Tip += fmt.Sprintf(" (%s to %s)", short(pt.Low), short(pt.High))
					}
					p.Series[i].Marks = append(p.Series[i].Marks, m)
					p.Height += barHeight
				}
			}
		}
		p.Height += gap
	}
	for i := range p.Series {
		p.Series[i].Dashes = "none"
	}
}

// placeLegend fills lines of the stand-alone picture's width. On the page the
// browser does that.
func (p *plot) placeLegend() {
	const width, lineHeight, keyWidth, letterWidth = 720, 20, 46, 7
	x := 0
	p.Legend, p.LegendHeight = p.Series, lineHeight
	for i := range p.Legend {
		s := &p.Legend[i]
		w := keyWidth + letterWidth*utf8.RuneCountInString(s.Name)
		if x > 0 && x+w > width {
			x, p.LegendHeight = 0, p.LegendHeight+lineHeight
		}
		s.LegendX, s.LegendY = x, p.LegendHeight
		x += w
	}
}
