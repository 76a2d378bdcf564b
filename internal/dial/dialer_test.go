package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brokerpool/brokerpool/driver"
)

func mustNew(t *testing.T, addr string, cfg DialerConfig) *Dialer {
	t.Helper()
	d, err := NewDialer(addr, STOMP, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func silentPeer(context.Context, string, string) (net.Conn, error) {
	near, _ := net.Pipe()
	return near, nil
}

// readByte is a handshake that blocks on its socket, whatever its context does.
func readByte(ctx context.Context, a *Attempt) (*Socket, error) {
	s, err := a.Dial(ctx)
	if err == nil {
		_, err = s.Read(make([]byte, 1))
	}
	return s, err
}

func TestSilentBrokerGoesLastForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := mustNew(t, "a:1,b:1", DialerConfig{Dial: silentPeer})
		tried := func() (hosts []string) {
			_, err := Connect(t.Context(), d, func(ctx context.Context, a *Attempt) (*Socket, error) {
				if hosts = append(hosts, a.Endpoint.Host); a.Endpoint.Host == "a:1" {
					return readByte(ctx, a)
				}
				return a.Dial(ctx)
			})
			if err != nil {
				t.Fatal(err)
			}
			return hosts
		}
		first, second := tried(), tried()
		time.Sleep(demotionTime)
		if got := fmt.Sprint(first, second, tried()); got != "[a:1 b:1] [b:1] [a:1 b:1]" {
			t.Error(got)
		}
	})
}

func TestRandomizeSpreadsConnections(t *testing.T) {
	d, seen := mustNew(t, "a,b,c?randomize=true", DialerConfig{}), make(map[string]bool)
	for range 200 {
		host, _ := Connect(t.Context(), d, func(_ context.Context, a *Attempt) (string, error) { return a.Endpoint.Host, nil })
		seen[host] = true
	}
	if len(seen) != 3 {
		t.Errorf("used only %v", seen)
	}
}

func TestOnlyTheCallersDeadlineIsDeadlineExceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		for _, cfg := range []DialerConfig{
			{Dial: silentPeer},
			{Dial: func(context.Context, string, string) (net.Conn, error) { <-release; return nil, net.ErrClosed }},
			{Credentials: func(context.Context) (driver.Credentials, error) { <-release; return driver.Credentials{}, nil }},
		} {
			start := time.Now()
			_, err := Connect(t.Context(), mustNew(t, "a", cfg), readByte)
			if time.Since(start) != DefaultConnectTimeout || !strings.Contains(err.Error(), "timed out after 10s") || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("after %v: %v", time.Since(start), err)
			}
			cfg.ConnectTimeout = -1
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			if _, err = Connect(ctx, mustNew(t, "a,b", cfg), readByte); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("at the caller's deadline: %v", err)
			}
			cancel()
		}
	})
}

type lateConn struct{ closed bool }

func (c *lateConn) Close(context.Context) error { c.closed = true; return nil }

func TestSocketOutlivesOnlyASuccessfulAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, tc := range []struct {
			takes time.Duration
			err   error
		}{{0, nil}, {0, errors.New("refused")}, {time.Minute, nil}} {
			var socket *Socket
			var result lateConn
			_, err := Connect(t.Context(), mustNew(t, "a", DialerConfig{Dial: silentPeer}), func(ctx context.Context, a *Attempt) (*lateConn, error) {
				socket, _ = a.Dial(ctx)
				time.Sleep(tc.takes)
				return &result, tc.err
			})
			time.Sleep(time.Hour)
			late := tc.takes > 0
			good, open := tc.err == nil && !late, socket.SetDeadline(time.Time{}) == nil
			if (err == nil) != good || open != good || result.closed != late {
				t.Errorf("%+v: error %v, socket open %v, result closed %v", tc, err, open, result.closed)
			}
		}
	})
}

func TestConnectFailsAsInvalidOnlyIfEveryBrokerIs(t *testing.T) {
	down := errors.New("down")
	for _, causes := range [][]error{
		{driver.ErrInvalid, driver.ErrInvalid}, {driver.ErrInvalid, down}, {down, driver.ErrLoginRefused}, {context.DeadlineExceeded, down},
	} {
		next := 0
		_, err := Connect(t.Context(), mustNew(t, "a:1,b:1", DialerConfig{}), func(context.Context, *Attempt) (int, error) {
			next++
			return 0, causes[next-1]
		})
		if want := fmt.Sprintf("cannot connect: a:1: %v; b:1: %v", causes[0], causes[1]); err.Error() != want ||
			errors.Is(err, driver.ErrInvalid) == (causes[1] != driver.ErrInvalid) || //nolint:errorlint // the table's own values
			errors.Is(err, driver.ErrLoginRefused) != slices.Contains(causes, driver.ErrLoginRefused) ||
			errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%v: %v", causes, err)
		}
	}
}

func TestCredentialsAreFetchedEachTimeAndNeverShown(t *testing.T) {
	var fetches int
	d := mustNew(t, "stomp://u:written@a,stomp://u:written@b", DialerConfig{Credentials: func(context.Context) (driver.Credentials, error) {
		fetches++
		return driver.Credentials{Username: "u", Password: fmt.Sprintf(`fetched: "%d"`, fetches)}, nil
	}})
	var shown strings.Builder
	_, err := Connect(t.Context(), d, func(_ context.Context, a *Attempt) (int, error) {
		fmt.Fprintf(&shown, "%v %+v %#v", a, a, a)
		p := a.Endpoint.Credentials.Password
		return 0, fmt.Errorf("%w: %s %q %s written", driver.ErrLoginRefused, p, p, url.QueryEscape(p))
	})
	holder := struct {
		pointer *Dialer
		value   Dialer
	}{d, *d}
	for _, verb := range []string{"%v", "%+v", "%#v", "%s"} {
		fmt.Fprintf(&shown, verb+verb+verb, err, d, holder)
	}
	if s := shown.String(); fetches != 2 || !errors.Is(err, driver.ErrLoginRefused) || strings.Contains(s, "fetched") || strings.Contains(s, "written") {
		t.Errorf("after %d fetches: %s", fetches, s)
	}
}

func TestPanicInDialIsAnError(t *testing.T) {
	d := mustNew(t, "a", DialerConfig{Dial: func(context.Context, string, string) (net.Conn, error) { panic("oops") }})
	if _, err := Connect(t.Context(), d, readByte); err == nil || !strings.Contains(err.Error(), "panic: oops") {
		t.Error(err)
	}
}

func TestTLSConfigIsRefusedWithAPlainAddress(t *testing.T) {
	if _, err := NewDialer("ssl://a,tcp://b", STOMP, DialerConfig{TLS: new(tls.Config)}); !errors.Is(err, driver.ErrInvalid) {
		t.Error(err)
	}
}
