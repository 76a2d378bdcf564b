package report

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func example() Report {
	return Report{
		Scenario: "sessions", Title: "a title", Conclusion: "The end.", Notes: []string{"A note."},
		Settings: []Setting{{"broker", "ours"}},
		Columns:  []Column{{Key: "level", Heading: "level"}, {Key: "every", Heading: "N"}, {Key: "msgs_per_sec", Heading: "msg/s"}, {Key: "received"}},
		Rows: []Row{
			{"level": "none", "every": 1, "msgs_per_sec": 1234567.891, "received": int64(7)},
			{"level": "none", "every": 1000, "msgs_per_sec": math.Inf(1)},
		},
	}
}

func written(t *testing.T, f Format, reports ...Report) string {
	t.Helper()
	var b strings.Builder
	testkit.OK(t, f.Write(&b, reports...))
	return b.String()
}

func TestTableAlignsAndPivots(t *testing.T) {
	r := example()
	want := `sessions: a title
  broker: ours

level      N      msg/s
none       1  1,234,568
none   1,000          -

- A note.

The end.
`
	if got := written(t, FormatTable, r); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
	r.Pivot = &Pivot{Down: "level", Across: "every", Value: "msgs_per_sec"}
	if got, want := written(t, FormatTable, r), "level        N=1  N=1,000\nnone   1,234,568        -\n"; !strings.Contains(got, want) {
		t.Errorf("got:\n%swant within it:\n%s", got, want)
	}
}

func TestJSONKeepsOrderAndHasNullForTheUnknown(t *testing.T) {
	got := strings.Join(strings.Fields(written(t, FormatJSON, example())), "")
	want := `"rows":[{"level":"none","every":1,"msgs_per_sec":1234568,"received":7},{"level":"none","every":1000,"msgs_per_sec":null,"received":null}]`
	if !strings.HasPrefix(got, `{"scenario":"sessions",`) || !strings.Contains(got, want) {
		t.Errorf("got %s", got)
	}
}

func TestSeveralReportsMakeOneDocument(t *testing.T) {
	other := Report{Scenario: "large", Columns: []Column{{Key: "copy"}, {Key: "msgs_per_sec"}}, Rows: []Row{{"copy": "bulk", "msgs_per_sec": -1.5}}}
	var all struct {
		Scenario string
		Reports  []struct{ Scenario string }
	}
	if err := json.Unmarshal([]byte(written(t, FormatJSON, example(), other)), &all); err != nil || all.Scenario != "all" || len(all.Reports) != 2 {
		t.Errorf("JSON = %+v, %v", all, err)
	}
	want := "scenario,level,every,msgs_per_sec,received,copy\nsessions,none,1,1234568,7,\nsessions,none,1000,,,\nlarge,,,-1.5,,bulk\n"
	if got := written(t, FormatCSV, example(), other); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestCSVHoldsNoFormula(t *testing.T) {
	for _, text := range []string{"=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r\n=1", " =1"} {
		r := Report{Scenario: "s", Columns: []Column{{Key: "k"}}, Rows: []Row{{"k": text}}}
		if got := written(t, FormatCSV, r); !strings.HasPrefix(got, "scenario,k\ns,'") {
			t.Errorf("%q is written as %q", text, got)
		}
	}
}

func TestCSVHoldsNoFormulaForASpreadsheetThatSplitsAtSemicolons(t *testing.T) {
	r := Report{Scenario: "s", Columns: []Column{{Key: "k"}}, Rows: []Row{{"k": "a;=1+1; @b;c"}}}
	if got := written(t, FormatCSV, r); got != "scenario,k\ns,a;'=1+1;' @b;c\n" {
		t.Errorf("got %q", got)
	}
}

func TestControlCharactersNeverReachATerminal(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\a\r\xffz"
	r := Report{
		Scenario: hostile, Title: hostile, Conclusion: hostile, Snippet: hostile, Notes: []string{hostile}, Settings: []Setting{{hostile, hostile}},
		Columns: []Column{{Key: "k", Heading: hostile}}, Rows: []Row{{"k": hostile}}, Tables: []Table{{Key: "t", Title: hostile}},
	}
	for _, f := range []Format{FormatTable, FormatJSON, FormatCSV} {
		if got := written(t, f, r); strings.ContainsAny(got, "\x1b\u009b\u202e\a\r") || strings.Contains(got, "\xff") {
			t.Errorf("%v: %q", f, got)
		}
	}
}

func TestProgressIsSilentOffATerminal(t *testing.T) {
	var b strings.Builder
	p := NewProgress(&b)
	p.Start(2)
	p.Step("one")
	p.Clear()
	if b.Len() > 0 {
		t.Errorf("wrote %q", b.String())
	}
}
