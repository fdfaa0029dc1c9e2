//go:build linux

package mapview_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
	"github.com/juneau-top/juneau-top/mapview"
)

const vpc, webEndpoint, webID, dbID, ruleSet = 7, 1, 11, 22, 0xabc

var web, db = netip.MustParseAddr("10.0.1.5"), netip.MustParseAddr("10.0.2.9")

var web6, db6 = netip.MustParseAddr("fd00:1::5"), netip.MustParseAddr("fd00:2::9")

type names struct{}

func (names) Owner(vpcID uint32, addr netip.Addr) mapview.Pod {
	switch {
	case vpcID == vpc && (addr == web || addr == web6):
		return mapview.Pod{Name: "shop/web", ID: webID}
	case vpcID == vpc && (addr == db || addr == db6):
		return mapview.Pod{Name: "shop/db", ID: dbID, Groups: []string{"db-sg", "ops"}}
	}
	return mapview.Pod{}
}

func (names) Endpoint(id uint32) string { return map[uint32]string{webEndpoint: "shop/web"}[id] }
func (names) Vpc(id uint32) string      { return map[uint32]string{vpc: "prod"}[id] }
func (names) Policy(set uint64) string  { return map[uint64]string{ruleSet: "SecurityGroup/db-sg"}[set] }

// node is the real maps, with no program attached.
type node struct {
	*bpf.Datapath
	tb   testing.TB
	view *mapview.View
}

func newNode(tb testing.TB, conntrackEntries uint32) *node {
	tb.Helper()
	kerneltest.Require(tb)
	d, err := bpf.Load(bpf.Options{ConntrackEntries: conntrackEntries})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { d.Close() })
	view, err := mapview.New("worker-1", d, names{})
	if err != nil {
		tb.Fatal(err)
	}
	return &node{d, tb, view}
}

func (n *node) put(m *ebpf.Map, key, value any) {
	n.tb.Helper()
	if err := m.Put(key, value); err != nil {
		n.tb.Fatal(err)
	}
}

func (n *node) dump(name string, limit uint32, filters ...string) *maptable.Table {
	n.tb.Helper()
	var parts maptable.Parts
	if err := n.view.Dump(n.tb.Context(), &nodev1.DumpMapRequest{Name: name, Filters: filters, Limit: limit}, parts.Send); err != nil {
		n.tb.Fatal(err)
	}
	table, err := maptable.Read("worker-1", &parts)
	if err != nil {
		n.tb.Fatal(err)
	}
	return table
}

// expect checks that one row matches the filter, and that it shows each column=text of want.
func (n *node) expect(name, filter, want string) {
	n.tb.Helper()
	table := n.dump(name, 0, filter)
	if len(table.Rows) != 1 {
		n.tb.Fatalf("%s has %d rows for %q, want 1", name, len(table.Rows), filter)
	}
	for _, cell := range strings.Fields(want) {
		column, text, _ := strings.Cut(cell, "=")
		if i := table.Index(column); i < 0 || table.Rows[0].Text(i) != text {
			n.tb.Errorf("%s: %s=%s (column %d), want %s", name, column, table.Rows[0].Text(i), i, text)
		}
	}
}

// ago returns a time on the kernel's clock.
func (n *node) ago(d time.Duration) uint64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		n.tb.Fatal(err)
	}
	if now.Nano() < int64(d) {
		n.tb.Skip("the machine has only just booted")
	}
	return uint64(now.Nano() - int64(d))
}

func flow(sport uint16) bpf.CtKey {
	return bpf.CtKey{
		Scope: vpc, Endpoint: webEndpoint, Hook: bpf.HookPodEgress, Proto: unix.IPPROTO_TCP,
		Saddr: bpf.FromAddr(web), Daddr: bpf.FromAddr(db), Sport: bpf.SwapPort(sport), Dport: bpf.SwapPort(5432),
	}
}

func flow6(sport uint16) bpf.Flow {
	key := flow(sport).Flow()
	key.Saddr, key.Daddr = bpf.AddressOf(web6), bpf.AddressOf(db6)
	return key
}

// fill adds pairs of established flows, whose requests were last seen 20 s before their replies. Every other one is IPv6.
func (n *node) fill(pairs int) {
	for i := range pairs {
		table, key := n.PolicyCtMap, flow(uint16(i)).Flow()
		if i%2 == 1 {
			table, key = n.PolicyCt6Map, flow6(uint16(i))
		}
		entry := bpf.CtEntry{State: 2, Direction: 1, Peer: dbID, Packets: 3, CreatedNs: n.ago(20 * time.Second), LastSeenNs: n.ago(20 * time.Second)}
		n.put(table, key.MapKey(), entry)
		entry.Direction, entry.LastSeenNs = 2, n.ago(0)
		n.put(table, key.Twin().MapKey(), entry)
	}
}

func TestEveryListedMapCanBeDumped(t *testing.T) {
	n := newNode(t, 64)
	n.fill(3)
	list, err := n.view.List(t.Context())
	if err != nil || len(list.GetMaps()) != len(n.Maps) {
		t.Fatalf("listed %d of %d maps: %v", len(list.GetMaps()), len(n.Maps), err)
	}
	var kinds []string
	for _, m := range list.GetMaps() {
		kinds = append(kinds, m.GetKind())
		if rows := n.dump(m.GetName(), 0).Rows; len(rows) != int(m.GetEntries()) || m.GetId() == 0 {
			t.Errorf("%s: id %d, %d entries listed and %d dumped", m.GetName(), m.GetId(), m.GetEntries(), len(rows))
		}
		if m.GetName() == "policy_ct_map" && (m.GetEntries() != 6 || m.GetMaxEntries() != 64) {
			t.Errorf("conntrack has %d of %d entries, want 6 of 64", m.GetEntries(), m.GetMaxEntries())
		}
	}
	for _, kind := range []string{"array", "hash", "lru_hash", "lpm_trie", "percpu_hash", "percpu_array", "ringbuf"} {
		if !slices.Contains(kinds, kind) {
			t.Errorf("no map of kind %s among %v", kind, kinds)
		}
	}
}

func TestConntrackRowIsDecodedAndNamed(t *testing.T) {
	n := newNode(t, 64)
	n.put(n.PolicyEpochMap, uint32(0), uint32(5))
	n.put(n.PolicyCtMap, flow(40000), bpf.CtEntry{Epoch: 4, State: 3, Direction: 1, Revoked: 1, FlagsSeen: 0x12, Packets: 2, Bytes: 120, Peer: dbID})
	n.put(n.PolicyCtMap, bpf.Twin(flow(40000)), bpf.CtEntry{Epoch: 5, State: 3, Direction: 2, Peer: dbID})

	n.expect("policy_ct_map", "epoch<current node=worker-1", `hook=pod_egress scope=7 saddr=10.0.1.5 daddr=10.0.2.9 sport=40000 dport=5432 proto=TCP
		epoch=4 state=fin_wait direction=request revoked=true flags_seen=SYN,ACK packets=2 bytes=120 src_pod=shop/web dst_pod=shop/db pod=shop/web vpc=prod`)
	for _, filter := range []string{"hook=POLICY_HOOK_POD_INGRESS", "hook=pod_ingress", "hook=ingress", "hook=2", "epoch=current", "src_pod=db", "reply"} {
		n.expect("policy_ct_map", filter, "direction=reply src_pod=shop/db dst_pod=shop/web pod=shop/web")
	}
	n.expect("policy_epoch_map", "", "index=0 epoch=5")
}

func TestDumpHasTheRowsOfBothFamilies(t *testing.T) {
	n := newNode(t, 64)
	n.put(n.PolicyCtMap, flow(1), bpf.CtEntry{})
	n.put(n.PolicyCt6Map, flow6(2), bpf.CtEntry{Peer: dbID})
	n.expect("policy_ct_map", "family=ipv4", "saddr=10.0.1.5 sport=1 real_addr=")
	for _, name := range []string{"policy_ct_map", "policy_ct6_map"} {
		n.expect(name, "ip=fd00:2::/32", "saddr=fd00:1::5 daddr=fd00:2::9 sport=2 dport=5432 src_pod=shop/web dst_pod=shop/db real_addr=")
	}
	if got := n.dump("policy_ct_map", 1); len(got.Rows) != 1 || got.Total != 2 || !got.Cut || got.Map.GetMaxEntries() != 64 {
		t.Errorf("%d rows of %d, cut %v, with room for %d", len(got.Rows), got.Total, got.Cut, got.Map.GetMaxEntries())
	}

	from, to := bpf.AddressOf(web6), bpf.AddressOf(db6)
	n.put(n.Ipv6FragMap, bpf.Frag6Key{VpcId: vpc, Saddr: from, Daddr: to, Id: 1 << 31, Proto: unix.IPPROTO_UDP}, bpf.FragEntry{Dport: bpf.SwapPort(53)})
	n.expect("ipv4_frag_map", "proto=ipv6", "saddr=fd00:1::5 id=2147483648 proto=UDP dport=53 src_pod=shop/web dst_pod=shop/db")
	n.put(n.SgMembership6Map, bpf.VpcAddress{VpcId: vpc, Addr: to}, bpf.Member{PodId: dbID})
	n.expect("sg_membership_map", "", "addr=fd00:2::9 pod=shop/db groups=db-sg,ops")
	n.put(n.NodeAddr6Map, to, uint8(1))
	n.expect("node_addr_map", "", "addr=fd00:2::9 own=true")
	n.put(n.Service6Map, bpf.Service6Key{Addr: to, Port: bpf.SwapPort(80)}, bpf.Service{Backends: 3})
	n.expect("service_map", "", "addr=fd00:2::9 port=80 backends=3")
	n.put(n.BackendMap, bpf.BackendKey{}, bpf.Backend{Addr: bpf.FromAddr(db)})
	n.put(n.BackendMap, bpf.BackendKey{Index: 1}, bpf.Backend{Addr6: to})
	n.expect("backend_map", "family=ipv4", "addr=10.0.2.9 addr6=")
	n.expect("backend_map", "family=ipv6", "addr= addr6=fd00:2::9")

	n.put(n.PolicyPeer6Map, bpf.Peer6Key{Prefixlen: 64, Set: ruleSet}, bpf.RuleBitmap{})
	n.put(n.PolicyPeer6Map, bpf.Peer6Key{Prefixlen: 64 + 128, Set: ruleSet, Addr: to}, bpf.RuleBitmap{})
	n.expect("policy_peer_map", "ip=2001:db8::1", "addr=::/0 policy=SecurityGroup/db-sg")
	n.expect("policy_peer_map", "prefixlen>64", "addr=fd00:2::9/128")
}

func TestHeirOfAnAddressIsNotNamedInOldFlows(t *testing.T) {
	n := newNode(t, 64)
	n.put(n.PolicyCtMap, flow(1), bpf.CtEntry{Peer: dbID + 1})
	n.expect("policy_ct_map", "", "src_pod=shop/web dst_pod=")
}

func TestPairLivesAsLongAsItsFresherEntry(t *testing.T) {
	const pairs = 5000 // Several batches.
	n := newNode(t, 2*pairs+2)
	start := time.Duration(n.ago(0))
	n.fill(pairs)
	n.put(n.PolicyCtMap, flow(60000), bpf.CtEntry{State: 2, LastSeenNs: n.ago(20 * time.Second)})
	n.put(n.PolicyCtMap, flow(60001), bpf.CtEntry{State: 4, LastSeenNs: n.ago(20 * time.Second)})

	table := n.dump("policy_ct_map", 0, "sport!=60000|60001")
	if len(table.Rows) != 2*pairs {
		t.Fatalf("%d rows, want %d", len(table.Rows), 2*pairs)
	}
	for _, row := range table.Rows {
		left, age := time.Duration(row.Get("expires_in").Number), time.Duration(row.Get("age").Number)
		if left > 24*time.Hour || left < 24*time.Hour-(table.Monotonic-start) || age < 20*time.Second {
			t.Fatalf("%v left at age %v, want a day from the reply", left, age)
		}
	}
	n.expect("policy_ct_map", "sport=60000 expires_in>23h50m expires_in<=23h59m40s", "state=established")
	n.expect("policy_ct_map", "sport=60001", "expires_in=0s")
}

func TestPairLivesAsLongInADumpOfFewRowsAsInOneOfAll(t *testing.T) {
	const pairs = 9000 // More rows of each family than are worth a lookup each.
	n := newNode(t, 2*pairs)
	start := time.Duration(n.ago(0))
	n.fill(pairs)
	for limit, c := range map[uint32]struct {
		filter string
		rows   int
	}{0: {"", 2 * pairs}, 100: {"family=ipv4", 100}, 200: {"family=ipv6", 200}} {
		table := n.dump("policy_ct_map", limit, c.filter)
		if len(table.Rows) != c.rows {
			t.Fatalf("%d rows, want %d", len(table.Rows), c.rows)
		}
		for _, row := range table.Rows {
			if left := time.Duration(row.Get("expires_in").Number); left > 24*time.Hour || left < 24*time.Hour-(table.Monotonic-start) {
				t.Fatalf("limit %d: %v left, want a day from the reply", limit, left)
			}
		}
	}
}

func TestLimitCutsAndStillCounts(t *testing.T) {
	n := newNode(t, 64)
	n.fill(10)
	if got := n.dump("policy_ct_map", 4, "hook=egress"); len(got.Rows) != 4 || got.Matched != 10 || got.Total != 20 || !got.Cut {
		t.Errorf("%d rows of %d of %d, cut %v", len(got.Rows), got.Matched, got.Total, got.Cut)
	}
	if n.dump("policy_ct_map", 10, "hook=egress").Cut {
		t.Error("a limit that every row fits in is reported as a cut")
	}
}

func TestAddressKeyedMapsNameTheirPods(t *testing.T) {
	n := newNode(t, 64)
	key := bpf.VpcAddr{VpcId: vpc, Addr: bpf.FromAddr(db)}
	n.put(n.SgMembershipMap, key, bpf.Member{ClassId: 0xf0, PodId: dbID})
	n.expect("sg_membership_map", "groups=ops", "pod=shop/db vpc=prod groups=db-sg,ops class_id=00000000000000f0")

	n.put(n.RouteMap, key, bpf.Route{Mac: [6]byte{2, 0, 0, 0, 0, 0xfe}})
	n.expect("route_map", "ns=shop", "pod=shop/db mac=02:00:00:00:00:fe")

	endpoint := bpf.Endpoint{Endpoint: webEndpoint, VpcId: vpc, Addr: bpf.FromAddr(web)}
	endpoint.Egress.Groups, endpoint.Egress.PolicedBy = ruleSet, ruleSet
	n.put(n.IfindexSubnet, uint32(9), endpoint)
	n.expect("ifindex_subnet", "policy=db-sg", "ifindex=9 pod=shop/web ingress_groups= egress_groups=0000000000000abc policy=SecurityGroup/db-sg")

	n.put(n.Ipv4FragMap, bpf.FragKey{VpcId: vpc, Saddr: bpf.FromAddr(web), Daddr: bpf.FromAddr(db), Id: 300, Proto: unix.IPPROTO_UDP},
		bpf.FragEntry{LastSeenNs: n.ago(6 * time.Second), Dport: bpf.SwapPort(53)})
	n.expect("ipv4_frag_map", "age>5s age<10m", "vpc_id=7 id=300 proto=UDP dport=53 src_pod=shop/web dst_pod=shop/db")
}

func TestTriesShowWhatEachPrefixCovers(t *testing.T) {
	n := newNode(t, 64)
	rules := bpf.RuleBitmap{Rules: [16]uint64{0: 0b101, 15: 1 << 63}}
	n.put(n.PolicyPeerMap, bpf.PeerKey{Prefixlen: 64 + 24, Set: ruleSet, Addr: bpf.FromAddr(netip.MustParseAddr("10.0.1.0"))}, rules)
	n.expect("policy_peer_map", "ip=10.0.1.77 rules=2", "addr=10.0.1.0/24 rules=0,2,1023 policy=SecurityGroup/db-sg")

	n.put(n.PodRangeMap, bpf.RangeKey{Prefixlen: 96 + 24, Addr: bpf.AddressOf(netip.MustParseAddr("10.0.1.0"))}, uint8(1))
	n.put(n.PodRangeMap, bpf.RangeKey{Prefixlen: 64, Addr: bpf.AddressOf(netip.MustParseAddr("fd00::"))}, uint8(1))
	n.expect("pod_range_map", "ip=10.0.1.77", "addr=10.0.1.0/24 for_pods=true")
	n.expect("pod_range_map", "ip=fd00::7", "addr=fd00::/64")

	for bits, want := range map[uint32]string{0: "all", 8: "tcp", 16: "tcp", 28: "tcp/80-95", 32: "tcp/80"} {
		key := bpf.PortKey{Prefixlen: 64 + bits, Set: ruleSet, Proto: unix.IPPROTO_TCP, Port: bpf.SwapPort(80)}
		n.put(n.PolicyPortMap, key, rules)
		n.expect("policy_port_map", "", "match="+want)
		if err := n.PolicyPortMap.Delete(key); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPerCPUCountersAreSummed(t *testing.T) {
	n := newNode(t, 64)
	values := make([]bpf.Counters, ebpf.MustPossibleCPU())
	const aclDrop = 2*16 + 1
	values[0].Bytes, values[0].Drops[aclDrop] = 100, 1
	values[len(values)-1].Bytes += 20
	values[len(values)-1].Drops[aclDrop] += 2
	n.put(n.CounterMap, bpf.CounterKey{Endpoint: webEndpoint, Hook: bpf.HookPodEgress}, values)
	n.put(n.CounterMap, bpf.CounterKey{Endpoint: webEndpoint, Hook: bpf.HookPodIngress}, values)
	n.expect("counter_map", "hook=ingress drops=301:*", "bytes=120 steps= drops=301:3 pod=shop/web")
}

func TestBadRequestListsNearMatches(t *testing.T) {
	n := newNode(t, 64)
	for want, request := range map[string]*nodev1.DumpMapRequest{
		"did you mean policy_ct_map": {Name: "policy_ct"},
		"did you mean hook":          {Name: "policy_ct_map", Filters: []string{"hok=1"}},
		"new, established":           {Name: "policy_ct_map", Filters: []string{"state=open"}},
	} {
		var parts maptable.Parts
		err := n.view.Dump(t.Context(), request, parts.Send)
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) || len(parts) > 0 {
			t.Errorf("%v: got %v after %d parts, want %q", request, err, len(parts), want)
		}
	}
}

func TestDumpEndsWhenItsReaderLeaves(t *testing.T) {
	n := newNode(t, 4096)
	n.fill(2000)
	request, gone, sends := &nodev1.DumpMapRequest{Name: "policy_ct_map"}, errors.New("gone"), 0
	err := n.view.Dump(t.Context(), request, func(*nodev1.DumpMapResponse) error { sends++; return gone })
	if !errors.Is(err, gone) || sends != 1 {
		t.Errorf("got %v after %d sends", err, sends)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := n.view.Dump(ctx, request, new(maptable.Parts).Send); status.Code(err) != codes.Canceled {
		t.Errorf("got %v, want Canceled", err)
	}
}

func TestTranslationNamesTheCallerAndTheBackend(t *testing.T) {
	n := newNode(t, 16)
	key := flow(40000)
	key.Daddr, key.Dport = bpf.FromAddr(netip.MustParseAddr("10.96.0.1")), bpf.SwapPort(80)
	request := bpf.NatEntry{NewSaddr: key.Saddr, NewDaddr: bpf.FromAddr(db), NewSport: key.Sport, NewDport: bpf.SwapPort(5432), Action: bpf.NatDNAT}
	n.put(n.CtMap, key, request)
	n.put(n.CtMap, request.Partner(key), bpf.NatEntry{NewSaddr: key.Daddr, NewDaddr: key.Saddr, NewSport: key.Dport, NewDport: key.Sport, Action: bpf.NatReverse})
	n.expect("ct_map", "action=dnat", "scope=7 saddr=10.0.1.5 daddr=10.96.0.1 sport=40000 dport=80 proto=TCP new_saddr=10.0.1.5 new_daddr=10.0.2.9 "+
		"new_sport=40000 new_dport=5432 last_seen_ns=0 direction=request src_pod=shop/web dst_pod=shop/db")
	n.expect("ct_map", "direction=reply", "action=reverse hook=pod_ingress saddr=10.0.2.9 new_saddr=10.96.0.1 src_pod=shop/db dst_pod=shop/web")
}
