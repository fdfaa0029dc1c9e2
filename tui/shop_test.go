package tui

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/clienttest"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	egress  = nodev1.Hook_HOOK_POD_EGRESS
	ingress = nodev1.Hook_HOOK_POD_INGRESS
	vxlan   = nodev1.Hook_HOOK_VXLAN_INGRESS

	shopEpoch = 14
)

// shop is two stand-in agents behind the real client, with maps and epochs that
// the test sets.
type shop struct {
	source              Source
	agents              map[string]*clienttest.Agent
	web, api, batch, db *nodev1.Pod
	// acl and group police db.
	acl, group string
	packets    atomic.Uint32
	// now stamps events and epochs.
	now func() time.Time

	mu     sync.Mutex
	rows   map[string][]mapRow
	epochs map[string][]*nodev1.Epoch
	// dumps counts the requests for each map, except those that the console has given up.
	dumps map[string]int
}

func pod(name, node string, host byte) *nodev1.Pod {
	return &nodev1.Pod{Name: name, Node: node, Address: []byte{10, 0, 0, host}, Vpc: "shop", VpcId: 2}
}

func address(p *nodev1.Pod) netip.Addr { return netip.AddrFrom4([4]byte(p.GetAddress())) }

func newShop(t testing.TB, more ...*nodev1.Pod) *shop {
	t.Helper()
	s := &shop{
		now: time.Now, acl: "NetworkACL/db-acl", group: "SecurityGroup/db-sg",
		web: pod("shop/web", "worker-1", 2), api: pod("shop/api", "worker-1", 3),
		batch: pod("shop/batch", "worker-1", 4), db: pod("shop/db", "worker-2", 5),
		agents: map[string]*clienttest.Agent{}, rows: map[string][]mapRow{}, epochs: map[string][]*nodev1.Epoch{}, dumps: map[string]int{},
	}
	var routes []client.Route
	for _, node := range []string{"worker-1", "worker-2"} {
		counters := map[uint32]uint64{uint32(trace.FragmentRecorded): 3, uint32(trace.FragmentRecovered): 6, uint32(trace.L4UnreadableDrop): 1}
		s.agents[node] = (&clienttest.Agent{
			Name: node, Pods: append([]*nodev1.Pod{s.api, s.batch, s.db, s.web}, more...),
			State: &nodev1.StatusResponse{Epoch: shopEpoch, Endpoints: []*nodev1.Endpoint{{Id: 1, Reasons: counters}}},
			OnProbe: func(*nodev1.ProbeRequest) *nodev1.ProbeResponse {
				return &nodev1.ProbeResponse{Saddr: s.batch.GetAddress(), Sport: 40000, IpId: s.denied()}
			},
		}).Start(t)
		routes = append(routes, client.SocketRoute(node, s.agents[node].Socket))
	}
	cluster, err := client.Connect(t.Context(), "demo", routes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { cluster.Close() })
	s.source = shopSource{Live(cluster), s}
	return s
}

type step struct {
	reason       trace.Reason
	verdict      nodev1.Verdict
	policy, rule string
}

func plain(reason trace.Reason) step {
	return step{reason: reason, verdict: nodev1.Verdict_VERDICT_PASS}
}
func redirect(reason trace.Reason) step {
	return step{reason: reason, verdict: nodev1.Verdict_VERDICT_REDIRECT}
}

// cross sends a TCP packet between Pods on two nodes, which ends in last. It
// returns the packet's IP id.
func (s *shop) cross(from, to *nodev1.Pod, direction nodev1.Direction, last ...step) uint32 {
	id := s.packets.Add(1)
	visit := func(node string, hook nodev1.Hook, steps ...step) {
		var events []*nodev1.Event
		for _, st := range steps {
			e := &nodev1.Event{
				Time: s.now().UnixNano(), Hook: hook, Reason: uint32(st.reason), Verdict: st.verdict, Direction: direction,
				Epoch: shopEpoch, VpcId: 2, EtherType: 0x0800, Proto: 6, IpId: id, TcpFlags: 0x02, Sport: 40000, Dport: 5432, Length: 74,
				Saddr: from.GetAddress(), Daddr: to.GetAddress(), SrcPod: from.GetName(), DstPod: to.GetName(),
				SrcWorkload: from.GetWorkload(), DstWorkload: to.GetWorkload(),
				Policy: st.policy, Rule: st.rule, Visit: uint64(id)*4 + uint64(hook),
			}
			if direction == nodev1.Direction_DIRECTION_REPLY {
				e.Sport, e.Dport, e.TcpFlags = e.Dport, e.Sport, 0x12
			}
			events = append(events, e)
		}
		s.agents[node].Emit(events...)
	}
	visit(from.GetNode(), egress, plain(trace.EnterPodEgress), plain(trace.ConntrackMiss), redirect(trace.RedirectVXLAN))
	visit(to.GetNode(), vxlan, plain(trace.EnterVXLANIngress), redirect(trace.RedirectIfindex))
	visit(to.GetNode(), ingress, append([]step{plain(trace.EnterPodIngress)}, last...)...)
	return id
}

// denied sends a packet from batch that db's group drops.
func (s *shop) denied() uint32 {
	return s.cross(s.batch, s.db, nodev1.Direction_DIRECTION_REQUEST, plain(trace.ConntrackMiss),
		step{trace.ACLPass, nodev1.Verdict_VERDICT_PASS, s.acl, "100"},
		step{trace.SGDrop, nodev1.Verdict_VERDICT_DROP, s.group, ""})
}

func (s *shop) batchToDB() Options {
	return Options{Trace: &client.Selector{Flow: flow.Flow{To: flow.End{Port: 5432}, Protocol: 6}, FromPod: s.batch, ToPod: s.db}}
}

// mapRow has the columns of both policy_ct_map and ipv4_frag_map.
type mapRow struct {
	owner, from, to *nodev1.Pod
	sport, dport    uint64
	reply           bool
	epoch           uint64
	age             time.Duration
	// outcome numbers the column's values from 1, and is zero for none.
	outcome, handshake uint64
	closed, expired    bool
	// ipv6 gives the Pods long addresses, which end as their IPv4 ones do.
	ipv6 bool
	// rewritten has the new ends and ports of a row of ct_map.
	rewritten *mapRow
}

// longIPv6 returns an IPv6 address of full length that ends as an IPv4 one does.
func longIPv6(addr netip.Addr) netip.Addr {
	long := netip.MustParseAddr("2600:1f14:22c9:7b01:8d3e:51aa:c0de:1000").As16()
	long[15] = addr.As4()[3]
	return netip.AddrFrom16(long)
}

func mapColumns() (key, rest []filter.Column) {
	enum := func(name string, shorts ...string) filter.Column {
		c := filter.Column{Name: name, Kind: filter.Enum}
		for i, short := range shorts {
			c.Values = append(c.Values, filter.EnumValue{Number: uint64(i + 1), Label: short})
		}
		return c
	}
	outcome := enum("outcome", "waiting", "unanswered", "refused", "connected")
	outcome.Values = append(outcome.Values, filter.EnumValue{Label: "none"})
	return []filter.Column{
			{Name: "scope"}, {Name: "saddr", Kind: filter.Address}, {Name: "daddr", Kind: filter.Address},
			{Name: "sport", Kind: filter.Port}, {Name: "dport", Kind: filter.Port}, {Name: "proto", Kind: filter.Protocol},
			enum("hook", "pod_egress", "pod_ingress"),
		}, []filter.Column{
			enum("direction", "request", "reply"), enum("state", "new", "established", "closed"), {Name: "epoch", Kind: filter.Epoch},
			{Name: "pod", Kind: filter.Pod}, {Name: "src_pod", Kind: filter.Pod}, {Name: "dst_pod", Kind: filter.Pod},
			{Name: "age", Kind: filter.Duration}, outcome, {Name: "handshake_us"}, {Name: "expires_in", Kind: filter.Duration},
		}
}

func (r mapRow) CurrentEpoch() uint32 { return shopEpoch }

func (r mapRow) Value(column int) filter.Value {
	const newTuple = 17
	if column >= newTuple {
		return r.rewritten.Value(column - newTuple + 1)
	}
	second := func(b bool) filter.Value { return filter.Value{Number: filter.BoolValue(b).Number + 1} }
	state, left := second(r.outcome == 0 || r.handshake > 0), time.Minute
	if r.closed {
		state.Number = 3
	}
	if r.expired {
		left = 0
	}
	end := func(p *nodev1.Pod) filter.Value {
		if !r.ipv6 {
			return filter.Value{Addr: address(p)}
		}
		return filter.Value{Addr: longIPv6(address(p))}
	}
	return [...]filter.Value{
		{Number: uint64(r.owner.GetVpcId())}, end(r.from), end(r.to), {Number: r.sport}, {Number: r.dport}, {Number: 6},
		second(r.owner == r.to), second(r.reply), state, {Number: r.epoch},
		{Text: r.owner.GetName()}, {Text: r.from.GetName()}, {Text: r.to.GetName()}, {Number: uint64(r.age)}, {Number: r.outcome}, {Number: r.handshake},
		{Number: uint64(left)},
	}[column]
}

// connection returns the four entries of a flow that both ends admitted.
func connection(from, to *nodev1.Pod, port, epoch uint64) []mapRow {
	var rows []mapRow
	for _, owner := range []*nodev1.Pod{from, to} {
		rows = append(rows,
			mapRow{owner: owner, from: from, to: to, sport: 40000, dport: port, epoch: epoch},
			mapRow{owner: owner, from: to, to: from, sport: port, dport: 40000, epoch: epoch, reply: true})
	}
	return rows
}

func (s *shop) setMap(name string, rows ...[]mapRow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rows[name] = slices.Concat(rows...)
}

func (s *shop) dumped(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dumps[name]
}

// dump answers as an agent does: through the filter, the limit and the wire format.
func (s *shop) dump(node string, request *nodev1.DumpMapRequest) (*maptable.Table, error) {
	s.mu.Lock()
	rows := s.rows[request.GetName()]
	s.mu.Unlock()

	key, rest := mapColumns()
	if request.GetName() == flow.NATMap {
		for _, c := range key[1:5] {
			rest = append(rest, filter.Column{Name: "new_" + c.Name, Kind: c.Kind})
		}
	}
	m := &nodev1.Map{Name: request.GetName(), MaxEntries: 1 << 20}
	for _, c := range key {
		m.Columns = append(m.Columns, maptable.EncodeColumn(c, nodev1.ColumnRole_COLUMN_ROLE_KEY))
	}
	for _, c := range rest {
		m.Columns = append(m.Columns, maptable.EncodeColumn(c, nodev1.ColumnRole_COLUMN_ROLE_VALUE))
	}
	f, err := filter.Parse(append(key, rest...), request.GetFilters()...)
	if err != nil {
		return nil, err
	}
	var parts maptable.Parts
	w, summary := maptable.NewWriter(&nodev1.DumpHeader{Map: m, Epoch: shopEpoch}, parts.Send), &nodev1.DumpSummary{}
	for i := range rows {
		if rows[i].owner.GetNode() != node {
			continue
		}
		if summary.Total++; !f.Match(&rows[i]) {
			continue
		}
		summary.Matched++
		if summary.Cut = summary.Matched > request.GetLimit(); !summary.Cut {
			if err := w.Write(&rows[i]); err != nil {
				return nil, err
			}
		}
	}
	if err := w.Close(summary); err != nil {
		return nil, err
	}
	return maptable.Read(node, &parts)
}

type shopSource struct {
	Source
	shop *shop
}

func (s shopSource) Only(nodes ...string) (Source, error) {
	only, err := s.Source.Only(nodes...)
	return shopSource{only, s.shop}, err
}

// answer asks the nodes whose agents are up.
func answer[T any](ctx context.Context, s Source, ask func(node string) (T, error)) client.Results[T] {
	var results client.Results[T]
	for _, status := range s.Status(ctx) {
		result := client.Result[T]{Node: status.Node, Err: status.Err}
		if result.Err == nil {
			result.Value, result.Err = ask(status.Node)
		}
		results = append(results, result)
	}
	return results
}

func (s shopSource) Dump(ctx context.Context, request *nodev1.DumpMapRequest) client.Results[*maptable.Table] {
	s.shop.mu.Lock()
	if ctx.Err() == nil {
		s.shop.dumps[request.GetName()]++
	}
	s.shop.mu.Unlock()
	return answer(ctx, s, func(node string) (*maptable.Table, error) { return s.shop.dump(node, request) })
}

func (s shopSource) Epochs(ctx context.Context) client.Results[[]*nodev1.Epoch] {
	return answer(ctx, s, func(node string) ([]*nodev1.Epoch, error) {
		s.shop.mu.Lock()
		defer s.shop.mu.Unlock()
		return s.shop.epochs[node], nil
	})
}

func (s *shop) bump(node string, epoch *nodev1.Epoch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	epoch.Time = s.now().UnixNano()
	s.epochs[node] = append(s.epochs[node], epoch)
}
