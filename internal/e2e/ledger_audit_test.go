package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/pool"
)

// totals are an audit's figures.
type totals struct {
	messages             int
	byFate               [fates]int
	durable, durableLost int // among those that succeeded
	otherLost            int // weaker ones that succeeded, with no kill since
	killed               int // weaker ones that succeeded, and were lost in a kill
	phantoms             int // arrived although not sent, rejected or rolled back
	unknownArrived       int
	duplicates, unmarked int
	ordered, outOfOrder  int
}

func (t *totals) add(o totals) {
	for f := range fates {
		t.byFate[f] += o.byFate[f]
	}
	t.messages += o.messages
	t.durable += o.durable
	t.durableLost += o.durableLost
	t.otherLost += o.otherLost
	t.killed += o.killed
	t.phantoms += o.phantoms
	t.unknownArrived += o.unknownArrived
	t.duplicates += o.duplicates
	t.unmarked += o.unmarked
	t.ordered += o.ordered
	t.outOfOrder += o.outOfOrder
}

func (t totals) String() string {
	return fmt.Sprintf("%d messages: %d succeeded (%d Durable), %d not sent, %d rejected, %d rolled back, %d unknown (%d arrived); "+
		"lost: %d Durable, %d others, %d non-persistent in kills; arrived although failed: %d; "+
		"duplicates: %d (%d unmarked after a kill); out of order: %d of %d",
		t.messages, t.byFate[succeeded], t.durable, t.byFate[notSent], t.byFate[rejected], t.byFate[rolledBack], t.byFate[unknown], t.unknownArrived,
		t.durableLost, t.otherLost, t.killed, t.phantoms, t.duplicates, t.unmarked, t.outOfOrder, t.ordered)
}

// audit compares what the senders were told with what arrived.
func (b *book) audit() (t totals, problems []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t = totals{messages: len(b.entries), durable: b.durable, duplicates: b.duplicates, unmarked: b.unmarked}
	for n := range b.entries {
		b.auditEntryLocked(&t, n)
	}
	for _, g := range b.groups {
		b.auditGroupLocked(g)
	}
	b.auditOrderLocked(&t)
	return t, b.problems
}

func (b *book) auditEntryLocked(t *totals, n int) {
	e := &b.entries[n]
	t.byFate[e.fate]++
	switch arrived := e.arrivals > 0; {
	case e.fate == pending:
		b.problemLocked("message %d has no outcome", n)
	case e.fate == unknown && arrived:
		t.unknownArrived++
	case e.fate != succeeded && arrived:
		t.phantoms++
		b.problemLocked("message %d (%v) arrived although it failed: %v", n, e.guarantee, e.err)
	case e.fate != succeeded, arrived:
	case !b.owedLocked(e):
		t.killed++
	case e.guarantee == pool.Durable:
		t.durableLost++
		b.problemLocked("message %d (%v) was lost", n, e.guarantee)
	default:
		t.otherLost++
		b.problemLocked("message %d (%v, refused by the broker: %t) was lost", n, e.guarantee, e.refused)
	}
}

func (b *book) auditGroupLocked(g group) {
	if len(g.numbers) == 0 {
		if !g.atomic {
			b.problemLocked("Flush failed for no message: %v", g.err)
		}
		return
	}
	arrived, missing := 0, 0
	for _, n := range g.numbers {
		// A broker that goes on after refusing a message commits the rest.
		if e := &b.entries[n]; e.arrivals > 0 {
			arrived++
		} else if !g.atomic || !e.refused {
			missing++
		}
	}
	first := &b.entries[g.numbers[0]]
	switch lasts := first.guarantee == pool.Durable || first.kills == b.kills; {
	case g.atomic && lasts && arrived > 0 && missing > 0:
		b.problemLocked("only %d messages of the transaction %v arrived; Commit returned %v", arrived, g.numbers, g.err)
	case !g.atomic && missing == 0:
		b.problemLocked("all of %v arrived although Flush failed: %v", g.numbers, g.err)
	}
}

// A message that failed has no place in the order, since its sender went on
// while it may have been under way.
func (b *book) auditOrderLocked(t *totals) {
	type lane struct {
		stream, listener int
		guarantee        pool.Guarantee
	}
	last, compared := map[lane]int{}, make([]bool, len(b.entries))
	for _, a := range b.order {
		e := &b.entries[a.number]
		if e.fate != succeeded {
			continue
		}
		if !compared[a.number] {
			compared[a.number] = true
			t.ordered++
		}
		l := lane{e.stream, a.listener, e.guarantee}
		if a.number < last[l] {
			t.outOfOrder++
			b.problemLocked("message %d (%v) arrived after %d, from the same sender", a.number, e.guarantee, last[l])
		}
		last[l] = a.number
	}
}

// check fails the test for each problem that the audit finds.
func (b *book) check(t *testing.T, name string) totals {
	t.Helper()
	const shown = 10
	sum, problems := b.audit()
	t.Logf("%s: %v", name, sum)
	if len(problems) > 0 {
		t.Errorf("%s: %d problems with -seed %d, the first of them:\n%s", name, len(problems), *seed, strings.Join(problems[:min(len(problems), shown)], "\n"))
	}
	if sum.durable == 0 {
		t.Errorf("%s: no Durable message was confirmed, which proves nothing", name)
	}
	if sum.ordered < sum.durable/2 {
		t.Errorf("%s: the order of only %d messages is known, which proves nothing", name, sum.ordered)
	}
	return sum
}

// A clean audit means something only if a broken promise would show.
func TestAuditFindsEachBrokenPromise(t *testing.T) {
	first, second := delivery{body: body(0, 4)}, delivery{body: body(1, 4)}
	both := []int{0, 1}
	confirmed := func(b *book) { b.record(succeeded, nil, both...) }
	failed := func(err error) func(*book) { return func(b *book) { b.returned(0, err); b.returned(1, err) } }
	for _, c := range []struct {
		want     string
		told     func(*book)
		arrivals []delivery
	}{
		{"", confirmed, []delivery{first, second, {body: first.body, redelivered: true}}},
		{"", failed(pool.ErrOutcomeUnknown), []delivery{second}},
		{"was lost", confirmed, []delivery{first}},
		{"although it failed", failed(pool.ErrNotSent), []delivery{first}},
		{"although it failed", failed(pool.ErrRejected), []delivery{first}},
		{"without a redelivery", confirmed, []delivery{first, second, first}},
		{"stored twice", confirmed, []delivery{first, second, {body: first.body, id: "other", redelivered: true}}},
		{"arrived after", confirmed, []delivery{second, first}},
		{"nobody sent", confirmed, []delivery{first, second, {body: body(1, 3)}}},
		{"0 classes", failed(errors.New("bare")), nil},
		{"2 classes", failed(errors.Join(pool.ErrNotSent, pool.ErrRejected)), nil},
		{"no outcome", func(*book) {}, nil},
		{"of the transaction", func(b *book) { b.committed(both, pool.ErrOutcomeUnknown) }, []delivery{first}},
		{"although Flush failed", func(b *book) { b.flushed(both, pool.ErrNotSent) }, []delivery{first, second}},
	} {
		b := newBook()
		for range both {
			b.issue(1, pool.Durable, 4)
		}
		c.told(b)
		for _, d := range c.arrivals {
			b.arrived(d)
		}
		_, problems := b.audit()
		if got := strings.Join(problems, "\n"); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("the audit found %q, want %q", got, c.want)
		}
	}
}
