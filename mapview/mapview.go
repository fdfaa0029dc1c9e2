//go:build linux

// Package mapview lists and dumps the maps of the data plane.
//
// A map's columns come from its BTF, so a field added in C shows up here, in
// filters and in every output format with no change to Go.
package mapview

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/trace"
)

// Names tells what the numbers in the maps stand for. Its methods are called
// concurrently, and return the zero value for what they do not know. A dump
// remembers the answers, so they may take a lock.
type Names interface {
	// Owner returns the Pod, on any node, that has an address.
	Owner(vpcID uint32, addr netip.Addr) Pod
	// Endpoint returns the NAMESPACE/NAME of a Pod of this node.
	Endpoint(id uint32) string
	// Vpc returns a Vpc's name.
	Vpc(id uint32) string
	// Policy returns the objects behind a rule set or a layer, comma-separated,
	// as Kind/name or Kind/namespace/name.
	Policy(set uint64) string
}

// Pod is the owner of an address.
type Pod struct {
	// Name is NAMESPACE/NAME.
	Name string
	// ID is its pod_id_t.
	ID uint32
	// Groups are the names of its SecurityGroups.
	Groups []string
	// Workload is Kind/namespace/name of what runs it.
	Workload string
}

// Ends is what a [Names] implements besides, on the same terms, to name the ends of flows by more than their Pods.
type Ends interface {
	// Own names the Pod that an endpoint id was given to.
	Own(endpoint uint32) trace.End
	// Peer names an address as that Pod knows it. The endpoint is zero in a map that has none.
	Peer(endpoint, vpcID uint32, addr netip.Addr) trace.End
	// Service returns NAMESPACE/NAME of the Service that a flow dials.
	Service(vpcID uint32, proto uint8, dialled netip.AddrPort) string
}

// View shows the maps of one node. It is safe for concurrent use.
type View struct {
	node      string
	names     Names
	epochs    *ebpf.Map
	tables    map[string]*table
	lifetimes bpf.Lifetimes
}

// table is a map with its columns.
type table struct {
	name    string
	id      ebpf.MapID
	m       *ebpf.Map
	columns []column
	// schema is what filters may name: the columns, then the node.
	schema []filter.Column
	// counters are the numbers that a per-CPU value sums.
	counters []field
	// sibling holds the IPv6 entries of a map that is keyed by IPv4.
	sibling *table
}

// New returns a view of the maps of datapath, which must stay open while the
// view is in use.
func New(node string, datapath *bpf.Datapath, names Names) (*View, error) {
	v := &View{node: node, names: names, epochs: datapath.PolicyEpochMap, lifetimes: datapath.Lifetimes, tables: map[string]*table{}}
	for name, m := range datapath.Maps {
		t, err := newTable(datapath.Spec.Maps[name], m)
		if err != nil {
			return nil, fmt.Errorf("describe map %s: %w", name, err)
		}
		t.name = name
		v.tables[name] = t
	}
	for ipv6, ipv4 := range siblings {
		if err := v.tables[ipv4].adopt(v.tables[ipv6]); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func newTable(spec *ebpf.MapSpec, m *ebpf.Map) (*table, error) {
	info, err := m.Info()
	if err != nil {
		return nil, err
	}
	fields, err := layout(spec)
	if err != nil {
		return nil, err
	}
	t := &table{m: m, columns: fieldColumns(fields)}
	t.id, _ = info.ID()
	for _, f := range fields {
		if f.role == roleValue && bpfmap.PerCPU(m.Type()) {
			t.counters = append(t.counters, f)
		}
	}
	t.columns = append(t.columns, derive(withoutFamily(spec.Name), fields)...)
	for _, c := range t.columns {
		if slices.ContainsFunc(t.schema, func(other filter.Column) bool { return other.Name == c.Name }) || c.Name == maptable.NodeColumn {
			return nil, fmt.Errorf("two columns are named %s", c.Name)
		}
		t.schema = append(t.schema, c.Column)
	}
	t.schema = append(t.schema, filter.Column{Name: maptable.NodeColumn, Kind: filter.Text})
	return t, nil
}

// List describes every map, by name. It reads each to count its entries. Errors
// are gRPC statuses.
func (v *View) List(ctx context.Context) (*nodev1.ListMapsResponse, error) {
	entries := map[*table]uint32{}
	for _, t := range v.tables {
		for batch, err := range bpfmap.Batches(t.m) {
			if err := t.check(ctx, err); err != nil {
				return nil, err
			}
			entries[t] += uint32(batch.Len)
		}
	}
	list := &nodev1.ListMapsResponse{}
	for _, name := range v.mapNames() {
		t := v.tables[name]
		m := t.describe()
		if m.Entries = entries[t]; t.sharesRoom() {
			m.Entries += entries[t.sibling]
		}
		list.Maps = append(list.Maps, m)
	}
	return list, nil
}

func (v *View) mapNames() []string { return slices.Sorted(maps.Keys(v.tables)) }

func (t *table) describe() *nodev1.Map {
	m := &nodev1.Map{Name: t.name, Id: uint32(t.id), Kind: kindName(t.m.Type()), MaxEntries: t.m.MaxEntries()}
	for _, c := range t.columns {
		m.Columns = append(m.Columns, maptable.EncodeColumn(c.Column, c.role))
	}
	return m
}

// check returns the status that ends a scan, if its read failed or its caller left.
func (t *table) check(ctx context.Context, readErr error) error {
	if readErr != nil {
		return status.Errorf(codes.Internal, "read map %s: %v", t.name, readErr)
	}
	return status.FromContextError(ctx.Err()).Err()
}

// kindName spells a map type as bpftool does.
func kindName(t ebpf.MapType) string {
	if t == ebpf.LRUCPUHash {
		return "lru_percpu_hash"
	}
	return strings.ToLower(strings.NewReplacer("PerCPU", "percpu_", "LRU", "lru_", "LPM", "lpm_").Replace(t.String()))
}
