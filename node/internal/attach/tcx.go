//go:build linux

package attach

import (
	"errors"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
)

// placeLink makes the link pinned at path run prog, and creates it if need be.
// Without TCX it returns [ebpf.ErrNotSupported].
func placeLink(p Point, prog *ebpf.Program, path string) error {
	if old, err := link.LoadPinnedLink(path, nil); err == nil {
		defer old.Close()
		// The link is dead if it was detached, or its interface has left the index to another.
		if err := old.Update(prog); !errors.Is(err, unix.ENOLINK) {
			return err
		}
		if err := old.Unpin(); err != nil {
			return err
		}
	}

	// First in line, since a program before it could redirect the packet past it.
	l, err := link.AttachTCX(link.TCXOptions{Interface: p.Ifindex, Program: prog, Attach: p.tcxSide(), Anchor: link.Head()})
	if err != nil {
		return err
	}
	defer l.Close()
	return l.Pin(path)
}

func (p Point) tcxSide() ebpf.AttachType {
	if p.Hook == bpf.HookPodIngress {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}

// placeInLine returns how many programs run before this one, or -1 if it is not attached.
func placeInLine(p Point, id ebpf.ProgramID) (int, error) {
	line, err := link.QueryPrograms(link.QueryOptions{Target: p.Ifindex, Attach: p.tcxSide()})
	if err != nil {
		return 0, err
	}
	return slices.IndexFunc(line.Programs, func(prog link.AttachedProgram) bool { return prog.ID == id }), nil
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
