package report

import (
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A Progress is a bar on a terminal. It draws only when it is called, so that it
// takes no time from a measurement. A nil *Progress shows nothing.
type Progress struct {
	w     io.Writer
	bar   *progressbar.ProgressBar
	begun int
}

// NewProgress returns a bar on w, or nil if w is not a terminal.
func NewProgress(w io.Writer) *Progress {
	if !IsTerminal(w) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &Progress{w: w}
}

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Start begins a new bar with that many steps.
func (p *Progress) Start(steps int) {
	if p == nil {
		return
	}
	p.Clear()
	p.begun = 0
	p.bar = progressbar.NewOptions(max(steps, 1),
		progressbar.OptionSetWriter(p.w),
		progressbar.OptionSetWidth(14),
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetElapsedTime(false),
		progressbar.OptionShowDescriptionAtLineEnd(),
	)
}

// Step counts the last step as done, and names the one that begins.
func (p *Progress) Step(label string) {
	if p == nil || p.bar == nil {
		return
	}
	p.bar.Describe(fmt.Sprintf("%-50.50s", Printable(label))) // with the bar and an echoed ^C, within 80 columns
	_ = p.bar.Set(min(p.begun, p.bar.GetMax()-1))
	p.begun++
}

// Show moves the bar to the given number of steps.
func (p *Progress) Show(done int, label string) {
	if p != nil {
		p.begun = done
		p.Step(label)
	}
}

// Clear takes the bar off the screen.
func (p *Progress) Clear() {
	if p != nil && p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}
