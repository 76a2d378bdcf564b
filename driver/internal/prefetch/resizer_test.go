package prefetch

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/fault"
)

// A model is a queue and a driver's consumer of it. It fails the test for whatever a real
// broker would answer by reordering, by activating another consumer too early, or by crashing the queue.
type model struct {
	errorf       func(string, ...any)
	method       Method
	singleActive bool
	prefetch     int
	resizer      *Resizer
	inbox        chan *modelMessage
	failed       chan error

	// consumer is the driver's lock, which it holds across Settled and its own sending.
	consumer sync.Mutex

	mu         sync.Mutex
	queue      []int
	live       []*Window
	unacked    []*modelMessage
	unhandled  int // of those, not yet settled by the caller
	subscribes int
}

type modelMessage struct {
	driver.Delivery
	model  *model
	number int
	window *Window
	ticket Ticket
}

func newModel(errorf func(string, ...any), sub driver.Subscription, method Method, singleActive bool, messages int) *model {
	m := &model{errorf: errorf, method: method, singleActive: singleActive, prefetch: sub.Prefetch}
	m.inbox, m.failed = make(chan *modelMessage, 1<<16), make(chan error, 1)
	for i := range messages {
		m.queue = append(m.queue, i)
	}
	m.resizer = NewResizer(sub, method, m)
	_ = m.Subscribe(m.resizer.First())
	m.dispatchAfter(func() {})
	return m
}

// dispatchAfter applies change, and then delivers all that the windows have room for.
func (m *model) dispatchAfter(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	// An empty window is ActiveMQ's exclusive one.
	for len(m.queue) > 0 && !slices.ContainsFunc(m.live, func(w *Window) bool { return w.Size == 0 }) {
		var open []*Window
		for i, w := range m.live {
			if m.heldBy(w) < w.Size && (i == 0 || !m.singleActive) {
				open = append(open, w)
			}
		}
		if len(open) == 0 {
			break
		}
		if len(open) > 1 && m.method != HandBack {
			m.errorf("two windows have room at once")
		}
		d := &modelMessage{model: m, number: m.queue[0], window: open[0]}
		m.queue, m.unacked = m.queue[1:], append(m.unacked, d)
		if m.unhandled++; m.unhandled > m.prefetch {
			m.errorf("%d messages are unsettled under a Prefetch of %d", m.unhandled, m.prefetch)
		}
		d.ticket = m.resizer.Arrived(d.window, &d.Delivery, 1)
		m.inbox <- d
	}
}

func (m *model) heldBy(w *Window) (n int) {
	for _, d := range m.unacked {
		if d.window == w {
			n++
		}
	}
	return n
}

func (m *model) Subscribe(w *Window) error {
	m.consumer.Lock()
	defer m.consumer.Unlock()
	m.dispatchAfter(func() {
		m.subscribes++
		w.ID, m.live = strconv.Itoa(m.subscribes), append(m.live, w)
	})
	return nil
}

func (m *model) Cancel(w *Window) {
	m.consumer.Lock()
	defer m.consumer.Unlock()
	m.dispatchAfter(func() {
		active := m.singleActive && w == m.live[0]
		if m.live = slices.DeleteFunc(m.live, func(other *Window) bool { return other == w }); len(m.live) == 0 {
			m.errorf("the queue has no consumer")
		}
		switch {
		case m.method == HandBack:
			m.unacked = slices.DeleteFunc(m.unacked, func(d *modelMessage) bool {
				if d.window == w {
					m.queue, m.unhandled = append(m.queue, d.number), m.unhandled-1
				}
				return d.window == w
			})
			slices.Sort(m.queue)
		case active && (m.unhandled > 0 || m.method == OverlapWithProof):
			m.errorf("the single active consumer was cancelled, with %d messages unhandled", m.unhandled)
		}
	})
}

func (m *model) Sync(context.Context) error {
	time.Sleep(time.Millisecond)
	return nil
}

func (m *model) Fail(err error) { m.failed <- err }

func (d *modelMessage) Send() {
	m := d.model
	m.dispatchAfter(func() {
		at := slices.Index(m.unacked, d)
		if at < 0 {
			m.errorf("message %d was acknowledged after it was handed back", d.number)
			return
		}
		m.unacked = slices.Delete(m.unacked, at, at+1)
	})
}

func (m *model) receive(ctx context.Context) *modelMessage {
	if m.resizer.Ask(ctx) != nil {
		return nil
	}
	for {
		select {
		case d := <-m.inbox:
			if m.resizer.Took(&d.ticket, &d.Delivery) {
				return d
			}
		case <-ctx.Done():
			m.resizer.GaveUp()
			return nil
		}
	}
}

func (m *model) ack(d *modelMessage) {
	m.consumer.Lock()
	defer m.consumer.Unlock()
	m.mu.Lock()
	m.unhandled--
	m.mu.Unlock()
	if !m.resizer.Settled(&d.ticket, d) {
		d.Send()
	}
}

// work has workers handle messages until none has come for an hour, and returns their numbers
// in the order of receipt.
func (m *model) work(workers int, duration func(number int) time.Duration) (numbers []int) {
	var mu sync.Mutex
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for {
				ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
				d := m.receive(ctx)
				if cancel(); d == nil {
					return
				}
				mu.Lock()
				numbers = append(numbers, d.number)
				mu.Unlock()
				time.Sleep(duration(d.number))
				m.ack(d)
			}
		})
	}
	running.Wait()
	m.resizer.Close()
	return numbers
}

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func TestChangesOfWindowLoseNothingAndKeepTheOrder(t *testing.T) {
	paces := []time.Duration{0, time.Millisecond, 40 * time.Millisecond, 3 * time.Second, 10 * time.Minute}
	rapid.Check(t, func(draw *rapid.T) {
		const n, phase = 600, 100
		method := rapid.SampledFrom([]Method{Overlap, OverlapAtOnce, OverlapWithProof, HandBack}).Draw(draw, "method")
		singleActive := method == Overlap && rapid.Bool().Draw(draw, "single active")
		sub := driver.Subscription{Prefetch: rapid.IntRange(2, 80).Draw(draw, "prefetch"), Workers: rapid.SampledFrom([]int{1, 1, 2, 8}).Draw(draw, "workers")}
		phases := rapid.SliceOfN(rapid.SampledFrom(paces), n/phase, n/phase).Draw(draw, "paces")
		rapid.SyncTest(draw, func(draw *rapid.T) {
			m := newModel(draw.Errorf, sub, method, singleActive, n)
			got := m.work(sub.Workers, func(number int) time.Duration { return phases[number/phase] })
			if sub.Workers > 1 {
				slices.Sort(got)
			}
			if !slices.Equal(got, upTo(n)) || len(m.unacked) > 0 {
				draw.Errorf("handled %v, and left %d unacknowledged", got, len(m.unacked))
			}
		})
	})
}

func TestSteadyPaceTakesFewChanges(t *testing.T) {
	for _, method := range []Method{Overlap, OverlapWithProof, HandBack} {
		for _, workers := range []int{1, 8, 128} {
			for _, pace := range []time.Duration{0, 20 * time.Millisecond, time.Minute} {
				synctest.Test(t, func(t *testing.T) {
					m := newModel(t.Errorf, subscription(workers), method, false, 3000)
					if m.work(workers, func(int) time.Duration { return pace }); m.subscribes > 16 {
						t.Errorf("method %d, %d workers, %v each: %d subscriptions", method, workers, pace, m.subscribes)
					}
				})
			}
		}
	}
}

func TestSingleActiveConsumerOnRabbitMQ3EndsWithNoMessageInProgress(t *testing.T) {
	for _, workers := range []int{1, 4} {
		synctest.Test(t, func(t *testing.T) {
			m := newModel(t.Errorf, subscription(workers), OverlapWithProof, true, 1000)
			got := m.work(workers, func(int) time.Duration { return 5 * time.Millisecond })
			if len(m.failed) == 0 || !errors.Is(<-m.failed, fault.ErrNeedsFixedPrefetch) || len(got) > 50 {
				t.Errorf("%d workers: no fault.ErrNeedsFixedPrefetch within %d messages", workers, len(got))
			}
		})
	}
}

func TestSteadyTrickleIsNotTakenForASingleActiveConsumer(t *testing.T) {
	for every := 100 * time.Millisecond; every < 600*time.Millisecond; every += 5 * time.Millisecond {
		synctest.Test(t, func(t *testing.T) {
			m := newModel(t.Errorf, subscription(1), OverlapWithProof, false, 0)
			go func() {
				for i := range 300 {
					time.Sleep(every)
					m.dispatchAfter(func() { m.queue = append(m.queue, i) })
				}
			}()
			if got := m.work(1, func(int) time.Duration { return 0 }); len(m.failed) > 0 || len(got) != 300 {
				t.Errorf("with a message every %v, it ended after %d", every, len(got))
			}
		})
	}
}

func TestNarrowingKeepsNoWorkerIdleForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n, workers = 2000, 4
		m := newModel(t.Errorf, subscription(workers), HandBack, false, n)
		var mu sync.Mutex
		var last time.Time
		var longestGap time.Duration
		m.work(workers, func(number int) time.Duration {
			mu.Lock()
			defer mu.Unlock()
			if number > 0 {
				longestGap = max(longestGap, time.Since(last))
			}
			last = time.Now()
			return map[int]time.Duration{500: 8 * time.Second, 501: 10 * time.Minute}[number] + 20*time.Millisecond
		})
		if longestGap > 2*time.Second {
			t.Errorf("no handler started for %v", longestGap)
		}
	})
}

func TestCloseSendsWhatIsHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newModel(t.Errorf, subscription(1), OverlapWithProof, false, minSettled)
		for range minSettled {
			m.ack(m.receive(t.Context()))
			synctest.Wait() // or an abandoned change could end late, and put off the one that holds back
		}
		if len(m.unacked) != 1 {
			t.Fatalf("%d acknowledgements are held back; want 1", len(m.unacked))
		}
		if m.resizer.Close(); len(m.unacked) != 0 {
			t.Error("Close has not sent it")
		}
	})
}
