package e2e_test

import (
	"os/exec"
	"regexp"
	"testing"
)

func TestAStompProgramLinksNothingElse(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "./pool", "./producer", "./consumer", "./driver/stompdriver")
	list.Dir = "../.."
	packages, err := list.Output()
	if err != nil || !regexp.MustCompile(`(?m)/puddle/v2$`).Match(packages) {
		t.Fatalf("go list: %v\n%s", err, packages)
	}
	unwanted := regexp.MustCompile(`(?im)^.*(amqp|opentelemetry|cobra|pflag|progressbar|report|bench|testbroker|^testing$).*$`)
	if found := unwanted.FindAll(packages, -1); found != nil {
		t.Errorf("it links %s", found)
	}
}
