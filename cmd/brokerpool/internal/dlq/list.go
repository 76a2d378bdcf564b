package dlq

import (
	"context"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/pool"
)

// The most bytes of a body, and of any other text, that a listing keeps.
const (
	maxBodyStart = 200
	maxText      = 1 << 10
)

var listColumns = []report.Column{
	{Key: "reason", Heading: "reason"},
	{Key: "origin", Heading: "origin"},
	{Key: "attempts", Heading: "attempts"},
	{Key: "time", Heading: "time"},
	{Key: "body", Heading: "body"},
	{Key: "body_bytes"},
	{Key: "message_id"},
	{Key: "partial"},
}

// List returns a row for each message that the filter chooses, and removes none. With an
// error it returns those that it has read. Nothing is printed meanwhile, so that a slow
// reader of the output does not keep messages from the queue's consumers.
func (q *Queue) List(ctx context.Context) (report.Table, error) {
	table := report.Table{Columns: listColumns}
	err := q.scan(ctx, toLook, q.state.Depth, func(s *scan) {
		for q.Limit <= 0 || len(table.Rows) < q.Limit {
			l := s.next(ctx)
			if l == nil {
				return
			}
			if q.chooses(l) {
				table.Rows = append(table.Rows, l.row())
			}
			s.leave(l)
		}
	})
	return table, err
}

// row refers to none of l's memory.
func (l *letter) row() report.Row {
	row := report.Row{
		"body":    start(string(l.Body[:min(len(l.Body), maxBodyStart+1)]), maxBodyStart),
		"partial": l.checkCopied() != nil || l.Partial != nil || l.Err != nil,
	}
	if l.Err == nil {
		row["body_bytes"] = len(l.Body)
	}
	for key, text := range map[string]string{"reason": l.reason(), "origin": l.origin(), "message_id": l.MessageID} {
		if text != "" {
			row[key] = start(text, maxText)
		}
	}
	if n, err := strconv.Atoi(l.Header.Get(pool.DeadLetterAttempts)); err == nil {
		row["attempts"] = n
	}
	if at := l.failedAt(); !at.IsZero() {
		row["time"] = at.UTC().Format(time.RFC3339)
	}
	return row
}

// start returns a copy of at most n bytes of s, which splits no character.
func start(s string, n int) string {
	if len(s) <= n {
		return strings.Clone(s)
	}
	for least := n - utf8.UTFMax + 1; n > least && !utf8.RuneStart(s[n]); {
		n--
	}
	return strings.Clone(s[:n])
}
