// Package e2e tests the whole product: the built binaries, in real labs.
//
// `make test` builds them first and names their folder in JUNEAU_BIN. Without
// that variable the tests build their own.
package e2e
