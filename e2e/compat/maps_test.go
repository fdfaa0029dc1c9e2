//go:build linux

package compat

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/mapview"
)

func TestReleasedMapColumnsKeepTheirTypes(t *testing.T) {
	t.Parallel()
	need(t, os.Geteuid() == 0, "root")
	pins := t.TempDir()
	check(t, unix.Mount("bpf", pins, "bpf", 0, ""))
	t.Cleanup(func() { check(t, unix.Unmount(pins, unix.MNT_DETACH)) })
	datapath, err := bpf.Load(bpf.Options{PinDir: pins, ConntrackEntries: 64})
	check(t, err)
	defer datapath.Close()
	view, err := mapview.New("node", datapath, noNames{})
	check(t, err)
	list, err := view.List(t.Context())
	check(t, err)

	var s surface
	for _, m := range list.GetMaps() {
		for _, column := range m.GetColumns() {
			name := m.GetName() + "." + column.GetName()
			s.add("%s %s %s", name, column.GetRole(), column.GetKind())
			for _, value := range column.GetValues() {
				for _, word := range append([]string{value.GetLabel(), value.GetShort()}, value.GetAliases()...) {
					s.add("%s value %d is %q", name, value.GetNumber(), word)
				}
			}
		}
	}
	s.keeps(t, "maps.txt")
}

// noNames is a mapview.Names that knows of no object.
type noNames struct{ mapview.Names }
