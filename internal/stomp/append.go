package stomp

import "strconv"

// AppendCommand begins a frame.
func AppendCommand(dst []byte, command string) []byte {
	return append(append(dst, command...), '\n')
}

// AppendField appends one header. Text that e cannot carry (see
// [Escaping.CanCarry]) may arrive altered, but never adds a line to the frame.
func AppendField[N, V ~string | ~[]byte](dst []byte, e Escaping, name N, value V) []byte {
	dst = append(appendEscaped(dst, &nameEscapes[e], name), ':')
	return append(appendEscaped(dst, &valueEscapes[e], value), '\n')
}

// AppendIntField appends a header with a decimal value. The name must need no escaping.
func AppendIntField(dst []byte, name string, value int64) []byte {
	dst = append(append(dst, name...), ':')
	return append(strconv.AppendInt(dst, value, 10), '\n')
}

// AppendBody ends a frame with the blank line, the body and the NUL. It writes
// no content-length, which the caller must have added if the body holds a NUL.
func AppendBody[B ~string | ~[]byte](dst []byte, body B) []byte {
	return append(append(append(dst, '\n'), body...), 0)
}
