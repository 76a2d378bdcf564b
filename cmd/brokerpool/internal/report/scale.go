package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A scale maps values onto an axis, from 0 to 1.
type scale struct {
	low, high float64
	log       bool
	ticks     []float64
}

func (s scale) at(v float64) float64 {
	switch {
	case s.low == s.high:
		return 0.5
	case s.log:
		return math.Log(v/s.low) / math.Log(s.high/s.low)
	}
	return (v - s.low) / (s.high - s.low)
}

func (s scale) caption(a Axis) string {
	if s.log {
		return Printable(a.Label) + " (log scale)"
	}
	return Printable(a.Label)
}

// valueScale spans the values with round ticks. It is logarithmic only if that
// is asked for and they span a decade; otherwise it includes zero.
func valueScale(values []float64, log bool) scale {
	least, most := slices.Min(values), slices.Max(values)
	if log && least > 0 && most >= 10*least {
		first, last := math.Floor(math.Log10(least*0.9)), math.Ceil(math.Log10(most))
		s := scale{low: math.Pow(10, first), high: math.Pow(10, last), log: true}
		s.high = min(s.high, most*1.5) // most of a decade could stay empty
		for e := first; math.Pow(10, e) <= s.high; e += math.Ceil((last - first) / 7) {
			s.ticks = append(s.ticks, math.Pow(10, e))
		}
		return s
	}
	least, most = min(least, 0), max(most, 0)
	if least == most {
		most = 1
	}
	step := roundUp((most - least) / 5)
	var s scale
	for n := math.Floor(least / step); n <= math.Ceil(most/step); n++ {
		s.ticks = append(s.ticks, n*step)
	}
	s.low, s.high = s.ticks[0], s.ticks[len(s.ticks)-1]
	return s
}

// roundUp returns the least of 1, 2 and 5 times a power of ten that reaches v.
func roundUp(v float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(v)))
	for _, m := range []float64{1, 2, 5} {
		if m*power >= v {
			return m * power
		}
	}
	return 10 * power
}

// stepScale spans the values that were tried, with a tick at each that has room.
func stepScale(values []float64, log bool) scale {
	values = slices.Compact(slices.Sorted(slices.Values(values)))
	s := scale{low: values[0], high: values[len(values)-1], log: log && values[0] > 0}
	for _, v := range values {
		if n := len(s.ticks); n == 0 || s.at(v)-s.at(s.ticks[n-1]) >= 0.095 {
			s.ticks = append(s.ticks, v)
		}
	}
	return s
}

// short writes v in three digits at most, as in 0.25, 950 or 12.5k.
func short(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	for _, u := range []struct {
		size   float64
		suffix string
	}{{1e9, "G"}, {1e6, "M"}, {1e3, "k"}} {
		if math.Abs(v) >= u.size {
			return fmt.Sprintf("%.4g%s", v/u.size, u.suffix)
		}
	}
	return fmt.Sprintf("%.3g", v)
}

// exact writes a value that was chosen, such as 1,024 bytes, without rounding it.
func exact(v float64) string {
	if v == math.Trunc(v) {
		return Number(v, 0)
	}
	return short(v)
}
