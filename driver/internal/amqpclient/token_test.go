package amqpclient

import (
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
	"github.com/brokerpool/brokerpool/internal/testkit/realbroker"
)

func TestTokenIsRenewedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		first, second := realbroker.Token(start.Add(time.Hour)), realbroker.Token(start.Add(2*time.Hour))
		c, asked := NewConn(func() {}, 0), 0
		var updates []string
		c.RenewToken(first, func(context.Context) (driver.Credentials, error) {
			switch asked++; {
			case asked == 1:
				return driver.Credentials{}, errors.New("the issuer is down")
			case time.Since(start) < time.Hour-10*time.Second: // as a cache does
				return driver.Credentials{Password: first}, nil
			}
			return driver.Credentials{Password: second}, nil
		}, func(token string) error {
			if updates = append(updates, token); time.Since(start) >= time.Hour {
				t.Error("the new token came after the first had expired")
			}
			return nil
		})
		for _, password := range []string{"", "guest", "a.b.c", "e30.e30.e30"} {
			c.RenewToken(password, func(context.Context) (driver.Credentials, error) {
				t.Errorf("%q was taken for a token", password)
				return driver.Credentials{}, nil
			}, nil)
		}
		time.Sleep(24 * time.Hour)
		_ = c.Close(t.Context(), func() error { return nil })
		if !slices.Equal(updates, []string{second}) || asked > 30 {
			t.Errorf("%d updates after %d calls; want 1 after at most 30", len(updates), asked)
		}
	})
}

func TestTokenIsRenewedByASlowIssuer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, updates := NewConn(func() {}, 0), 0
		first, second := realbroker.Token(time.Now().Add(time.Hour)), realbroker.Token(time.Now().Add(2*time.Hour))
		c.RenewToken(first, func(ctx context.Context) (driver.Credentials, error) {
			select {
			case <-time.After(time.Minute):
				return driver.Credentials{Password: second}, nil
			case <-ctx.Done():
				return driver.Credentials{}, ctx.Err()
			}
		}, func(string) error {
			updates++
			return nil
		})
		time.Sleep(time.Hour)
		_ = c.Close(t.Context(), func() error { return nil })
		if updates != 1 {
			t.Errorf("%d updates; want 1", updates)
		}
	})
}

func TestTokenExpiryMayBeAnyNumber(t *testing.T) {
	for exp, want := range map[string]time.Time{
		"2000000000": time.Unix(2e9, 0), "2000000000.75": time.Unix(2e9, 0), "2e9": time.Unix(2e9, 0), "1e300": {}, "-1": {},
	} {
		token := "e30." + base64.RawURLEncoding.EncodeToString([]byte(`{"exp":`+exp+`}`)) + ".e30"
		if got := tokenExpiry(token); !got.Equal(want) {
			t.Errorf("exp %s: got %v; want %v", exp, got, want)
		}
	}
}
