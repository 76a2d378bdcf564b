package fault

import "strings"

// Shorten returns s with at most limit of its bytes. It leaves out the middle,
// since an error starts with what failed and ends with the cause.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit/2]+" [...] "+s[len(s)-limit/2:], "")
}
