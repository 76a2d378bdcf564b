package stompdriver_test

import (
	"testing"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/driver/drivertest"
	"github.com/brokerpool/brokerpool/driver/stompdriver"
	"github.com/brokerpool/brokerpool/internal/realbroker"
	"github.com/brokerpool/brokerpool/internal/testbroker"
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
		"plain": {suite: drivertest.Config{
			Features: drivertest.Features{Transactions: true, TransactedAcks: true},
		}},
		"activemq": {
			broker: testbroker.Config{Server: "ActiveMQ/5.17.2", SurviveErrors: true},
			suite: drivertest.Config{
				Features: drivertest.Features{
					Priority: true, TTL: true, Selectors: true, DurableSubscriptions: true, Transactions: true, TransactedAcks: true,
				},
				Skip: map[string]string{
					"MessageExpiresAfterItsTTL":      "the embedded broker expires nothing",
					"SelectorFiltersOrIsUnsupported": "the embedded broker refuses every selector",

					"ExclusiveConsumerGetsEveryMessageOrIsUnsupported": "the embedded broker treats all consumers alike",
					"HigherPriorityConsumerComesFirstOrIsUnsupported":  "the embedded broker treats all consumers alike",
				},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, err := testbroker.Start(c.broker)
			if err != nil {
				t.Fatal(err)
			}
			defer b.Close()
			c.suite.NewConnector = conformanceConnector(b.URL(), stompdriver.Config{})
			drivertest.Run(t, c.suite)
		})
	}
}

func TestRealConformance(t *testing.T) {
	realbroker.Each(t, func(t *testing.T, b *realbroker.Broker) {
		t.Parallel()
		suite := drivertest.Config{
			NewConnector: conformanceConnector(b.STOMPURL(), stompdriver.Config{Scheduler: true}),
			Features:     drivertest.Features{Priority: true, TTL: true, DurableSubscriptions: true},
		}
		if f := &suite.Features; b.Kind == realbroker.ActiveMQ || b.Kind == realbroker.Artemis {
			f.Delay, f.Selectors, f.Transactions = true, true, true
			f.TransactedAcks = b.Kind == realbroker.ActiveMQ
			f.TextBodies = b.Kind == realbroker.ActiveMQ
		}
		suite.Features.MarksAfterLoss = b.Kind != realbroker.Artemis
		if b.Kind == realbroker.Artemis {
			// A cut that leaves receipts unsent can block one of Artemis's I/O threads for 10 s,
			// which is just the default ConnectTimeout. Checks that run together add up such stalls.
			suite.NewConnector = conformanceConnector(b.STOMPURL(), stompdriver.Config{Scheduler: true, ConnectTimeout: 30 * time.Second})
			suite.Timeout = time.Minute
			suite.Skip = map[string]string{"QueueAndTopicOfOneNameStayApart": "Artemis attaches a STOMP topic subscription to the queue of that name"}
		}
		drivertest.Run(t, suite)
	})
}
