// Package version names the build.
package version

import (
	"encoding/json"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/spf13/cobra"
)

// The linker sets these: see the Makefile.
var stamp, commit string

// Build says what a program was made from.
type Build struct {
	Version string `json:"version"`
	// Commit is empty if the source was not a git clone.
	Commit string `json:"commit,omitempty"`
	// Modified says that the source had changes since the commit.
	Modified bool   `json:"modified,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

var current = sync.OnceValue(func() Build {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return describe(stamp, info)
})

// Current returns the build of this program.
func Current() Build { return current() }

// String returns the build's version: the Makefile's, else the module's, else "devel".
func String() string { return current().Version }

func describe(stamp string, info *debug.BuildInfo) Build {
	b := Build{Version: stamp, Commit: commit, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if b.Version == "" {
		b.Version = info.Main.Version
	}
	if b.Version == "" || b.Version == "(devel)" {
		b.Version = "devel"
	}
	for _, s := range info.Settings {
		switch s.Key {
		case "vcs.revision":
			b.Commit = s.Value
		case "vcs.modified":
			b.Modified = s.Value == "true"
		}
	}
	return b
}

// String returns the build on one line, its version first.
func (b Build) String() string {
	source := ""
	if b.Commit != "" {
		source = fmt.Sprintf("commit %.12s, ", b.Commit)
	}
	if b.Modified {
		source += "modified, "
	}
	return fmt.Sprintf("%s (%s%s, %s)", b.Version, source, b.Go, b.Platform)
}

// NewCommand returns the version command of the programs that run on a node. It
// does without package output, whose imports would slow each start of the CNI plugin.
func NewCommand() *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the version, commit, Go release and platform of this program",
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if format != "table" && format != "json" {
				return fmt.Errorf("unknown format %q: use table or json", format)
			}
			return nil
		}),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if format == "json" {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(Current())
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), cmd.Root().Name(), Current())
			return err
		},
	}
	cmd.Flags().StringVarP(&format, "output", "o", "table", "output `format`: table or json")
	return cmd
}
