package stompdriver

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/internal/base"
	"github.com/brokerpool/brokerpool/driver/internal/rabbitmq"
	"github.com/brokerpool/brokerpool/internal/stomp"
)

// RabbitMQ confirms a SEND that no queue takes, and its STOMP plugin declares a queue only the
// first time that a connection names it. So each dead letter is preceded by a declaration of its
// own, or one that came after the queue was deleted would be lost.
var rabbitMQDeadLetters = deadLetterRules{
	isQueue: rabbitmq.IsQueue,
	queue:   rabbitmq.DeadLetterQueue,
	declare: rabbitMQDeclareDeadLetters,
	unlimited: func(ctx context.Context, c *conn, queue driver.Destination) bool {
		args, _ := c.prober.inspect(ctx, queue) // arguments that are unknown count as a limit
		return args.Unlimited(c.version.Major == 3)
	},
	checkByBroker: rabbitMQCheckByBroker,
	checkNack: func(m *message) error {
		if m.consumer.sub.DeadLetter == driver.ByCopy {
			return rabbitmq.ErrNotByBroker
		}
		return nil
	},
}

func rabbitMQCheckByBroker(ctx context.Context, c *conn, sub driver.Subscription) error {
	if sub.DeadLetter == driver.ByBrokerUnchecked {
		return nil
	}
	find := func(to rabbitmq.Route) error {
		if to.Kind == rabbitmq.Exchange {
			return c.prober.findExchange(ctx, to.Exchange)
		}
		return c.prober.findQueue(ctx, to.Key)
	}
	name := rabbitMQQueueName(sub.Destination)
	switch {
	case sub.Arguments != nil && (*sub.Arguments)[rabbitmq.DeadLetterExchangeArgument] != nil:
		// SUBSCRIBE declares the queue so, or fails.
		return rabbitmq.CheckDeadLetterExchange(name, rabbitmq.Arguments(*sub.Arguments), nil, find)
	case fromExchange(sub.Destination):
		return rabbitmq.ErrOwnQueue
	}
	args, err := c.prober.inspect(ctx, rabbitMQExisting(sub.Destination))
	return rabbitmq.CheckDeadLetterExchange(name, args, err, find)
}

// deadLetterQueues is what a session has learnt about RabbitMQ's dead-letter queues.
type deadLetterQueues struct {
	mu           sync.Mutex
	plans        map[string]*declarationPlan // by the queue's name
	declarations int64                       // made on the session's connection
}

// A declarationPlan says how a dead-letter queue is declared.
type declarationPlan struct {
	turn chan struct{} // holds a token while the rest is in use
	made bool
	rabbitmq.Declaration
	// fits says that the queue has just these settings. It may have some that STOMP cannot state.
	fits bool
}

// maxDeclarations bounds the spellings that the plugin has to remember for one connection.
const maxDeclarations = 1 << 14

// dropsLineBreaks matches the versions whose plugin is known to remember a name as it was written,
// while the broker drops the line breaks from it.
var dropsLineBreaks = regexp.MustCompile(`^RabbitMQ/(3\.\d+|4\.[0-2])\.`)

func rabbitMQDeclareDeadLetters(ctx context.Context, s *session, from, queue driver.Destination) (driver.Destination, error) {
	c := s.conn
	name, existing := rabbitMQQueueName(queue), rabbitMQExisting(queue)
	if queue.Kind != driver.Queue {
		return existing, c.prober.findQueue(ctx, name)
	}
	// STOMP cannot lift a quorum queue's delivery limit, so what reaches it goes on to a classic queue.
	overflow, _ := rabbitmq.DeadLetterQueue(driver.Destination{Name: name}, driver.Destination{}) // the default never fails
	args, err := s.ensureQueue(ctx, name, func() (rabbitmq.Arguments, error) {
		if fromExchange(from) {
			return nil, nil
		}
		source, err := c.prober.inspect(ctx, from)
		args := rabbitmq.DeadLetterArguments(source, c.version.Major == 3)
		if _, ok := args[rabbitmq.DeliveryLimitArgument]; ok {
			delete(args, rabbitmq.DeliveryLimitArgument)
			args[rabbitmq.DeadLetterExchangeArgument], args[rabbitmq.DeadLetterKeyArgument] = "", overflow.Name
		}
		return args, rabbitmq.Unanswered(err)
	})
	if err == nil && args[rabbitmq.DeadLetterKeyArgument] == overflow.Name {
		_, err = s.ensureQueue(ctx, overflow.Name, func() (rabbitmq.Arguments, error) {
			return rabbitmq.Arguments{rabbitmq.QueueTypeArgument: rabbitmq.Classic}, nil
		})
	}
	return existing, err
}

// ensureQueue makes a queue exist by the session's next SEND. arguments is called for those of a
// new one. It returns those that the queue has, if they are known.
func (s *session) ensureQueue(ctx context.Context, name string, arguments func() (rabbitmq.Arguments, error)) (rabbitmq.Arguments, error) {
	c := s.conn
	d, fits, err := s.deadLetters.plan(name).get(ctx, c.prober, name, arguments)
	if err != nil {
		return nil, err
	}
	spelling, ok := s.deadLetters.respell(name)
	if !ok {
		_ = s.Close(ctx) // the pool then makes another connection
		return nil, base.ErrSessionClosed
	}
	if fits && c.enc.escaping == stomp.Escaping12 && len(spelling) <= rabbitmq.MaxName && dropsLineBreaks.MatchString(c.server) {
		return d.Arguments, c.w.post(func(b []byte) []byte { return appendDeclareLocked(b, c, spelling, d) })
	}
	if err := c.prober.declare(ctx, name, d); !rabbitmq.Differs(err) {
		return d.Arguments, err
	}
	return nil, nil
}

func (q *deadLetterQueues) plan(name string) *declarationPlan {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.plans[name] == nil {
		if q.plans == nil {
			q.plans = make(map[string]*declarationPlan)
		}
		q.plans[name] = &declarationPlan{turn: make(chan struct{}, 1)}
	}
	return q.plans[name]
}

var binaryAsLineBreaks = strings.NewReplacer("0", "\r", "1", "\n")

// respell returns name with line breaks that the connection has not seen after it, so that the
// plugin declares the queue again. It reports false after maxDeclarations.
func (q *deadLetterQueues) respell(name string) (string, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.declarations++
	return name + binaryAsLineBreaks.Replace(strconv.FormatInt(q.declarations, 2)), q.declarations < maxDeclarations
}

// get returns the plan. The first call makes it, and creates the queue if it is missing.
func (p *declarationPlan) get(ctx context.Context, prober prober, name string, arguments func() (rabbitmq.Arguments, error)) (_ rabbitmq.Declaration, fits bool, err error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return rabbitmq.Declaration{}, false, ctx.Err()
	}
	if !p.made {
		err = p.make(ctx, prober, name, arguments)
		p.made = err == nil
	}
	return p.Declaration, p.fits, err
}

func (p *declarationPlan) make(ctx context.Context, prober prober, name string, arguments func() (rabbitmq.Arguments, error)) error {
	args, err := arguments()
	if err != nil {
		return err
	}
	p.Declaration = rabbitmq.Declaration{Durable: true, Arguments: args}
	err = prober.declare(ctx, name, p.Declaration)
	if p.fits = err == nil; !rabbitmq.Differs(err) {
		return err
	}
	// The queue exists, and is used as it is.
	_, err = rabbitmq.Inspect(func(d rabbitmq.Declaration) error {
		err := prober.declare(ctx, name, d)
		if err == nil {
			p.Declaration, p.fits = d, true
		}
		return err
	})
	return rabbitmq.Unanswered(err)
}
