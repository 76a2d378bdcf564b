package amqpclient

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/dial"
)

// minRenewalWait is the least time between two requests for a new token.
const minRenewalWait = 250 * time.Millisecond

// maxExpiry is the latest exp claim that is not taken for "never". It fits a time.Time.
const maxExpiry = 1 << 53

// RenewToken keeps the connection's login valid, if its password is a JSON Web Token that expires.
// Whenever half of the token's remaining time has passed it calls credentials, which may be nil,
// and hands a token that lasts longer to the broker with update. It stops once the token that the
// broker has is expired, since the broker then ends or refuses the connection's work.
func (c *Conn) RenewToken(password string, credentials func(context.Context) (driver.Credentials, error), update func(token string) error) {
	expires := tokenExpiry(password)
	if credentials == nil || expires.IsZero() {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.Go(func() {
		<-c.Done()
		cancel()
	})
	c.Go(func() {
		for left := time.Until(expires); left > 0 && c.Sleep(max(left/2, minRenewalWait)); left = time.Until(expires) {
			// No caller waits, so a slow issuer gets as long as leaves time for another attempt.
			attempt, cancel := context.WithTimeout(ctx, max(time.Until(expires)/2, dial.DefaultConnectTimeout))
			login, err := dial.Await(attempt, credentials, func(driver.Credentials) {})
			cancel()
			if next := tokenExpiry(login.Password); err == nil && next.After(expires) && update(login.Password) == nil {
				expires = next
			}
		}
	})
}

// tokenExpiry returns the exp claim of a JSON Web Token, or zero for any other password.
func tokenExpiry(password string) time.Time {
	parts := strings.SplitN(password, ".", 4)
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct {
		Expires float64 `json:"exp"` // seconds, perhaps with a fraction
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Expires <= 0 || claims.Expires > maxExpiry {
		return time.Time{}
	}
	return time.Unix(int64(claims.Expires), 0)
}
