package realbroker

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"time"
)

// Options configures a private broker. The zero value gives the same
// configuration as the shared broker's. An option that is set for a broker that
// lacks it fails the test.
type Options struct {
	// Stock runs ActiveMQ as it is shipped, with no logins and no scheduler,
	// which cost it time for each message. The other brokers ignore it.
	Stock bool
	// NoAsyncRollback sets ActiveMQ's rollbackOnlyOnAsyncException to false, so
	// that a transaction commits although one of its sends was refused.
	NoAsyncRollback bool
	// MaxUncommitted is ActiveMQ 6's maxUncommittedCount: the most messages in a transaction.
	MaxUncommitted int
	// MaxFrameSize is wireFormat.maxFrameSize, in bytes, on all of ActiveMQ's
	// connectors. Current releases ship with 10 MiB.
	MaxFrameSize int
	// NoServerHeader makes Artemis leave the server header out of CONNECTED.
	NoServerHeader bool
	// OAuth makes RabbitMQ 4 accept a [Token] as a password, beside its own logins.
	OAuth bool
	// QuorumQueues makes quorum RabbitMQ 4's default queue type.
	QuorumQueues bool
	// NetTickTime is how long a RabbitMQ 4 node waits for a silent one before it
	// counts that as down, in whole seconds. The default is a minute.
	NetTickTime time.Duration
}

// env returns the script's variables. Those of unset options are empty, so that
// none is inherited.
func (o Options) env(kind Kind) ([]string, error) {
	product := traits[kind].product
	env := []string{"STORE="} // always the default, which syncs
	for _, v := range []struct {
		name, value  string
		set, applies bool
	}{
		{"STOCK", "1", o.Stock, true},
		{"NO_ASYNC_ROLLBACK", "1", o.NoAsyncRollback, product == ActiveMQ},
		{"MAX_UNCOMMITTED", strconv.Itoa(o.MaxUncommitted), o.MaxUncommitted != 0, kind == ActiveMQ6},
		{"MAX_FRAME_SIZE", strconv.Itoa(o.MaxFrameSize), o.MaxFrameSize != 0, product == ActiveMQ},
		{"NO_SERVER_HEADER", "1", o.NoServerHeader, product == Artemis},
		{"OAUTH_KEY", base64.RawURLEncoding.EncodeToString([]byte(signingKey)), o.OAuth, kind == RabbitMQ4},
		{"QUORUM_QUEUES", "1", o.QuorumQueues, kind == RabbitMQ4},
		{"NET_TICKTIME", strconv.Itoa(int(o.NetTickTime / time.Second)), o.NetTickTime != 0, kind == RabbitMQ4},
	} {
		switch {
		case !v.set:
			v.value = ""
		case !v.applies:
			return nil, fmt.Errorf("the option %s does not apply to %s", v.name, kind)
		}
		env = append(env, v.name+"="+v.value)
	}
	return env, nil
}
