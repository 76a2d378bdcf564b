package driver

import (
	"fmt"
	"strconv"
)

// Credentials are a login. Neither package fmt nor encoding/json shows the
// password.
type Credentials struct {
	Username string
	Password string `json:"-"`
}

// Format prints the username alone, whatever the verb.
func (c Credentials) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprint(f, "{"+strconv.Quote(c.Username)+" [password hidden]}")
}
