package pool_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	mem "github.com/brokerpool/brokerpool/internal/testkit/memdriver"
	"github.com/brokerpool/brokerpool/pool"
)

func TestEachLevelKeepsWhatItNames(t *testing.T) {
	type tiers struct{ connections, sessions, producers int }
	want := map[cachelevel.Level]struct{ opened, kept, hits tiers }{
		cachelevel.None:       {tiers{5, 5, 5}, tiers{0, 0, 0}, tiers{0, 0, 0}},
		cachelevel.Connection: {tiers{1, 5, 5}, tiers{1, 0, 0}, tiers{4, 0, 0}},
		cachelevel.Session:    {tiers{1, 1, 5}, tiers{1, 1, 0}, tiers{0, 4, 0}},
		cachelevel.Producer:   {tiers{1, 1, 1}, tiers{1, 1, 1}, tiers{0, 4, 4}},
		cachelevel.Consumer:   {tiers{1, 1, 1}, tiers{1, 1, 1}, tiers{0, 4, 4}},
		cachelevel.Auto:       {tiers{1, 1, 1}, tiers{1, 1, 1}, tiers{0, 4, 4}},
	}
	for level, want := range want {
		for way, send := range map[string]func(*testkit.Rig){
			"loan":     func(r *testkit.Rig) { r.Use(testkit.Queue) },
			"template": func(r *testkit.Rig) { _ = r.Send("x", pool.Durable) },
		} {
			t.Run(level.String()+"/"+way, func(t *testing.T) {
				testkit.InMemory(t, pool.Config{CacheLevel: level}, func(t *testing.T, r *testkit.Rig) {
					for range 5 {
						send(r)
					}
					b, s := r.Memory, r.Factory.Stats()
					testkit.Equal(t, "messages", len(b.Received(testkit.Queue)), 5)
					testkit.Equal(t, "opened", tiers{b.Calls(mem.Connect), b.Calls(mem.OpenSession), b.Calls(mem.OpenProducer)}, want.opened)
					testkit.Equal(t, "connections at the broker", len(b.Conns()), want.kept.connections)
					testkit.Equal(t, "sessions closed", b.Calls(mem.CloseSession), want.opened.sessions-want.kept.sessions)
					testkit.Equal(t, "Stats", s, pool.Stats{
						Connections: pool.TierStats{Open: want.kept.connections, Opens: int64(want.opened.connections), Hits: int64(want.hits.connections), Waits: int64(want.opened.connections)},
						Sessions:    pool.TierStats{Open: want.kept.sessions, Opens: int64(want.opened.sessions), Hits: int64(want.hits.sessions)},
						Producers:   pool.TierStats{Open: want.kept.producers, Opens: int64(want.opened.producers), Hits: int64(want.hits.producers)},
					})
				})
			})
		}
	}
}

func TestOnlyLevelNoneDialsAgainOverSTOMP(t *testing.T) {
	testkit.AtEveryLevel(t, func(t *testing.T, level cachelevel.Level) {
		r := testkit.Embedded(t, pool.Config{CacheLevel: level}, testbroker.Config{})
		testkit.Equal(t, "connections after New", r.Embedded.Stats().ConnectionsOpened, 0)
		for range 5 {
			r.Use(testkit.Queue)
		}
		want := int64(1)
		if level == cachelevel.None {
			want = 5
		}
		testkit.Equal(t, "connections", r.Embedded.Stats().ConnectionsOpened, want)
		testkit.Equal(t, "messages", r.Embedded.Depth(testkit.Queue), 5)
	})
}

func TestLevelNoneNeverReusesAConnection(t *testing.T) {
	testkit.InMemory(t, pool.Config{CacheLevel: cachelevel.None, MaxConnections: 3}, func(t *testing.T, r *testkit.Rig) {
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() {
				for range 20 {
					r.Use(testkit.Queue)
				}
			})
		}
		wg.Wait()
		testkit.Equal(t, "hits", r.Factory.Stats().Connections.Hits, 0)
		testkit.Equal(t, "dials", r.Memory.Calls(mem.Connect), 200)
		if peak := r.Memory.Peak(); peak > 3 {
			t.Fatalf("%d connections at once", peak)
		}
	})
}

func TestLevelNoneClosesWhatWasDialledForACallerWhoLeft(t *testing.T) {
	testkit.InMemory(t, pool.Config{CacheLevel: cachelevel.None}, func(t *testing.T, r *testkit.Rig) {
		r.Memory.Set(mem.Connect, mem.Delay(time.Second))
		_, err := r.Factory.Session(testkit.Within(t, time.Millisecond))
		testkit.Is(t, err, context.DeadlineExceeded)
		testkit.Pass(time.Second)
		testkit.Equal(t, "connections", len(r.Memory.Conns()), 0)
	})
}

func TestBorrowersShareTheOneConnectionAllowed(t *testing.T) {
	r := testkit.Embedded(t, pool.Config{MaxConnections: 1}, testbroker.Config{})
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() {
			for range 10 {
				r.Use(testkit.Queue)
			}
		})
	}
	wg.Wait()
	testkit.Equal(t, "connections", r.Embedded.Stats().ConnectionsOpened, 1)
	testkit.Equal(t, "messages", r.Embedded.Depth(testkit.Queue), 100)
}

func TestTheLeastRecentlyUsedProducerGivesWay(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxProducersPerSession: 2}, func(t *testing.T, r *testkit.Rig) {
		r.Use("A", "B", "C", "A")
		testkit.Equal(t, "opened", r.Memory.Calls(mem.OpenProducer), 4)
		testkit.Equal(t, "closed", r.Memory.Calls(mem.CloseProducer), 2)
		r.Use("queue://C", "B", "/queue/C")
		testkit.Equal(t, "Stats", r.Factory.Stats().Producers, pool.TierStats{Open: 2, Opens: 5, Hits: 2, Evictions: 3})
	})
}

func TestAProducerHandleOutlivesItsEviction(t *testing.T) {
	testkit.InMemoryAtEveryLevel(t, pool.Config{MaxProducersPerSession: 1}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		a, b := r.Producer(s, "a"), r.Producer(s, "b")
		for _, p := range []*pool.Producer{a, b, a} {
			testkit.OK(t, p.Send(t.Context(), pool.Message{}))
		}
		r.Return(s)
		testkit.Equal(t, "messages", [2]int{len(r.Memory.Received("/queue/a")), len(r.Memory.Received("/queue/b"))}, [2]int{2, 1})
	})
}

func TestADeadProducerAloneIsRebuilt(t *testing.T) {
	testkit.InMemory(t, pool.Config{}, func(t *testing.T, r *testkit.Rig) {
		s := r.Borrow()
		p := r.Producer(s, testkit.Queue)
		r.Memory.Set(mem.Send, func(context.Context, *mem.Conn) error {
			r.Memory.Conns()[0].Sessions()[0].BreakProducers()
			return nil
		})
		testkit.Failed(t, p.Send(t.Context(), pool.Message{}), pool.ErrNotSent, mem.ErrBroken)
		r.Memory.Set(mem.Send, nil)
		testkit.OK(t, p.Send(t.Context(), pool.Message{}))
		r.Return(s)
		testkit.Equal(t, "producers", r.Factory.Stats().Producers, pool.TierStats{Open: 1, Opens: 2, Evictions: 1})
		testkit.Equal(t, "sessions", r.Memory.Calls(mem.OpenSession), 1)
	})
}

func TestASessionThatDiedInTheCacheIsNotLent(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 1, MaxSessionsPerConnection: 1}, func(t *testing.T, r *testkit.Rig) {
		r.Use(testkit.Queue)
		dead := r.Memory.Conns()[0].Sessions()[0]
		dead.Break()
		s := r.Borrow()
		if testkit.Underlying(t, s) == dead {
			t.Fatal("the dead session was lent")
		}
		stats := r.Factory.Stats()
		testkit.Equal(t, "sessions", stats.Sessions, pool.TierStats{Open: 1, Opens: 2, Evictions: 1})
		testkit.Equal(t, "producers", stats.Producers, pool.TierStats{Opens: 1, Evictions: 1})
		testkit.Equal(t, "most sessions at once", dead.Conn.Peak(), 1)
	})
}

func TestStatsCountEachEvictionOnce(t *testing.T) {
	testkit.InMemory(t, pool.Config{MaxConnections: 1}, func(t *testing.T, r *testkit.Rig) {
		held := r.Borrow()
		r.Producer(held, "held")
		r.Use("cached", "cached too")
		testkit.OK(t, r.Send("x", pool.Durable))
		r.Memory.BreakAll()
		synctest.Wait()
		r.Return(held)
		r.Use()
		s := r.Factory.Stats()
		testkit.Equal(t, "evictions", [3]int64{s.Connections.Evictions, s.Sessions.Evictions, s.Producers.Evictions}, [3]int64{1, 3, 4})
		testkit.Equal(t, "open", [3]int{s.Connections.Open, s.Sessions.Open, s.Producers.Open}, [3]int{1, 1, 0})
	})
}

func TestNewNamesTheSettingThatIsWrong(t *testing.T) {
	for name, cfg := range map[string]pool.Config{
		"CacheLevel":               {CacheLevel: "3"},
		"MaxConnections":           {MaxConnections: -1},
		"MinConnections 3":         {MinConnections: 3, MaxConnections: 2},
		"CacheLevel none":          {MinConnections: 1, CacheLevel: cachelevel.None},
		"MaxSessionsPerConnection": {MaxSessionsPerConnection: -1},
		"MaxProducersPerSession":   {MaxProducersPerSession: -1},
		"ReconnectDelay":           {ReconnectDelay: time.Minute, MaxReconnectDelay: time.Second},
	} {
		_, err := pool.New(new(mem.Broker), cfg)
		testkit.Is(t, err, pool.ErrInvalid)
		testkit.Says(t, err, name)
	}
	_, err := pool.New(nil, pool.Config{})
	testkit.Is(t, err, pool.ErrInvalid)
}
