package e2e_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/brokerpool/brokerpool/internal/testkit"
)

const module = "github.com/brokerpool/brokerpool"

// dependencies returns all that each of the module's packages links, without its
// tests. The module's own packages are named by their directories, and the root is ".".
func dependencies(t *testing.T) map[string][]string {
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = "../.."
	out, err := list.Output()
	testkit.OK(t, err)
	all := make(map[string][]string)
	for line := range strings.Lines(strings.NewReplacer(module+"/", "", module, ".").Replace(string(out))) {
		packages := strings.Fields(line)
		all[packages[0]] = packages[1:]
	}
	if !slices.Contains(all["pool"], "github.com/jackc/puddle/v2") {
		t.Fatalf("go list left out indirect imports:\n%s", out)
	}
	return all
}

func TestImportsPointOneWay(t *testing.T) {
	const (
		library     = `^(\.|cachelevel|pool(/.*)?|producer|consumer|driver(/\w+driver)?)$`
		stompUser   = `^(pool|producer|consumer|driver/stompdriver)$`
		anyProtocol = `^driver/|^internal/stomp$|(?i)amqp|stomp|openwire`
	)
	all := dependencies(t)
	for _, rule := range []struct{ packages, mustNotLink string }{
		{`^(internal/engine|pool|pool/internal/dropin|producer|consumer|driver)$`, anyProtocol},
		{`^(internal/engine|pool)$`, `^(producer|consumer|pool(/.*)?)$`},
		{`^driver(/\w+driver)?$`, `^(internal/engine|producer|consumer|pool(/.*)?)$`},
		{`^driver/\w+driver$`, `^driver/\w+driver$`},
		{`^driver/amqp091driver$`, `stomp|openwire|Azure/go-amqp`},
		{`^driver/amqp10driver$`, `stomp|openwire|amqp091-go`},
		{`^driver/openwiredriver$`, `(?i)stomp|amqp|rabbitmq|cobra|pflag|progressbar|report|bench`},
		{`^pool/amqp091pool$`, `(?i)stomp|openwire|Azure/go-amqp|^driver/`},
		{`^pool/stomppool$`, `(?i)amqp|openwire|^driver/`},
		{`^(\.|pool|producer|consumer|driver/\w+driver)$`, `opentelemetry`},
		{`^\.$`, `cobra|pflag|progressbar|goleak|^(pooltest|driver/drivertest)$`},
		{`^(cachelevel|pool.*|producer|consumer|driver.*|internal/.*)$`, `^(\.|internal/detect)$`},
		{stompUser, `(?i)amqp|openwire|klauspost|cobra|pflag|progressbar|report|bench`},
		{library, `^(testing|cmd/.*|internal/(load|testbroker|testkit.*))$`},
		{`^driver/drivertest$`, `^internal/test(kit|broker)|` + anyProtocol},
	} {
		packages, forbidden := regexp.MustCompile(rule.packages), regexp.MustCompile(rule.mustNotLink)
		applied := false
		for name, linked := range all {
			if !packages.MatchString(name) {
				continue
			}
			applied = true
			for _, other := range linked {
				if forbidden.MatchString(other) {
					t.Errorf("%s links %s", name, other)
				}
			}
		}
		if !applied {
			t.Errorf("no package matches %s", rule.packages)
		}
	}
}
