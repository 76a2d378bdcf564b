package amqpbase

import (
	"crypto/tls"
	"net"
	"reflect"
	"unsafe"
)

// Field reads an unexported field of a client library's struct, which the library
// must have set for good before it handed the struct out. It returns the zero T if
// there is no such field, so every caller needs another way to get by.
func Field[T, S any](s *S, path ...string) (value T) {
	f := reflect.ValueOf(s).Elem()
	for _, name := range path {
		if f.Kind() != reflect.Struct {
			return value
		}
		f = f.FieldByName(name)
	}
	if f.IsValid() {
		value, _ = reflect.NewAt(f.Type(), unsafe.Pointer(f.UnsafeAddr())).Elem().Interface().(T)
	}
	return value
}

// SocketOf returns the connection in the named field of *client, below TLS, or
// nil if there is no such field.
//
// The libraries have no way to abort a connection that they dialled: their Close
// writes to the broker first, behind any write that is blocked.
func SocketOf[C any](client *C, field string) net.Conn {
	c := Field[net.Conn](client, field)
	if secure, ok := c.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return c
}
