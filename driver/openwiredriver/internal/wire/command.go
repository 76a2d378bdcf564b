package wire

import (
	"slices"
	"strings"
)

// A Command is the content of a frame.
type Command interface {
	Type() Type
	// CommandHeader returns the command's own Header.
	CommandHeader() *Header
	fields(*codec)
}

// A Header begins every command.
type Header struct {
	CommandID        int32
	ResponseRequired bool
}

// CommandHeader implements [Command].
func (h *Header) CommandHeader() *Header { return h }

func (h *Header) fields(c *codec) {
	c.int(&h.CommandID)
	c.bool(&h.ResponseRequired)
}

// An Exception is the name of a Java class and a text. The zero Exception is null.
type Exception struct{ Class, Text string }

// Named reports whether the class has one of the given names, in whichever package.
func (e Exception) Named(names ...string) bool {
	return slices.Contains(names, e.Class[strings.LastIndexByte(e.Class, '.')+1:])
}

// The operations of a [TransactionInfo].
const (
	Begin    = 0
	Commit   = 2
	Rollback = 4
)

// The operations of a [DestinationInfo].
const (
	AddDestination    = 0
	RemoveDestination = 1
)

// NoneDelivered is the LastDelivered of a [RemoveInfo] that raises no message's count.
const NoneDelivered = -1

// A BrokerInfo is what a broker says about itself after the handshake.
type BrokerInfo struct {
	Header
	Broker ID
}

// Type implements [Command].
func (*BrokerInfo) Type() Type { return typeBrokerInfo }

func (i *BrokerInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Broker)
	c.unusedString()   // url
	c.unusedArray()    // peers
	c.unusedString()   // name
	c.unusedBools(5)   // slave, master, faultTolerant, duplex, network
	c.long(new(int64)) // connectionId
	c.unusedString()   // uploadUrl
	c.unusedString()   // networkProperties
}

// A ConnectionInfo logs in.
type ConnectionInfo struct {
	Header
	Connection               ID
	ClientID, User, Password string
}

// Type implements [Command].
func (*ConnectionInfo) Type() Type { return typeConnectionInfo }

func (i *ConnectionInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Connection)
	c.string(&i.ClientID)
	c.string(&i.Password)
	c.string(&i.User)
	c.unusedArray()  // brokerPath
	c.unusedBools(2) // masterConnector, manageable
	c.flag(true)     // clientMaster
	c.unusedBools(2) // faultTolerant, failoverReconnect
	c.unusedString() // clientIp
}

// A SessionInfo opens a session. Repeating it is harmless.
type SessionInfo struct {
	Header
	Session ID
}

// Type implements [Command].
func (*SessionInfo) Type() Type { return typeSessionInfo }

func (i *SessionInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Session)
}

// A ConsumerInfo opens a consumer.
type ConsumerInfo struct {
	Header
	Consumer, Destination ID
	Prefetch, MaxPending  int32
	Browser               bool
	DispatchAsync         bool
	Selector              string
	// ClientID and SubscriptionName name a durable subscription.
	ClientID, SubscriptionName      string
	NoLocal, Exclusive, Retroactive bool
	Priority                        byte
}

// Type implements [Command].
func (*ConsumerInfo) Type() Type { return typeConsumerInfo }

func (i *ConsumerInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Consumer)
	c.bool(&i.Browser)
	c.cached(&i.Destination)
	c.int(&i.Prefetch)
	c.int(&i.MaxPending)
	c.bool(&i.DispatchAsync)
	c.string(&i.Selector)
	c.string(&i.ClientID)
	c.string(&i.SubscriptionName)
	c.bool(&i.NoLocal)
	c.bool(&i.Exclusive)
	c.bool(&i.Retroactive)
	c.byte(&i.Priority)
	c.unusedArray()  // brokerPath
	c.unusedObject() // predicate
	c.unusedBools(3) // network, optimizedAck, noRangeAcks
	c.unusedArray()  // networkPath
}

// A ProducerInfo opens a producer. One with no Destination may send to any.
type ProducerInfo struct {
	Header
	Producer, Destination ID
}

// Type implements [Command].
func (*ProducerInfo) Type() Type { return typeProducerInfo }

func (i *ProducerInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Producer)
	c.cached(&i.Destination)
	c.unusedArray()   // brokerPath
	c.unusedBools(1)  // dispatchAsync
	c.int(new(int32)) // windowSize
}

// A TransactionInfo begins or ends a transaction.
type TransactionInfo struct {
	Header
	Connection, Transaction ID
	Operation               byte
}

// Type implements [Command].
func (*TransactionInfo) Type() Type { return typeTransactionInfo }

func (i *TransactionInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Connection)
	c.cached(&i.Transaction)
	c.byte(&i.Operation)
}

// A DestinationInfo adds or removes a destination.
type DestinationInfo struct {
	Header
	Connection, Destination ID
	Operation               byte
}

// Type implements [Command].
func (*DestinationInfo) Type() Type { return typeDestinationInfo }

func (i *DestinationInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Connection)
	c.cached(&i.Destination)
	c.byte(&i.Operation)
	c.long(new(int64)) // timeout
	c.unusedArray()    // brokerPath
}

// A RemoveSubscriptionInfo deletes a durable subscription that has no consumer.
type RemoveSubscriptionInfo struct {
	Header
	Connection                 ID
	SubscriptionName, ClientID string
}

// Type implements [Command].
func (*RemoveSubscriptionInfo) Type() Type { return typeRemoveSubscriptionInfo }

func (i *RemoveSubscriptionInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Connection)
	c.string(&i.SubscriptionName)
	c.string(&i.ClientID)
}

// A KeepAliveInfo shows that its sender is there. If it requires a response, that is another KeepAliveInfo.
type KeepAliveInfo struct{ Header }

// Type implements [Command].
func (*KeepAliveInfo) Type() Type { return typeKeepAliveInfo }

// A ShutdownInfo is the last frame of its sender.
type ShutdownInfo struct{ Header }

// Type implements [Command].
func (*ShutdownInfo) Type() Type { return typeShutdownInfo }

// A RemoveInfo closes a connection, a session, a producer or a consumer.
type RemoveInfo struct {
	Header
	Object ID
	// LastDelivered is the BrokerSequence of the last unacknowledged message that counts as
	// delivered, or NoneDelivered.
	LastDelivered int64
}

// Type implements [Command].
func (*RemoveInfo) Type() Type { return typeRemoveInfo }

func (i *RemoveInfo) fields(c *codec) {
	i.Header.fields(c)
	c.cached(&i.Object)
	c.long(&i.LastDelivered)
}

// A ConnectionError reports the refusal of a command that required no response, without saying which.
type ConnectionError struct {
	Header
	Exception Exception
}

// Type implements [Command].
func (*ConnectionError) Type() Type { return typeConnectionError }

func (e *ConnectionError) fields(c *codec) {
	e.Header.fields(c)
	c.exception(&e.Exception)
	c.unusedObject() // connectionId
}

// A ConsumerControl changes the prefetch of a consumer. From a broker it may also close it.
type ConsumerControl struct {
	Header
	Destination, Consumer ID
	Close                 bool
	Prefetch              int32
}

// Type implements [Command].
func (*ConsumerControl) Type() Type { return typeConsumerControl }

func (k *ConsumerControl) fields(c *codec) {
	k.Header.fields(c)
	c.id(&k.Destination)
	c.bool(&k.Close)
	c.id(&k.Consumer)
	c.int(&k.Prefetch)
	c.unusedBools(3) // flush, start, stop
}

// A Response confirms a command.
type Response struct {
	Header
	// CorrelationID is the CommandID of that command.
	CorrelationID int32
}

// Type implements [Command].
func (*Response) Type() Type { return typeResponse }

func (r *Response) fields(c *codec) {
	r.Header.fields(c)
	c.int(&r.CorrelationID)
}

// An ExceptionResponse refuses a command.
type ExceptionResponse struct {
	Header
	CorrelationID int32
	Exception     Exception
}

// Type implements [Command].
func (*ExceptionResponse) Type() Type { return typeExceptionResponse }

func (e *ExceptionResponse) fields(c *codec) {
	e.Header.fields(c)
	c.int(&e.CorrelationID)
	c.exception(&e.Exception)
}
