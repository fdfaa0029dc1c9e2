package bpf

import (
	"bytes"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

// privatePins mounts a BPF file system that only the test's goroutine sees.
func privatePins(t *testing.T) string {
	t.Helper()
	kerneltest.Require(t)
	runtime.LockOSThread() // for good: the namespace ends with the thread
	dir := t.TempDir()
	check(t, unix.Unshare(unix.CLONE_NEWNS))
	check(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	check(t, unix.Mount("bpf", dir, "bpf", 0, ""))
	dir = filepath.Join(dir, "juneau")
	t.Cleanup(func() { check(t, unix.Unmount(filepath.Dir(dir), unix.MNT_DETACH)) })
	return dir
}

func start(t *testing.T, pinDir string, entries uint32) (*Datapath, *bytes.Buffer) {
	t.Helper()
	log := new(bytes.Buffer)
	d, err := Load(Options{PinDir: pinDir, ConntrackEntries: entries, Log: slog.New(slog.NewTextHandler(log, nil))})
	check(t, err)
	t.Cleanup(func() { d.Close() })
	return d, log
}

// flow returns a pair of IPv4 for an odd port, and of IPv6 for an even one.
func flow(port, lastSeen uint16, state datapathCtState) *pair {
	client := netip.MustParseAddr([]string{"fd00::1", "10.0.0.1"}[port%2])
	p := &pair{key: Flow{Endpoint: 7, Saddr: AddressOf(client), Daddr: AddressOf(client.Next()), Sport: port, Dport: 80, Proto: protoTCP, Hook: HookPodEgress}}
	p.request = CtEntry{LastSeenNs: uint64(lastSeen), Epoch: 41, State: state, Direction: datapathFlowDirectionFLOW_REQUEST}
	p.reply = p.request
	p.reply.Direction = datapathFlowDirectionFLOW_REPLY
	return p
}

func openFlow(port, lastSeen uint16) *pair {
	return flow(port, lastSeen, datapathCtStateCT_STATE_ESTABLISHED)
}

func track(t *testing.T, d *Datapath, p *pair) {
	t.Helper()
	check(t, p.write(d.tableOf(p.key)))
}

func wantFlows(t *testing.T, d *Datapath, pairs ...*pair) {
	t.Helper()
	want, got := map[Flow]CtEntry{}, map[Flow]CtEntry{}
	for _, p := range pairs {
		want[p.key], want[p.key.Twin()] = p.request, p.reply
	}
	check(t, bpfmap.Each(d.PolicyCtMap, func(key *CtKey, entry *CtEntry) { got[key.Flow()] = *entry }))
	check(t, bpfmap.Each(d.PolicyCt6Map, func(key *Flow, entry *CtEntry) { got[*key] = *entry }))
	if !maps.Equal(got, want) {
		t.Errorf("conntrack holds\n%v, want\n%v", got, want)
	}
}

func wantFolders(t *testing.T, pinDir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(pinDir)
	check(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, filepath.Join(pinDir, entry.Name()))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the folders are %v, want %v", got, want)
	}
}

func wantLogged(t *testing.T, log *bytes.Buffer, want string) {
	t.Helper()
	if !strings.Contains(log.String(), want) {
		t.Errorf("the log lacks %q:\n%s", want, log)
	}
}

func TestASmallerTableKeepsTheBestWholePairsOfEitherFamily(t *testing.T) {
	dir := privatePins(t)
	old, _ := start(t, dir, 16)
	idle, fresh := openFlow(1, 10), flow(2, 40, datapathCtStateCT_STATE_NEW)
	for _, p := range []*pair{idle, fresh, flow(3, 30, datapathCtStateCT_STATE_NEW), flow(4, 20, datapathCtStateCT_STATE_CLOSED)} {
		track(t, old, p)
	}
	datagram, ports := Frag6Key{Id: 1 << 20}, FragEntry{Dport: 53}
	check(t, old.Ipv6FragMap.Put(datagram, ports))

	log := new(bytes.Buffer)
	d, err := Load(Options{PinDir: dir, ConntrackEntries: 5, FragmentEntries: 1024, Log: slog.New(slog.NewTextHandler(log, nil))})
	check(t, err)
	defer d.Close()
	check(t, d.Upgrade.CopyFlows())
	check(t, d.Upgrade.Finish())
	var copied FragEntry
	if err := d.Ipv6FragMap.Lookup(datagram, &copied); err != nil || copied != ports {
		t.Errorf("the IPv6 fragment's entry is %+v: %v", copied, err)
	}
	wantFlows(t, d, idle, fresh)
	wantLogged(t, log, "pairs_kept=2 pairs_dropped=2 established_tcp_dropped=0")
	wantFolders(t, dir, LayoutDir(dir))
}

func TestTheNextStartFinishesAnUpgradeWithTheFlowsOfEveryTable(t *testing.T) {
	dir := privatePins(t)
	old, _ := start(t, dir, 16)
	track(t, old, openFlow(1, 10))
	track(t, old, openFlow(2, 10))
	crashed, _ := start(t, dir, 32)
	check(t, crashed.Upgrade.CopyFlows())

	// With half of the hooks swapped, both tables go on changing.
	onOld, onNew := []*pair{openFlow(1, 20), openFlow(3, 20)}, []*pair{openFlow(2, 20), openFlow(4, 20)}
	for i := range onOld {
		track(t, old, onOld[i])
		track(t, crashed, onNew[i])
	}
	d, _ := start(t, dir, 64)
	check(t, d.Upgrade.CopyFlows())

	// A flow opens just before the swap, and its reply is taken for a request.
	late, mistaken := openFlow(5, 30), openFlow(5, 31)
	late.request.CreatedNs, late.reply.CreatedNs = 1e9, 1e9
	mistaken.key, mistaken.request.CreatedNs, mistaken.reply.CreatedNs = late.key.Twin(), 1e9+1, 1e9+1
	track(t, old, late)
	track(t, d, mistaken)
	check(t, d.Upgrade.CopyFlows())
	wantFlows(t, d, slices.Concat(onOld, onNew, []*pair{late})...)

	// Only the last copy looks at the older flows again.
	onOld[0] = flow(1, 50, datapathCtStateCT_STATE_CLOSED)
	track(t, old, onOld[0])
	check(t, d.Upgrade.Finish())
	wantFlows(t, d, slices.Concat(onOld, onNew, []*pair{late})...)
	wantFolders(t, dir, LayoutDir(dir))
}

// pinForeign pins maps whose values begin with a field that this layout lacks.
func pinForeign(t *testing.T, dir string, change func(*ebpf.CollectionSpec), contents map[string][]ebpf.MapKV) {
	t.Helper()
	spec, _, err := loadSpec()
	check(t, err)
	for name := range contents {
		m := spec.Maps[name]
		if value, ok := m.Value.(*btf.Struct); ok {
			wider := &btf.Struct{Name: value.Name, Size: value.Size + 8, Members: []btf.Member{{Name: "extra", Type: &btf.Int{Name: "u64", Size: 8}}}}
			for _, member := range value.Members {
				member.Offset += 64
				wider.Members = append(wider.Members, member)
			}
			m.Value, m.ValueSize = wider, wider.Size
		}
		m.MaxEntries, m.Contents = min(m.MaxEntries, 16), contents[name]
	}
	change(spec)
	theirs, err := schemaOf(spec)
	check(t, err)
	f := folder{dir, theirs}
	check(t, f.create())
	for name := range contents {
		m, err := ebpf.NewMap(spec.Maps[name])
		check(t, err)
		check(t, m.Pin(f.path(name)))
		check(t, m.Close())
	}
}

type wider[V any] struct {
	Extra uint64
	Value V
}

func foreignContents(p *pair) map[string][]ebpf.MapKV {
	return map[string][]ebpf.MapKV{
		"config_map":       {{Key: uint32(0), Value: wider[Config]{9, Config{LastEndpoint: 8}}}},
		"mode_map":         {{Key: uint32(0), Value: wider[Mode]{9, Mode{Began: 5, Audit: 1}}}},
		"policy_epoch_map": {{Key: uint32(0), Value: uint32(41)}},
		"ifindex_subnet":   {{Key: uint32(3), Value: wider[Endpoint]{9, Endpoint{Endpoint: 7}}}},
		"policy_ct_map":    {{Key: p.key.CtKey(), Value: wider[CtEntry]{9, p.request}}, {Key: p.key.Twin().CtKey(), Value: wider[CtEntry]{9, p.reply}}},
	}
}

func lookup[V any](t *testing.T, m *ebpf.Map, key uint32) (value V) {
	t.Helper()
	check(t, m.Lookup(key, &value))
	return value
}

func TestAnotherLayoutIsCarriedOverByFieldName(t *testing.T) {
	for _, name := range []string{"v0", "v999", filepath.Base(LayoutDir(""))} {
		t.Run(name, func(t *testing.T) {
			dir, p := privatePins(t), openFlow(1, 10)
			pinForeign(t, filepath.Join(dir, name), func(*ebpf.CollectionSpec) {}, foreignContents(p))
			d, _ := start(t, dir, 16)
			check(t, d.Upgrade.CopyFlows())
			wantFlows(t, d, p)
			got := [...]uint32{
				lookup[Config](t, d.ConfigMap, 0).LastEndpoint, lookup[Endpoint](t, d.IfindexSubnet, 3).Endpoint,
				lookup[uint32](t, d.PolicyEpochMap, 0), uint32(lookup[Mode](t, d.ModeMap, 0).Audit),
			}
			if want := [...]uint32{8, 7, 41, 1}; got != want {
				t.Errorf("last id, id, epoch and break glass are %v, want %v", got, want)
			}

			modes, err := OpenPinned(dir, "mode_map")
			check(t, err)
			defer modes.Close()
			mended := Mode{Began: 5, Ended: 6}
			check(t, modes[1].WriteMode(mended))
			if got := lookup[wider[Mode]](t, modes[1].Map, 0); got != (wider[Mode]{9, mended}) {
				t.Errorf("the old mode_map holds %+v", got)
			}
			check(t, d.Upgrade.Finish())
			wantFolders(t, dir, LayoutDir(dir))
		})
	}
}

func TestAMapThatCannotBeConvertedStartsEmptyWithThoseThatNeedIt(t *testing.T) {
	dir := privatePins(t)
	pinForeign(t, filepath.Join(dir, "v999"), func(spec *ebpf.CollectionSpec) {
		spec.Maps["ifindex_subnet"].Key = &btf.Int{Name: "cookie_t", Size: 4}
	}, foreignContents(openFlow(1, 10)))
	d, log := start(t, dir, 16)
	check(t, d.Upgrade.CopyFlows())
	wantFlows(t, d)
	wantLogged(t, log, `map=ifindex_subnet reason="field`)
	wantLogged(t, log, `map=policy_ct_map reason="it depends on ifindex_subnet"`)

	// What is not ours stays, whatever its name.
	other := filepath.Join(dir, "v5")
	check(t, os.Mkdir(other, 0o700))
	check(t, Unpin(dir))
	wantFolders(t, dir, other)
}

func TestAResizeKeepsTheTranslationsOfTheFlowsThatFit(t *testing.T) {
	dir := privatePins(t)
	old, _ := start(t, dir, 16)
	want := map[CtKey]NatEntry{}
	for i, p := range []*pair{openFlow(1, 20), openFlow(3, 10)} {
		track(t, old, p)
		key := p.key.CtKey()
		request, reply := NatEntry{NewSaddr: key.Saddr, NewDaddr: 9, NewSport: key.Sport, Action: NatDNAT}, NatEntry{Action: NatReverse}
		check(t, old.CtMap.Put(key, request))
		check(t, old.CtMap.Put(request.Partner(key), reply))
		if i == 0 {
			want[key], want[request.Partner(key)] = request, reply
		}
	}
	d, _ := start(t, dir, 2)
	check(t, d.Upgrade.Finish())
	got := map[CtKey]NatEntry{}
	check(t, bpfmap.Each(d.CtMap, func(key *CtKey, entry *NatEntry) { got[*key] = *entry }))
	if !maps.Equal(got, want) || d.CtMap.MaxEntries() != 2 {
		t.Errorf("ct_map has room for %d and holds\n%v, want\n%v", d.CtMap.MaxEntries(), got, want)
	}
}
