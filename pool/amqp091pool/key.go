package amqp091pool

import (
	"crypto"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/brokerpool/brokerpool/pool/internal/dropin"
)

// key digests all that decides where r's connection leads, and what the broker is told
// as it opens. r is a result of withResponses.
func (r request) key() dropin.Key {
	c := r.config
	k := make(keyText, 0, 512).add(r.url, r.address, c.Vhost, c.Locale)
	k = k.addInts(int64(c.ChannelMax), int64(c.FrameSize), int64(c.Heartbeat), dialID(c.Dial), int64(len(c.SASL)))
	for _, auth := range c.SASL {
		if plain, ok := auth.(*amqp.AMQPlainAuth); ok {
			k = k.add(auth.Mechanism(), plain.Username, plain.Password)
		} else {
			k = k.add(auth.Mechanism(), "", auth.Response())
		}
	}
	k = k.addField(c.Properties)
	if c.TLSClientConfig != nil {
		k = k.addTLS(c.TLSClientConfig)
	}
	return sha256.Sum256(k)
}

// A keyText is what a key is the digest of. Each string has its length before it, so that two
// lists of them never run together into the same text.
type keyText []byte

func (k keyText) addInts(values ...int64) keyText {
	for _, n := range values {
		k = binary.AppendVarint(k, n)
	}
	return k
}

func (k keyText) add(values ...string) keyText {
	for _, s := range values {
		k = append(binary.AppendUvarint(k, uint64(len(s))), s...)
	}
	return k
}

// addField adds a client property, or a table of them, with each value's type.
func (k keyText) addField(value any) keyText {
	switch value := value.(type) {
	case amqp.Table:
		k = k.add("table").addInts(int64(len(value)))
		for _, name := range slices.Sorted(maps.Keys(value)) {
			k = k.add(name).addField(value[name])
		}
	case []any:
		k = k.add("array").addInts(int64(len(value)))
		for _, element := range value {
			k = k.addField(element)
		}
	default:
		k = k.add(fmt.Sprintf("%T %#[1]v", value))
	}
	return k
}

// addTLS adds what the client shows to a broker, and what it demands of one.
func (k keyText) addTLS(c *tls.Config) keyText {
	k = k.add(c.ServerName, string(c.EncryptedClientHelloConfigList),
		fmt.Sprintf("%t %d %d %d %d %q", c.InsecureSkipVerify, c.MinVersion, c.MaxVersion, c.CipherSuites, c.CurvePreferences, c.NextProtos))
	k = k.addInts(int64(reflect.ValueOf(c.RootCAs).Pointer()), funcID(c.GetClientCertificate), funcID(c.VerifyPeerCertificate), funcID(c.VerifyConnection), funcID(c.Time))
	for _, cert := range c.Certificates {
		// A certificate is public, so it is an identity only together with its key.
		var public []byte
		if signer, ok := cert.PrivateKey.(crypto.Signer); ok {
			public, _ = x509.MarshalPKIXPublicKey(signer.Public()) // TLS cannot sign with a key that fails here
		}
		k = k.add(string(public), string(slices.Concat(cert.Certificate...)))
	}
	return k
}

// funcID tells function values apart, for as long as they are kept alive. The address that
// package reflect gives is that of the code, which closures with different variables share.
func funcID[F any](f F) int64 { return int64(*(*uintptr)(unsafe.Pointer(&f))) }

var defaultDialSource = source(amqp.DefaultDial(0))

// dialID is funcID, but 0 for any result of amqp.DefaultDial, which programs call at each dial.
func dialID(dial func(network, addr string) (net.Conn, error)) int64 {
	if dial == nil || source(dial) == defaultDialSource {
		return 0
	}
	return funcID(dial)
}

type position struct {
	file string
	line int
}

// source returns where dial is written. Unlike the address of its code, that is the same
// for each copy that inlining makes.
func source(dial func(network, addr string) (net.Conn, error)) (p position) {
	entry := reflect.ValueOf(dial).Pointer()
	p.file, p.line = runtime.FuncForPC(entry).FileLine(entry)
	return p
}

// maxRootSets is how many sets of root certificates are remembered. One that is forgotten
// gets a new copy, and so new connections.
const maxRootSets = 256

// rootSets has one copy of each set of root certificates. Those can be compared but not
// digested, so a key has the address of the copy.
type rootSets struct {
	mu     sync.Mutex
	recent []*x509.CertPool
}

// intern returns the same copy for equal sets.
func (s *rootSets) intern(roots *x509.CertPool) *x509.CertPool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.recent, roots.Equal); i >= 0 {
		return s.recent[i]
	}
	if len(s.recent) == maxRootSets {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, roots.Clone())
	return s.recent[len(s.recent)-1]
}
