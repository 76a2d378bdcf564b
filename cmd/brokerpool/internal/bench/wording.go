package bench

import (
	"fmt"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
)

// tieMargin is the ratio below which two rates are not told apart.
const tieMargin = 1.15

func tied(a, b float64) bool { return max(a, b) < tieMargin*min(a, b) }

// versus compares rate a with rate b, in a phrase that b's name completes.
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

func count(n int64) string { return report.Number(float64(n), 0) }
