package bpf

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
)

// carried lists the maps whose entries the objects cannot rebuild.
var carried = map[string]struct {
	// live maps are written by the programs or by a switch of mode, so old and new
	// programs share one where they can. The others are the agent's, and are copied.
	live bool
	// flows are copied around the swap, and have a size that Options sets.
	flows bool
	// needs lists the maps without which the entries would mean something else.
	needs []string
}{
	datapathMapConfigMap:        {},
	datapathMapIfindexSubnet:    {needs: []string{datapathMapConfigMap}},
	datapathMapModeMap:          {live: true},
	datapathMapPolicyEpochMap:   {live: true},
	datapathMapPolicyRevokedMap: {live: true, needs: []string{datapathMapPolicyEpochMap}},
	datapathMapIpv4FragMap:      {live: true, flows: true},
	datapathMapIpv6FragMap:      {live: true, flows: true},
	datapathMapPolicyCtMap:      {live: true, flows: true, needs: []string{datapathMapIfindexSubnet, datapathMapPolicyEpochMap}},
	datapathMapPolicyCt6Map:     {live: true, flows: true, needs: []string{datapathMapIfindexSubnet, datapathMapPolicyEpochMap}},
	datapathMapCtMap:            {live: true, flows: true, needs: []string{datapathMapPolicyCtMap}},
	datapathMapAffinityMap:      {live: true, needs: []string{datapathMapIfindexSubnet}},
}

// Upgrade takes over from maps of another layout or size, on which an earlier
// agent's programs enforce until the hooks are swapped. All of its state is in
// the pins, so the next Load resumes it.
type Upgrade struct {
	log *slog.Logger
	own folder
	old []folder
	// flows is the outcome of the latest CopyFlows.
	flows flowCount
	// copied holds, by the path of an old table, the time before which its flows have been copied.
	copied map[string]uint64
	// ticketed is the time before which every flow has been given to issueTickets.
	ticketed time.Duration
	// loaded has the new programs and maps.
	loaded *Datapath
}

// beginUpgrade moves aside the pinned maps that do not fit the spec, and pins
// new ones with the entries that can be carried over.
func beginUpgrade(pinDir string, spec *ebpf.CollectionSpec, ours schema, log *slog.Logger) (*Upgrade, error) {
	u := &Upgrade{log: log, own: folder{LayoutDir(pinDir), ours}, copied: map[string]uint64{}}
	if err := u.setAside(spec); err != nil {
		return nil, err
	}
	if err := u.own.create(); err != nil {
		return nil, err
	}
	folders, err := readFolders(pinDir)
	if err != nil {
		return nil, err
	}
	u.old = folders[1:]
	for _, old := range u.old {
		log.Info("upgrade: the old maps enforce until the new ones are written", "from", filepath.Base(old.dir), "to", filepath.Base(u.own.dir))
		for name := range carried {
			if !old.has(name) {
				continue
			}
			if err := u.obstacle(old, name); err != nil {
				log.Warn("upgrade: a map starts empty", "map", name, "reason", err)
			} else if err := u.inherit(old, name, spec.Maps[name]); err != nil {
				return nil, fmt.Errorf("carry %s over: %w", old.path(name), err)
			}
		}
	}
	return u, nil
}

// setAside moves the pinned maps that do not fit the spec to another folder. A table
// of flows moves alone. Any other map takes all with it, since they refer to each other.
func (u *Upgrade) setAside(spec *ebpf.CollectionSpec) error {
	found, err := readFolder(u.own.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(found.schema, u.own.schema) {
		return os.Rename(found.dir, found.aside().dir)
	}
	for name := range found.schema.Maps {
		p, err := found.open(name, found.schema)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		fits := spec.Maps[name].Compatible(p.Map) == nil
		p.Close()
		if fits {
			continue
		}
		aside := found.aside()
		if !carried[name].flows {
			return os.Rename(found.dir, aside.dir)
		}
		if err := aside.create(); err != nil {
			return err
		}
		if err := os.Rename(found.path(name), aside.path(name)); err != nil {
			return err
		}
	}
	return nil
}

// obstacle says why a map of an old folder cannot be carried over.
func (u *Upgrade) obstacle(old folder, name string) error {
	theirs, ok := old.schema.Maps[name]
	if !ok {
		return errors.New("its layout is unknown")
	}
	if _, _, err := convertEntries(theirs, u.own.schema.Maps[name]); err != nil {
		return err
	}
	if i := slices.IndexFunc(carried[name].needs, func(need string) bool { return u.obstacle(old, need) != nil }); i >= 0 {
		return fmt.Errorf("it depends on %s", carried[name].needs[i])
	}
	return nil
}

// inherit pins the old map itself, or a copy once that is complete.
func (u *Upgrade) inherit(old folder, name string, spec *ebpf.MapSpec) error {
	if u.own.has(name) {
		return nil
	}
	p, err := old.open(name, u.own.schema)
	if err != nil {
		return err
	}
	defer p.Close()

	var m *ebpf.Map
	switch {
	case carried[name].live && reflect.DeepEqual(p.theirs, p.ours) && spec.Compatible(p.Map) == nil:
		m, err = p.Clone() // Pinning p would move its pin.
	case carried[name].flows:
		return nil
	default:
		if m, err = ebpf.NewMap(spec); err == nil {
			err = copyEntries(p, m, ebpf.UpdateAny)
		}
	}
	defer m.Close()
	if err != nil {
		return err
	}
	return m.Pin(u.own.path(name))
}

// copyEntries copies a map, and skips the entries that do not fit.
func copyEntries(from Pinned, to *ebpf.Map, flags ebpf.MapUpdateFlags) error {
	return from.each(func(key, value []byte) error {
		if err := to.Update(key, value, flags); !errors.Is(err, ebpf.ErrKeyExist) && !isFull(err) {
			return err
		}
		return nil
	})
}

// CopyFlows copies the flows that have opened in the old tables since its last
// call, and lets the new programs evict those that the old ones tracked. Call it
// right before the hooks are swapped and right after, even if the maps were adopted.
func (u *Upgrade) CopyFlows() error {
	began := bpfmap.Now()
	err := errors.Join(u.copyPairs(), u.eachOld(datapathMapCtMap, u.loaded.copyTranslations),
		u.copyFragments(datapathMapIpv4FragMap), u.copyFragments(datapathMapIpv6FragMap), u.loaded.issueTickets(u.ticketed))
	if err == nil {
		u.ticketed = max(0, began-clockSlack)
	}
	return err
}

// copyPairs merges all old conntrack tables at once, since the families compete for the same room.
func (u *Upgrade) copyPairs() error {
	var pairs []*pair
	copied := maps.Clone(u.copied)
	read := func(from Pinned) error {
		found, next, err := readPairs(from, u.copied[from.path])
		pairs, copied[from.path] = append(pairs, found...), next
		return err
	}
	readErr := errors.Join(u.eachOld(datapathMapPolicyCtMap, read), u.eachOld(datapathMapPolicyCt6Map, read))
	var err error
	if u.flows, err = u.loaded.merge(pairs); err != nil {
		return errors.Join(readErr, fmt.Errorf("carry conntrack over: %w", err))
	}
	u.copied = copied
	return readErr
}

func (u *Upgrade) copyFragments(name string) error {
	return u.eachOld(name, func(from Pinned) error { return copyEntries(from, u.loaded.Maps[name], ebpf.UpdateNoExist) })
}

// eachOld visits the old maps of a name that can be carried over, but for one that the new programs share.
func (u *Upgrade) eachOld(name string, visit func(Pinned) error) error {
	var errs []error
	for _, old := range u.old {
		if !old.has(name) || u.obstacle(old, name) != nil {
			continue
		}
		from, err := old.open(name, u.own.schema)
		if err == nil {
			if mapID(from.Map) != mapID(u.loaded.Maps[name]) {
				err = visit(from)
			}
			from.Close()
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("carry %s over: %w", old.path(name), err))
		}
	}
	return errors.Join(errs...)
}

// Finish copies the last state of every flow, and unpins the old maps.
// Call it once no hook runs the old programs.
func (u *Upgrade) Finish() error {
	if len(u.old) == 0 {
		return nil
	}
	clear(u.copied)
	if err := u.CopyFlows(); err != nil {
		return err
	}
	for ; len(u.old) > 0; u.old = u.old[1:] {
		if err := u.old[0].remove(); err != nil {
			return fmt.Errorf("unpin the old maps: %w", err)
		}
	}
	if u.flows.dropped > 0 {
		u.log.Warn("upgrade: policy_ct_map is too small for all flows, and policy may drop the replies of those left out",
			"pairs_kept", u.flows.kept, "pairs_dropped", u.flows.dropped, "established_tcp_dropped", u.flows.droppedOpen)
	}
	u.log.Info("upgrade: done", "pairs_copied", u.flows.kept)
	return nil
}
