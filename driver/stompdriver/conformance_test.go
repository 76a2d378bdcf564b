package stompdriver_test

import (
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/testbroker"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func conformanceConnector(url string, cfg stompdriver.Config) func(drivertest.Options) (driver.Connector, error) {
	return func(opts drivertest.Options) (driver.Connector, error) {
		cfg.Dial, cfg.MaxMessageSize = opts.Dial, opts.MaxMessageSize
		return stompdriver.New(url, cfg)
	}
}

func TestConformance(t *testing.T) {
	for name, c := range map[string]struct {
		broker testbroker.Config
		suite  drivertest.Config
	}{
		"embedded": {suite: drivertest.Config{Features: drivertest.Features{
			Priority: true, TTL: true, Delay: true, DurableSubscriptions: true, Transactions: true, TransactedAcks: true,
			TextBodies: true, MarksAfterLoss: true,
		}}},
		"plain": {
			broker: testbroker.Config{Server: "other/1", NoScheduling: true},
			suite:  drivertest.Config{Features: drivertest.Features{Transactions: true, TransactedAcks: true, MarksAfterLoss: true}},
		},
		"activemq": {
			broker: testbroker.Config{Server: "ActiveMQ/5.17.2", SurviveErrors: true},
			suite: drivertest.Config{
				Features: drivertest.Features{
					Priority: true, TTL: true, Selectors: true, DurableSubscriptions: true, Transactions: true, TransactedAcks: true,
					MarksAfterLoss: true,
				},
				Skip: map[string]string{
					"SelectorFiltersOrIsUnsupported": "the embedded broker refuses every selector",

					"ExclusiveConsumerGetsEveryMessageOrIsUnsupported": "the embedded broker treats all consumers alike",
					"HigherPriorityConsumerComesFirstOrIsUnsupported":  "the embedded broker treats all consumers alike",
				},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := testkit.StartBroker(t, c.broker)
			c.suite.NewConnector = conformanceConnector(b.URL(), stompdriver.Config{})
			drivertest.Run(t, c.suite)
		})
	}
}

func TestRealConformance(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		drivertest.Run(t, conformanceSuite(b))
	}, realbroker.ActiveMQ, realbroker.ActiveMQ6, realbroker.RabbitMQ, realbroker.RabbitMQ4, realbroker.Artemis, realbroker.Artemis257)
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		suite := conformanceSuite(realbroker.StartCluster(t, realbroker.Options{QuorumQueues: true}).Nodes[0])
		const hasArguments = "the check reads /queue/X, and a quorum queue of dead letters has arguments, so it needs /amq/queue/X"
		suite.Skip = map[string]string{
			"RequeueDeliversAgain":                      "the check expects no x-delivery-count header",
			"FailingMessageIsDeadLettered":              hasArguments,
			"RejectedMessageIsDeadLettered":             hasArguments,
			"DeadLetterIsStoredWhole":                   hasArguments,
			"DeadLettersAreStoredFromSeveralGoroutines": hasArguments,
		}
		drivertest.Run(t, suite)
	})
}

func conformanceSuite(b *realbroker.Broker) drivertest.Config {
	activeMQ, artemis := b.Product() == realbroker.ActiveMQ, b.Product() == realbroker.Artemis
	jms := activeMQ || artemis
	cfg := stompdriver.Config{Scheduler: true}
	suite := drivertest.Config{Features: drivertest.Features{
		Priority: true, TTL: true, DurableSubscriptions: true, Delay: jms, Selectors: jms, Transactions: jms,
		TransactedAcks: activeMQ, TextBodies: activeMQ, MarksAfterLoss: !artemis,
	}}
	if artemis {
		// A cut that leaves receipts unsent can block one of Artemis's I/O threads for 10 s,
		// which is just the default ConnectTimeout. Checks that run together add up such stalls.
		cfg.ConnectTimeout, suite.Timeout = 30*time.Second, time.Minute
		suite.Skip = map[string]string{"QueueAndTopicOfOneNameStayApart": "Artemis attaches a STOMP topic subscription to the queue of that name"}
	}
	suite.AwaitReplyQueueDeleted = func(t *testing.T, replyTo string) {
		testkit.Real(t, b, realbroker.STOMP).AwaitReplyQueueDeleted(replyTo)
	}
	suite.NewConnector = conformanceConnector(b.STOMPURL(), cfg)
	return suite
}
