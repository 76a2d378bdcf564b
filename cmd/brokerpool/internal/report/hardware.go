package report

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

// Hardware is the machine that the client ran on.
type Hardware struct {
	CPU string `json:"cpu"`
	// Cores is how many the process may use.
	Cores int    `json:"cores"`
	OS    string `json:"os"`
	Arch  string `json:"arch"`
	Go    string `json:"go"`
}

// ThisMachine describes the machine that the process runs on.
func ThisMachine() Hardware {
	return Hardware{
		CPU:   cmp.Or(strings.TrimSpace(cpuid.CPU.BrandName), "unknown CPU"),
		Cores: runtime.GOMAXPROCS(0),
		OS:    runtime.GOOS,
		Arch:  runtime.GOARCH,
		Go:    runtime.Version(),
	}
}

// String returns the description as one line.
func (h Hardware) String() string {
	cores := "cores"
	if h.Cores == 1 {
		cores = "core"
	}
	return fmt.Sprintf("%s, %d %s, %s/%s, %s", h.CPU, h.Cores, cores, h.OS, h.Arch, h.Go)
}
