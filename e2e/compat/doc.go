// Package compat tests that what the last release offered is still there.
//
// Each test describes one surface of this tree as lines of text. The lines that
// the release gave are kept in testdata, and none may go missing. New ones pass.
//
// `make freeze` copies this package into a release's source and runs it there
// with -freeze, which writes testdata. So it imports nothing from internal/, and
// sees the product only through its programs and public packages.
package compat
