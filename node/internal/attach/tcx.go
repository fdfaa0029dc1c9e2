//go:build linux

package attach

import (
	"errors"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/juneau-top/juneau-top/bpf"
)

// placeLink makes the link pinned at path run prog, and creates it if need be.
// Without TCX it returns [ebpf.ErrNotSupported].
func placeLink(p Point, prog *ebpf.Program, path string) error {
	if old, err := link.LoadPinnedLink(path, nil); err == nil {
		defer old.Close()
		// Update fails if the interface is gone and this is a new one with its index.
		if old.Update(prog) == nil {
			return nil
		}
		if err := old.Unpin(); err != nil {
			return err
		}
	}

	side := ebpf.AttachTCXIngress
	if p.Hook == bpf.HookPodIngress {
		side = ebpf.AttachTCXEgress
	}
	// First in line, since a program before it could redirect the packet past it.
	l, err := link.AttachTCX(link.TCXOptions{Interface: p.Ifindex, Program: prog, Attach: side, Anchor: link.Head()})
	if err != nil {
		return err
	}
	defer l.Close()
	return l.Pin(path)
}

func removeLink(path string) error {
	l, err := link.LoadPinnedLink(path, nil)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// Unpinning alone would detach only some time later.
	return errors.Join(l.Detach(), l.Unpin(), l.Close())
}
