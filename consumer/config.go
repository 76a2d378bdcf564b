package consumer

import (
	"cmp"
	"time"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/engine"
)

// Config describes a [Listener]. Only Destination is required. A negative
// timeout turns that timeout off.
type Config struct {
	// Destination is the queue or topic.
	Destination string

	// Concurrency is how many handlers may run at once. The default is 1, which
	// keeps messages in order.
	Concurrency int

	// MaxConcurrency, if above Concurrency, lets workers be added while all are
	// busy.
	MaxConcurrency int

	// WorkerIdleTimeout ends an added worker once there has been one to spare
	// for this long. The default is 10 s.
	WorkerIdleTimeout time.Duration

	// CacheLevel is what is kept between messages. The default is
	// [cachelevel.Consumer]: one subscription, which all workers share. Below
	// that, each worker subscribes for one message at a time, so a topic needs a
	// DurableName and gets one worker.
	CacheLevel cachelevel.Level

	// Prefetch bounds the messages that have been delivered and not yet
	// acknowledged. The default is 256 or twice the workers, whichever is more;
	// when Transacted, twice the workers.
	Prefetch int

	// PrefetchBytes bounds the bodies that wait in memory for a worker. One
	// message is always let through. The default is 16 MiB.
	PrefetchBytes int

	// Selector has the broker filter messages, in JMS's SQL syntax.
	Selector string

	// DurableName has the broker keep a topic's messages under this name while
	// the listener is away.
	DurableName string

	// ClientID is the identity that the broker files DurableName under. The
	// default is DurableName itself.
	ClientID string

	// Transacted makes what a handler sends through its [Delivery] atomic with
	// the acknowledgement. Where the broker cannot, Run returns
	// pool.ErrUnsupported. A topic needs a DurableName.
	Transacted bool

	// MaxAttempts is how often a handler is tried before its message goes to
	// the dead-letter queue. The default is 5.
	MaxAttempts int

	// RetryDelay is the wait after the first attempt. It doubles after each
	// one, up to MaxRetryDelay. The defaults are 100 ms and 30 s.
	RetryDelay    time.Duration
	MaxRetryDelay time.Duration

	// DeadLetterDestination is the queue for messages whose handler kept
	// failing. The default is the destination's name with ".DLQ" added.
	DeadLetterDestination string

	// DrainTimeout is how long running handlers keep their context after Run's
	// has ended. The default is 30 s.
	DrainTimeout time.Duration
}

// settings is a Config that has been checked, with its defaults filled in.
type settings struct {
	Config
	source engine.Source
	// fleeting says that the broker forgets an unacknowledged message when the
	// subscription ends.
	fleeting bool
}

func (c Config) settings() (settings, error) {
	switch {
	case !c.CacheLevel.Valid():
		return settings{}, engine.Invalid("CacheLevel %q is unknown; use a constant from package cachelevel, or cachelevel.Parse", string(c.CacheLevel))
	case c.Concurrency < 0:
		return settings{}, engine.Invalid("Concurrency %d is negative", c.Concurrency)
	case c.MaxConcurrency != 0 && c.MaxConcurrency < max(c.Concurrency, 1):
		return settings{}, engine.Invalid("MaxConcurrency %d is below Concurrency %d", c.MaxConcurrency, max(c.Concurrency, 1))
	case c.MaxAttempts < 0:
		return settings{}, engine.Invalid("MaxAttempts %d is negative", c.MaxAttempts)
	case c.RetryDelay < 0 || c.MaxRetryDelay < 0:
		return settings{}, engine.Invalid("RetryDelay %v and MaxRetryDelay %v must not be negative", c.RetryDelay, c.MaxRetryDelay)
	}
	c.Concurrency = max(c.Concurrency, 1)
	c.MaxConcurrency = max(c.MaxConcurrency, c.Concurrency)
	c.WorkerIdleTimeout = cmp.Or(c.WorkerIdleTimeout, 10*time.Second)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 5)
	c.RetryDelay = cmp.Or(c.RetryDelay, 100*time.Millisecond)
	c.MaxRetryDelay = cmp.Or(c.MaxRetryDelay, max(30*time.Second, c.RetryDelay))
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 30*time.Second)
	if c.Prefetch == 0 {
		// A commit's receipt comes behind the prefetched messages, so a
		// transacted listener has to read them all, however large they are.
		if c.Prefetch = 2 * min(c.MaxConcurrency, engine.MaxPrefetch/2); !c.Transacted {
			c.Prefetch = max(c.Prefetch, engine.DefaultPrefetch)
		}
	}

	source, err := engine.ConsumerConfig{
		Destination: c.Destination, Prefetch: c.Prefetch, PrefetchBytes: c.PrefetchBytes, Selector: c.Selector,
		DurableName: c.DurableName, ClientID: c.ClientID, DeadLetterDestination: c.DeadLetterDestination,
	}.Source()
	if err != nil {
		return settings{}, err
	}
	source.Workers = min(c.MaxConcurrency, engine.MaxPrefetch)
	s := settings{Config: c, source: source, fleeting: engine.QueueName(source.Destination) == "" && c.DurableName == ""}
	if s.fleeting && c.Transacted {
		return settings{}, engine.Invalid("Transacted would lose what %v has delivered whenever a commit fails; set DurableName", source.Destination)
	}
	if s.sharesSubscription() {
		return s, nil
	}
	if s.fleeting {
		return settings{}, engine.Invalid("CacheLevel %v would miss what is published to %v between subscriptions; use level consumer, or set DurableName",
			c.CacheLevel, source.Destination)
	}
	s.source.Once, s.source.Prefetch = true, 1
	if source.ClientID != "" {
		s.Concurrency, s.MaxConcurrency = 1, 1 // one connection at a time can hold that identity
	}
	return s, nil
}

func (s *settings) sharesSubscription() bool { return s.CacheLevel.Keeps(cachelevel.Consumer) }

// retryDelay returns the wait after the given number of failures.
func (s *settings) retryDelay(failures int) time.Duration {
	d := min(s.RetryDelay, s.MaxRetryDelay)
	for ; failures > 1 && d < s.MaxRetryDelay; failures-- {
		d += min(d, s.MaxRetryDelay-d)
	}
	return d
}
