// Package version names the build.
package version

// stamp is set by the linker: see the Makefile.
var stamp = "devel"

// String returns the build's version, or "devel" for a plain go build.
func String() string { return stamp }
