package bench

import (
	"fmt"
	"strings"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

// tieMargin is the ratio below which two rates are not told apart.
const tieMargin = 1.15

func tied(a, b float64) bool { return max(a, b) < tieMargin*min(a, b) }

// versus words how rate a compares with rate b, to stand before b's name.
func versus(a, b float64) string {
	if tied(a, b) {
		return "a tie with"
	}
	return times(a/b) + " the rate of"
}

func times(ratio float64) string {
	switch {
	case ratio >= 10:
		return report.Number(ratio, 0) + "x"
	case ratio >= 1:
		return fmt.Sprintf("%.1fx", ratio)
	}
	return fmt.Sprintf("%.2gx", ratio)
}

func perSecond(rate float64) string {
	if rate < 10 {
		return report.Number(rate, 1) + " msg/s"
	}
	return report.Number(rate, 0) + " msg/s"
}

func count(n int64) string { return report.Number(float64(n), 0) }

// list joins words as a sentence does.
func list(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " and " + words[last]
}
