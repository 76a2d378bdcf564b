package dlq

import (
	"strings"
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestListShowsWhatAListenerWrote(t *testing.T) {
	r := embedded(t)
	body := "x" + strings.Repeat("é", 500)
	r.Put(r.Queue, body)
	before := time.Now().Truncate(time.Second)
	r.reject(r.Queue)
	row := r.list(Options{})[0]
	if at, err := time.Parse(time.RFC3339, row["time"].(string)); err != nil || at.Before(before) || at.After(time.Now()) {
		t.Errorf("it failed at %v: %v", row["time"], err)
	}
	delete(row, "time")
	testkit.Equal(t, "row", row, report.Row{
		"reason": "no stock", "origin": r.Queue, "attempts": 1, "body": body[:199], "body_bytes": len(body), "partial": false,
	})
	r.Holds(r.DeadLetters, body)
}

func TestListReadsTheFirstReleasesLettersAndStrangers(t *testing.T) {
	r := embedded(t)
	quoted := firstRelease("b", "bad", r.Queue)
	quoted.Header["dlq-headers"] = `map["a":"b"] content-type="" correlation-id="" reply-to=""`
	r.store(firstRelease("a", "bad", r.Queue), quoted, pool.Message{Body: []byte("c")})
	testkit.Equal(t, "rows", r.list(Options{}), []report.Row{
		{"reason": "bad", "origin": r.Queue, "attempts": 5, "body": "a", "body_bytes": 1, "partial": false},
		{"reason": "bad", "origin": r.Queue, "attempts": 5, "body": "b", "body_bytes": 1, "partial": true},
		{"body": "c", "body_bytes": 1, "partial": false},
	})
}

func TestListWarnsBeforeItSubscribes(t *testing.T) {
	r := embedded(t)
	r.OnFrames("SUBSCRIBE", testbroker.Action{Refuse: "not allowed"})
	_, err := r.tryList(Options{})
	testkit.Says(t, err, "not allowed")
	if len(r.warnings) != 1 || !strings.Contains(r.warnings[0], "delivery limit") {
		t.Errorf("the warnings are %q", r.warnings)
	}
}

func TestAFilterNeedsAllOfItsConditions(t *testing.T) {
	r := embedded(t)
	noon := time.Date(2020, 1, 2, 12, 0, 0, 0, time.UTC)
	timed := firstRelease("pear", "timeout", "/queue/b")
	timed.Header[pool.DeadLetterTime] = "2020-01-02T12:00:00.000Z"
	r.store(firstRelease("apple", "timeout", "/queue/a"), timed, firstRelease("timeout", "no stock", "/queue/ab"))
	for want, f := range map[string]Filter{
		"apple pear timeout": {Text: "timeout"},
		"apple pear":         {Reason: "time"},
		"apple":              {Origin: "a"},
		"pear":               {Since: noon, Until: noon.Add(time.Second)},
		"timeout":            {Text: "/queue/a", Reason: "stock"},
		"":                   {Until: noon},
	} {
		testkit.Equal(t, "chosen", strings.Join(bodies(r.list(Options{Filter: f})), " "), want)
	}
	testkit.Equal(t, "limited", bodies(r.list(Options{Limit: 2})), []string{"apple", "pear"})
}

func TestOnlyASingleQueueIsRead(t *testing.T) {
	r := embedded(t)
	for _, r.DeadLetters = range []string{"/topic/a", "a,b", "a.*", "a.>", "/temp-queue/a"} {
		_, err := r.tryList(Options{})
		testkit.Says(t, err, "not a single queue")
	}
}
