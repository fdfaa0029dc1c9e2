// Package kerneltest gates the tests that need the real kernel.
package kerneltest

import (
	"os"
	"runtime"
	"testing"
)

// Require skips the test unless it runs as root on Linux. In CI it fails the
// test instead, so that a green run has always exercised the programs.
func Require(tb testing.TB) {
	tb.Helper()
	if runtime.GOOS == "linux" && os.Geteuid() == 0 {
		return
	}
	const why = "needs root on Linux: run make test"
	if os.Getenv("CI") != "" {
		tb.Fatal(why)
	}
	tb.Skip(why)
}
