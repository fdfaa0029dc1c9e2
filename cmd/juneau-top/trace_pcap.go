package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/journey/pcap"
)

// pcapFlags are the flags of trace that write a capture.
type pcapFlags struct {
	path     string
	payloads bool
	filters  []string
	options  pcap.Options
}

func (f *pcapFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.path, "pcap", "", "also write the packets' headers to this `file`, as pcapng; - is stdout")
	flags.BoolVar(&f.payloads, "payloads", false, "with --pcap: write whole packets, if the agents and your rights allow it")
	flags.StringArrayVar(&f.filters, "filter", nil, "with --pcap: write only packets with a step that matches this `expression`, such as verdict=drop (repeatable)")
	flags.Uint32Var(&f.options.MiB, "pcap-size", pcap.DefaultMiB, "stop before the capture exceeds this many `MiB`")
	flags.DurationVar(&f.options.Duration, "pcap-duration", pcap.DefaultDuration, "stop a capture after this long, whatever --timeout is")
}

func (f *pcapFlags) toStdout() bool { return f.path == "-" }

// parse checks the flags, and returns what the trace must capture.
func (f *pcapFlags) parse(cmd *cobra.Command, outputFile string) (_ client.Capture, err error) {
	if !cmd.Flags().Changed("pcap") {
		for _, name := range []string{"payloads", "filter", "pcap-size", "pcap-duration"} {
			if cmd.Flags().Changed(name) {
				return 0, fmt.Errorf("--%s goes with --pcap", name)
			}
		}
		return 0, nil
	}
	stdout, _ := cmd.OutOrStdout().(*os.File)
	switch {
	case f.path == "":
		return 0, errors.New("--pcap needs a file, or - for stdout")
	case f.toStdout() && stdout != nil && term.IsTerminal(int(stdout.Fd())):
		return 0, errors.New("--pcap - writes binary data, and stdout is a terminal: pipe it to 'tshark -r -', or name a file")
	case !f.toStdout() && outputFile != "" && filepath.Clean(f.path) == filepath.Clean(outputFile):
		return 0, fmt.Errorf("--pcap and --output-file both name %s: give each a file of its own", f.path)
	case f.options.MiB == 0:
		return 0, errors.New("--pcap-size is 0: use 1 MiB or more")
	case f.options.Duration <= 0:
		return 0, fmt.Errorf("--pcap-duration %v: use a time above 0", f.options.Duration)
	}
	if f.options.Filter, err = event.ParseFilter(f.filters...); err != nil {
		return 0, fmt.Errorf("--filter: %w", err)
	}
	caution(cmd, f.options.Filter)
	if f.payloads {
		return client.Payloads, nil
	}
	return client.Headers, nil
}

// writer returns nil without --pcap.
func (f *pcapFlags) writer(cmd *cobra.Command) *pcap.Writer {
	if f.path == "" {
		return nil
	}
	f.options.Open = func() (io.WriteCloser, error) {
		if f.toStdout() {
			return unclosed{cmd.OutOrStdout()}, nil
		}
		return pcap.Create(f.path)
	}
	return pcap.NewWriter(f.options)
}

// report says what a capture holds.
func (f *pcapFlags) report(cmd *cobra.Command, w *pcap.Writer) {
	switch {
	case f.toStdout():
		notice(cmd, "wrote the capture: %v", w.Summary())
	case w != nil:
		notice(cmd, "wrote %s: %v", f.path, w.Summary())
	}
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }
