// Package version names the build.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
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
