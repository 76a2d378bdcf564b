package realbroker

import (
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Private brokers take their ports from here. It is below the ephemeral range,
// so no outgoing connection can occupy a port while its broker is down.
const (
	firstPrivatePort = 21100
	privateBlocks    = 90
)

// Start runs a broker for this test alone, and wipes it when the test ends.
// It skips or fails as [Get] does if no shared broker of that kind is listed.
// The broker ends with the test process even if that crashes.
func Start(tb testing.TB, kind Kind, opts Options) *Broker {
	tb.Helper()
	Get(tb, kind)
	b := &Broker{Kind: kind, env: privateEnv(tb, kind, opts), port: reservePorts(tb)}
	tb.Cleanup(func() { b.control(tb, "wipe") })
	b.control(tb, "start", string(kind))
	return b
}

// privateEnv returns the script's environment for brokers that belong to this
// process, and keep their state in a directory that is removed when tb ends.
func privateEnv(tb testing.TB, kind Kind, opts Options) []string {
	tb.Helper()
	env, err := opts.env(kind)
	check(tb, err)
	// TempDir puts the test's name in the path, which the brokers' configuration
	// files would have to escape.
	state, err := os.MkdirTemp("", "brokerpool-") //nolint:usetesting // see above
	check(tb, err)
	tb.Cleanup(func() { check(tb, os.RemoveAll(state)) })
	return append(env, "BROKERPOOL_STATE_DIR="+state, "BROKERPOOL_OWNER_PID="+strconv.Itoa(os.Getpid()))
}

// Kill ends a private broker with SIGKILL, and returns once it is gone.
func (b *Broker) Kill(tb testing.TB) {
	tb.Helper()
	b.control(tb, "kill")
}

// Stop shuts a private broker down with SIGTERM, and returns once it is gone.
func (b *Broker) Stop(tb testing.TB) {
	tb.Helper()
	b.control(tb, "stop")
}

// Restart starts a private broker again on the same ports and data, killing it
// first if it still runs. It returns once a login works.
func (b *Broker) Restart(tb testing.TB) {
	tb.Helper()
	b.control(tb, "kill")
	b.control(tb, "start", string(b.Kind))
}

// Freeze suspends a private broker with SIGSTOP. Its connections stay open and
// the kernel accepts new ones, but nothing is answered.
func (b *Broker) Freeze(tb testing.TB) {
	tb.Helper()
	b.control(tb, "freeze")
}

// Thaw lets a frozen broker go on.
func (b *Broker) Thaw(tb testing.TB) {
	tb.Helper()
	b.control(tb, "thaw")
}

// PrepareForKill makes sure that these queues, named as /queue/X, survive a kill of
// a private broker. RabbitMQ 3 can take two seconds to write a declaration to disk,
// so there it declares them and restarts the broker cleanly.
func (b *Broker) PrepareForKill(tb testing.TB, queues ...string) {
	tb.Helper()
	if b.Kind != RabbitMQ {
		return
	}
	check(tb, b.declare(queues, nil))
	b.Stop(tb)
	b.Restart(tb)
}

func (b *Broker) declare(queues []string, args amqp.Table) error {
	conn, err := amqp.Dial(b.AMQP091URL())
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	for i := 0; i < len(queues) && err == nil; i++ {
		_, err = ch.QueueDeclare(strings.TrimPrefix(queues[i], "/queue/"), true, false, false, false, args)
	}
	return err
}

// Block raises the memory alarm of a private RabbitMQ, which then stops reading
// from any connection that publishes. For ActiveMQ, see [FlowPrefix].
func (b *Broker) Block(tb testing.TB) {
	tb.Helper()
	b.control(tb, "block")
}

// Unblock clears the alarm that Block raised.
func (b *Broker) Unblock(tb testing.TB) {
	tb.Helper()
	b.control(tb, "unblock")
}

func (b *Broker) control(tb testing.TB, args ...string) {
	tb.Helper()
	if b.env == nil {
		tb.Fatalf("realbroker: cannot %s the shared %s; use Start", args[0], b.Kind)
	}
	runScript(tb, b.env, append(args, strconv.Itoa(b.port))...)
}

// reservePorts returns the first port of a free block. Listening on the block's
// last port is the lock that keeps other test processes out until tb ends.
func reservePorts(tb testing.TB) int {
	tb.Helper()
	for _, block := range rand.Perm(privateBlocks) {
		port := firstPrivatePort + block*blockSize
		lock, err := net.Listen("tcp", loopback(port+lockPort))
		if err != nil {
			continue
		}
		if portsFree(port, port+lockPort) {
			tb.Cleanup(func() { lock.Close() })
			return port
		}
		lock.Close()
	}
	tb.Fatalf("realbroker: no free block of ports from %d up", firstPrivatePort)
	return 0
}

func portsFree(from, to int) bool {
	for port := from; port < to; port++ {
		l, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		l.Close()
	}
	return true
}
