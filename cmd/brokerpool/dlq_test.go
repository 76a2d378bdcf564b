package main

import (
	"encoding/csv"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
)

// deadLetters starts a broker whose a.DLQ holds a letter with each reason, origin and body, as the first
// release wrote them. It returns a function that runs dlq on that queue.
func deadLetters(t *testing.T, letters ...[3]string) (*testbroker.Broker, func(...string) (int, string, string)) {
	b := testkit.StartBroker(t, testbroker.Config{})
	t.Setenv("MQ", b.URL())
	for _, l := range letters {
		testkit.OK(t, b.Put("/queue/a.DLQ", []byte(l[2]), "dlq-reason", l[0], "dlq-origin", l[1], "dlq-attempts", "5", "persistent", "true"))
	}
	return b, func(args ...string) (int, string, string) {
		return execute(t.Context(), append([]string{"dlq", args[0], "a.DLQ", "--url-env", "MQ", "--wait", "100ms"}, args[1:]...)...)
	}
}

func TestDLQListsAndThenReplays(t *testing.T) {
	b, dlq := deadLetters(t, [3]string{"no stock", "/queue/a", `{"order":1}`}, [3]string{"timeout", "/topic/b", "2"})
	code, stdout, stderr := dlq("list")
	testkit.Equal(t, "list", []any{code, stdout}, []any{0, `reason    origin    attempts  time  body
no stock  /queue/a         5  -     {"order":1}
timeout   /topic/b         5  -     2
`})
	if !strings.Contains(stderr, "warning: reading counts as a delivery") {
		t.Errorf("stderr is %q", stderr)
	}

	code, stdout, stderr = dlq("replay")
	if code != exitFailed || !strings.HasSuffix(stdout, "Replayed 1 message. Left 1 that could not be replayed.\n") || !strings.Contains(stderr, "--topics") {
		t.Errorf("exit %d, %q, %q", code, stdout, stderr)
	}
	testkit.Equal(t, "replayed", testkit.Bodies(b, "/queue/a"), []string{`{"order":1}`})

	for format, want := range map[string]string{"table": "No messages match the filter.\n", "json": "[]\n", "csv": "reason,origin,attempts,time,body,body_bytes,message_id,partial\n"} {
		code, stdout, _ = dlq("list", "--reason", "stock", "--format", format)
		testkit.Equal(t, format, []any{code, stdout}, []any{0, want})
	}
}

func TestDLQKeepsAMessagesTextAsText(t *testing.T) {
	const text = "=1+1\x1b[2J\u009b\u202e\r\n\",\xff"
	_, dlq := deadLetters(t, [3]string{text, text, text})
	outputs := make(map[string]string)
	for _, format := range []string{"table", "json", "csv"} {
		for _, command := range []string{"replay", "list"} {
			_, stdout, stderr := dlq(command, "--format", format)
			all := strings.ReplaceAll(stdout+stderr, "\n", "")
			if !strings.Contains(stdout, "=1+1") || !utf8.ValidString(all) || strings.ContainsFunc(all, unicode.IsControl) || strings.Contains(all, "\u202e") {
				t.Errorf("%s as %s: %q, %q", command, format, stdout, stderr)
			}
			outputs[format] = stdout
		}
	}
	testkit.Equal(t, "lines of the table", strings.Count(outputs["table"], "\n"), 2)

	var rows []struct{ Reason, Body string }
	testkit.OK(t, json.Unmarshal([]byte(outputs["json"]), &rows))
	testkit.Equal(t, "body in JSON", rows[0].Body, strings.ToValidUTF8(text, "\ufffd"))

	records, err := csv.NewReader(strings.NewReader(outputs["csv"])).ReadAll()
	testkit.OK(t, err)
	for _, column := range []int{0, 1, 4} {
		testkit.Equal(t, records[0][column], records[1][column], "'=1+1\ufffd[2J\ufffd\ufffd  \",\ufffd")
	}
}

func TestDLQRefusesABadCommandLine(t *testing.T) {
	b, dlq := deadLetters(t, [3]string{"bad", "/queue/a", "1"})
	for want, args := range map[string][]string{
		"--reason is empty":          {"replay", "--reason", ""},
		"--to is empty":              {"replay", "--to", ""},
		"--limit must be at least 1": {"replay", "--limit", "0"},
		"not a single queue":         {"replay", "--to", "/topic/a"},
		"want a time such as":        {"replay", "--since", "yesterday"},
		"--timeout must":             {"replay", "--timeout", "0"},
		"name one dead-letter queue": {"list", "b.DLQ"},
		"unknown flag: --dry-run":    {"list", "--dry-run"},
	} {
		if code, _, stderr := dlq(args...); code != exitFailed || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit %d, %q; want %q", args, code, stderr, want)
		}
	}
	if code, _, stderr := execute(t.Context(), "dlq", "lsit"); code != exitFailed || !strings.Contains(stderr, "unknown command") {
		t.Errorf("dlq lsit: exit %d, %q", code, stderr)
	}
	testkit.Equal(t, "left", b.Depth("/queue/a.DLQ"), 1)
}
