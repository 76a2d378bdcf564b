package tune

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/consumer"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// A listenerSize is the part of a listener's configuration that is searched.
type listenerSize struct {
	level    cachelevel.Level
	workers  int
	batch    int // 1 for a Handler, which takes no batches
	prefetch int // 0 for the default
}

var listenerDefaults = listenerSize{level: cachelevel.Consumer, workers: 1, batch: 1}

// listenerLevels are in the order that settles a tie. A listener keeps no producer, so
// that level would be the same as session.
var listenerLevels = []cachelevel.Level{cachelevel.Consumer, cachelevel.Session, cachelevel.Connection, cachelevel.None}

// config leaves out what is the default.
func (c listenerSize) config(destination string) consumer.Config {
	cfg := consumer.Config{Destination: destination, Prefetch: c.prefetch}
	if c.workers > 1 {
		cfg.Concurrency = c.workers
	}
	if c.level != cachelevel.Consumer {
		cfg.CacheLevel = c.level
	}
	return cfg
}

func (c listenerSize) batchConfig() consumer.BatchConfig {
	return consumer.BatchConfig{MaxSize: c.batch}
}

// source returns the arguments that stand between the factory and the handler in a
// call of consumer.New, or with batches of consumer.NewBatch.
func (c listenerSize) source(destination string) string {
	if c.batch > 1 {
		return literal(c.config(destination)) + ", " + literal(c.batchConfig())
	}
	return literal(c.config(destination))
}

// inHand is how many messages the workers can handle at once.
func (c listenerSize) inHand() int { return c.workers * c.batch }

// defaultPrefetch is the least that the default allows on any protocol.
func (c listenerSize) defaultPrefetch() int { return max(engine.DefaultPrefetch, 2*c.inHand()) }

// compare prefers the default level, then no batches, since those need another handler,
// then fewer workers, and then the default prefetch.
func (c listenerSize) compare(other listenerSize) int {
	return cmp.Or(slices.Index(listenerLevels, c.level)-slices.Index(listenerLevels, other.level),
		c.batch-other.batch, c.workers-other.workers, c.prefetch-other.prefetch)
}

func (c listenerSize) String() string {
	s := c.workersPhrase()
	if c.prefetch > 0 {
		s += " and " + c.prefetchPhrase()
	}
	if c.level != cachelevel.Consumer {
		s += " at level " + c.level.String()
	}
	return s
}

func (c listenerSize) label() string { return c.String() }

func (c listenerSize) workersPhrase() string {
	if c.batch > 1 {
		return report.Count(c.workers, "worker") + " for " + c.batchPhrase()
	}
	return report.Count(c.workers, "worker")
}

func (c listenerSize) batchPhrase() string {
	if c.batch > 1 {
		return fmt.Sprint("batches of ", c.batch)
	}
	return "no batches"
}

func (c listenerSize) prefetchPhrase() string {
	if c.prefetch > 0 {
		return "a prefetch of " + report.Number(float64(c.prefetch), 0)
	}
	return "the default prefetch"
}

// row has no batch_size without batches, and no prefetch for the default.
func (c listenerSize) row() report.Row {
	row := report.Row{"cache_level": c.level.String(), "concurrency": c.workers}
	if c.batch > 1 {
		row["batch_size"] = c.batch
	}
	if c.prefetch > 0 {
		row["prefetch"] = c.prefetch
	}
	return row
}
