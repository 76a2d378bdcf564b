package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/report"
	"github.com/brokerpool/brokerpool/cmd/brokerpool/internal/target"
)

// brokerFlags say which real broker to use. Nothing else does: no variable is read
// unless --url-env names it.
type brokerFlags struct {
	target target.Options
	urlEnv string
}

const urlEnvFlag = "url-env"

// register adds the flags. absent says what happens with no URL.
func (f *brokerFlags) register(flags *pflag.FlagSet, absent string) {
	flags.StringVar(&f.target.URL, "url", "",
		"a real broker's `URL`: stomp://, openwire://, amqp://, amqp10://, or\n"+
			"with TLS stomp+ssl://, openwire+ssl://, amqps://, amqp10s://;\n"+
			"tcp:// and ssl:// are STOMP, or OpenWire if that is what answers\n"+
			"("+absent+")")
	flags.StringVar(&f.urlEnv, urlEnvFlag, "",
		"read that URL from the environment variable `NAME`, which keeps\nits password off the command line")
	flags.StringVar(&f.target.TLS.CA, "tls-ca", "", "PEM `FILE` of the CA to trust instead of the system's")
	flags.StringVar(&f.target.TLS.Cert, "tls-cert", "", "PEM `FILE` of the client's certificate")
	flags.StringVar(&f.target.TLS.Key, "tls-key", "", "PEM `FILE` of that certificate's key")
}

// variableName matches what an error may quote. Anything else may be a URL with a password.
var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,255}$`)

// readURL completes f.target from --url-env. The URL stays empty only if neither flag was given.
func (f *brokerFlags) readURL(flags *pflag.FlagSet) error {
	switch direct, named := flags.Changed("url"), flags.Changed(urlEnvFlag); {
	case direct && named:
		return errors.New("--url and --url-env cannot go together")
	case direct && f.target.URL == "":
		return errors.New("--url is empty")
	case !named:
		return nil
	case !variableName.MatchString(f.urlEnv):
		return errors.New("--url-env takes the name of a variable, such as BROKER_URL, with no $ before it")
	}
	url, set := os.LookupEnv(f.urlEnv)
	if !set {
		return fmt.Errorf("--url-env: the variable %s is not set, or not exported", f.urlEnv)
	}
	if strings.TrimSpace(url) == "" {
		return fmt.Errorf("--url-env: the variable %s is empty", f.urlEnv)
	}
	if strings.IndexAny(url, `"'`) == 0 {
		return fmt.Errorf("--url-env: the value of %s is in quotes; take them out", f.urlEnv)
	}
	f.target.URL, f.target.URLEnv = url, f.urlEnv
	return nil
}

// runFlags are those that bench and tune share: where to run, and how to report.
type runFlags struct {
	brokerFlags
	format report.Format
	html   string
}

func (f *runFlags) register(flags *pflag.FlagSet) {
	f.format = report.FormatTable
	f.brokerFlags.register(flags, "default: the embedded broker")
	flags.DurationVar(&f.target.Latency, "latency", 0, "round trip for the embedded broker to add, such as 2ms")
	flags.Var(&f.format, "format", "output as table, json or csv")
	flags.StringVar(&f.html, "html", "", "also write a self-contained page with charts to `FILE`")
}

// check refuses, before a long run, flags that would waste it. It must be called before
// f.target is used.
func (f *runFlags) check(cmd *cobra.Command) error {
	if err := f.readURL(cmd.Flags()); err != nil {
		return err
	}
	return checkWritable("--html", f.html)
}

// checkWritable reports whether path, if not empty, can be written. It leaves
// the file as it was.
func checkWritable(flag, path string) error {
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return file.Close()
}

// progress returns a bar on standard error, unless either stream is redirected.
func (f *runFlags) progress(cmd *cobra.Command) *report.Progress {
	if !report.IsTerminal(cmd.OutOrStdout()) {
		return nil
	}
	return report.NewProgress(cmd.ErrOrStderr())
}

// write prints the reports, and writes the page if one was asked for.
func (f *runFlags) write(cmd *cobra.Command, reports ...report.Report) error {
	if err := f.format.Write(cmd.OutOrStdout(), reports...); err != nil || f.html == "" {
		return err
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page, reports...); err != nil {
		return fmt.Errorf("--html: %w", err)
	}
	return os.WriteFile(f.html, page.Bytes(), 0o666)
}
