//go:build !linux

package bpf

import "errors"

func netnsCookie() (uint64, error) { return 0, errors.ErrUnsupported }
