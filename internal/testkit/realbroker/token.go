package realbroker

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"time"
)

const signingKey = "the HS256 key of brokerpool's test brokers"

// Token returns an OAuth 2 token with every permission, for a broker started
// with Options.OAuth. It is the password, with any user name. Its expiry is
// rounded down to a second.
func Token(expires time.Time) string {
	const (
		header = `{"alg":"HS256","typ":"JWT"}`
		claims = `{"sub":"oauth","aud":"rabbitmq","exp":%d,"scope":"rabbitmq.configure:*/* rabbitmq.write:*/* rabbitmq.read:*/*"}`
	)
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(header)) + "." + encode(fmt.Appendf(nil, claims, expires.Unix()))
	mac := hmac.New(sha256.New, []byte(signingKey))
	mac.Write([]byte(signed))
	return signed + "." + encode(mac.Sum(nil))
}
