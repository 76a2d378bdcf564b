package dial

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/driver"
)

func TestConnectsErrorIsShortAndStillNamesARefusedLogin(t *testing.T) {
	var hosts []string
	for i := range 256 {
		hosts = append(hosts, fmt.Sprintf("mq%d:1", i))
	}
	_, err := Connect(t.Context(), mustNew(t, strings.Join(hosts, ","), DialerConfig{}), func(_ context.Context, a *Attempt) (int, error) {
		if strings.HasPrefix(a.Endpoint.Host, "mq20") {
			return 0, driver.ErrLoginRefused
		}
		return 0, errors.New(strings.Repeat("long ", 1000))
	})
	text := err.Error()
	if len(text) > 12_000 || !strings.Contains(text, "mq9:1: long") || !strings.HasSuffix(text, "; mq20:1: login refused; and 245 more") {
		t.Errorf("%d bytes, which end with %q", len(text), text[len(text)-100:])
	}
}

func TestOversizedCertificateFileIsRefusedWithTheLimit(t *testing.T) {
	small, large := filepath.Join(t.TempDir(), "small"), filepath.Join(t.TempDir(), "large")
	if err := errors.Join(os.WriteFile(small, nil, 0o600), os.WriteFile(large, make([]byte, 8<<20+1), 0o600)); err != nil {
		t.Fatal(err)
	}
	for option, query := range map[string]url.Values{
		"cacertfile": {"cacertfile": {large}},
		"certfile":   {"certfile": {large}, "keyfile": {small}},
		"keyfile":    {"certfile": {small}, "keyfile": {large}},
	} {
		d, err := NewDialer("amqps://a?"+query.Encode(), AMQP091, DialerConfig{Dial: silentPeer})
		if err != nil {
			t.Fatal(err)
		}
		_, err = Connect(t.Context(), d, readByte)
		if !errors.Is(err, driver.ErrInvalid) || !strings.Contains(err.Error(), "option "+option+": "+large+" is above 8 MiB") {
			t.Errorf("%s: %v", option, err)
		}
	}
}
