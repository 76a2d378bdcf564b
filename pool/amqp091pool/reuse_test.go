package amqp091pool

import (
	"errors"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/cachelevel"
	"github.com/brokerpool/brokerpool/internal/testkit"
	"github.com/brokerpool/brokerpool/pool"
)

func TestEachLevelSavesItsMethods(t *testing.T) {
	channel := []method{channelOpen, confirmSelect, basicPublish}
	for level, want := range map[cachelevel.Level][]method{
		cachelevel.None:       slices.Concat([]method{connectionStartOK, connectionTuneOK, connectionOpen}, channel, []method{connectionClose}),
		cachelevel.Connection: append(channel, channelClose),
		cachelevel.Session:    {basicPublish},
		cachelevel.Producer:   {basicPublish},
		cachelevel.Auto:       {basicPublish},
	} {
		t.Run(level.String(), func(t *testing.T) {
			onFakeBroker(t, Config{Pool: pool.Config{CacheLevel: level}}, func(b *fakeBroker) {
				b.sendOne()
				b.dials(1).sent()
				b.sendOne()
				testkit.Equal(b, "the second borrower's methods", b.conns[len(b.conns)-1].sent(), want)
				testkit.Equal(b, "a connection is kept", b.open() == 1, level != cachelevel.None)
			})
		})
	}
}

func TestWhatABorrowerCosts(t *testing.T) {
	declare := func(ch *amqp.Channel) { testkit.Must(ch.QueueDeclare("q", true, false, false, false, nil)) }
	for name, c := range map[string]struct {
		use  func(testing.TB, *amqp.Channel)
		want []method
	}{
		"nothing": {func(testing.TB, *amqp.Channel) {}, nil},
		"without confirms": {func(tb testing.TB, ch *amqp.Channel) { publish(tb, ch, "q", "") },
			[]method{basicPublish, channelFlow}},
		"confirm and declare": {func(tb testing.TB, ch *amqp.Channel) {
			testkit.OK(tb, ch.Confirm(false))
			declare(ch)
			publish(tb, ch, "q", "")
		}, []method{queueDeclare, basicPublish}},
		"declare and confirm": {func(tb testing.TB, ch *amqp.Channel) {
			declare(ch)
			testkit.OK(tb, ch.Confirm(false))
			publish(tb, ch, "q", "")
		}, []method{queueDeclare, basicPublish}},
		"declare without waiting": {func(_ testing.TB, ch *amqp.Channel) {
			testkit.Must(ch.QueueDeclare("q", true, false, false, true, nil))
		}, []method{queueDeclare, channelFlow}},
		"a prefetch and no consumer": {func(tb testing.TB, ch *amqp.Channel) {
			testkit.OK(tb, errors.Join(ch.Qos(5, 0, false), ch.Confirm(false)))
			publish(tb, ch, "q", "")
		}, []method{basicPublish}},
		"a global prefetch": {func(tb testing.TB, ch *amqp.Channel) { testkit.OK(tb, ch.Qos(5, 0, true)) },
			[]method{channelOpen, basicQos, channelClose}},
		"a transaction": {func(tb testing.TB, ch *amqp.Channel) { testkit.OK(tb, ch.Tx()) },
			[]method{channelOpen, txSelect, channelClose}},
		"get and acknowledge": {func(tb testing.TB, ch *amqp.Channel) {
			d, _, err := ch.Get("q", false)
			testkit.OK(tb, errors.Join(err, d.Ack(false)))
		}, []method{channelOpen, basicGet, basicAck, channelClose}},
		"get nothing": {func(tb testing.TB, ch *amqp.Channel) {
			_, _, err := ch.Get("empty", false)
			testkit.OK(tb, err)
		}, []method{channelOpen, basicGet, channelClose}},
		"direct reply-to": {func(_ testing.TB, ch *amqp.Channel) {
			testkit.Must(ch.Consume(directReplyTo, "", true, false, false, false, nil))
		}, []method{channelOpen, basicConsume, channelClose}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeBroker(t, Config{}, func(b *fakeBroker) {
				for i := range 5 {
					conn := b.dial()
					ch := openChannel(b, conn)
					if c.use(b, ch); i%2 == 0 {
						testkit.OK(b, ch.Close())
					}
					testkit.OK(b, conn.Close())
					if sent := b.dials(1).sent(); i >= 2 {
						testkit.Equal(b, "methods", sent, c.want)
					}
				}
			})
		})
	}
}

func TestAConnectionThatCannotBeMadeCleanIsClosed(t *testing.T) {
	get := func(ch *amqp.Channel) amqp.Delivery {
		d, _, err := ch.Get("q", false)
		return testkit.Must(d, err)
	}
	for name, use := range map[string]func(*amqp.Connection, *amqp.Channel) error{
		"an exclusive queue": func(_ *amqp.Connection, ch *amqp.Channel) error {
			return errors.Join(second(ch.QueueDeclare("q", false, false, true, false, nil)), ch.Close())
		},
		"a consumer": func(_ *amqp.Connection, ch *amqp.Channel) error {
			return second(ch.Consume("q", "", false, false, false, false, nil))
		},
		"an unacknowledged message": func(_ *amqp.Connection, ch *amqp.Channel) error {
			get(ch)
			return get(ch).Ack(false)
		},
		"the same on a closed channel": func(_ *amqp.Connection, ch *amqp.Channel) error {
			get(ch)
			return ch.Close()
		},
		"an acknowledgement in a transaction": func(_ *amqp.Connection, ch *amqp.Channel) error {
			return errors.Join(ch.Tx(), get(ch).Ack(false))
		},
		"an acknowledgement that the broker refuses": func(_ *amqp.Connection, ch *amqp.Channel) error {
			d, closed := get(ch), closes(ch)
			get(ch)
			err := errors.Join(d.Ack(false), d.Ack(false), ch.Publish("missing", "", false, false, amqp.Publishing{}))
			_ = testkit.Next(t, closed)
			return err
		},
		"a new secret": func(conn *amqp.Connection, _ *amqp.Channel) error { return conn.UpdateSecret("another's", "") },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeBroker(t, Config{}, func(b *fakeBroker) {
				conn := b.dial()
				testkit.OK(b, errors.Join(use(conn, openChannel(b, conn)), conn.Close()))
				testkit.Equal(b, "closed by the protocol", b.dials(1).closed, true)
				b.sendOne()
				b.dials(2)
			})
		})
	}
}

func TestIdleChannelsAreLimitedAndChannelsInUseAreNot(t *testing.T) {
	onFakeBroker(t, Config{Pool: pool.Config{MaxSessionsPerConnection: 3}}, func(b *fakeBroker) {
		conn := b.dial()
		for range 300 {
			publish(b, openChannel(b, conn), "q", "")
			publish(b, openConfirming(b, conn), "q", "")
		}
		testkit.OK(b, conn.Close())
		testkit.Equal(b, "channels at the broker", len(b.dials(1).channels), 6)
		b.sendOne()
		s := b.factory.Stats()
		testkit.Equal(b, "channels", s.Sessions, pool.TierStats{Open: 6, Opens: 600, Hits: 1})
		testkit.Equal(b, "connections", []int64{int64(s.Connections.Open), s.Connections.Opens, s.Connections.Hits}, []int64{1, 1, 1})
	})
}

func TestHundredsOfConnectionsAreHeldAtOnce(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		for range 2 {
			var all []*amqp.Connection
			for range 300 {
				all = append(all, b.dial())
			}
			testkit.Equal(b, "loans", b.factory.Stats().Loans, 300)
			for _, conn := range all {
				publish(b, openConfirming(b, conn), "q", "")
				testkit.OK(b, conn.Close())
			}
		}
		b.dials(300)
	})
}

func TestEachBorrowerHasItsOwnCopyOfTheBrokersProperties(t *testing.T) {
	onFakeBroker(t, Config{}, func(b *fakeBroker) {
		for range 2 {
			conn := b.dial()
			testkit.Equal(b, "properties", conn.Properties, amqp.Table{"product": "fake"})
			conn.Properties["product"] = "changed"
			testkit.OK(b, conn.Close())
		}
	})
}
