package traffic

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// sighting is one Flow of a report. Its counts are those that no row has taken yet.
type sighting struct {
	Pair
	protocol policy.Protocol
	port     uint16
	service  string
	backends []flow.End
	// server is the latest server that a client's flows were matched with.
	server *sighting
}

// path is what both nodes know of a flow between Pods. The server is a Pod, or a Service's backends.
type path struct {
	client   caller
	server   End
	protocol policy.Protocol
	port     uint16
}

// caller is a client by its address, or by its Pod and family.
type caller struct {
	addr   netip.Addr
	pod    policy.PodName
	family policy.Family
}

// callers returns the ways to tell a flow's client, the surest first. That is its Pod: an address may
// have had several, and a Pod of a Vpc has another address at a shared Service. But the server's
// node may not have known a new Pod.
func (s *sighting) callers() []caller {
	byAddress := caller{addr: s.From.Addr}
	if s.From.Pod == "" {
		return []caller{byAddress}
	}
	return []caller{{pod: s.From.Pod, family: policy.FamilyOf(s.From.Addr)}, byAddress}
}

// Merge returns the table of the nodes' reports. It covers the longest of their periods.
func Merge(reports ...*nodev1.FlowReport) *Table {
	t := &Table{}
	var clients, servers []*sighting
	for i, report := range reports {
		if since := time.Unix(0, report.GetSince()); i == 0 || since.Before(t.Since) {
			t.Since = since
		}
		if until := time.Unix(0, report.GetUntil()); until.After(t.Until) {
			t.Until = until
		}
		for _, f := range report.GetFlows() {
			if s := sightingOf(f); f.GetRole() == nodev1.FlowRole_FLOW_ROLE_SERVER {
				servers = append(servers, s)
			} else {
				clients = append(clients, s)
			}
		}
	}

	direct, indirect := map[path][]*sighting{}, map[path][]*sighting{}
	for _, c := range clients {
		settle(&c.Counts)
		for _, from := range c.callers() {
			if c.To.Pod != "" {
				p := path{from, End(c.To.Pod.Ref()), c.protocol, c.To.Port}
				direct[p] = append(direct[p], c)
			}
			for _, backend := range c.backends {
				p := path{from, EndOf(backend), c.protocol, backend.Port}
				indirect[p] = append(indirect[p], c)
			}
		}
	}
	rows := grouping{rows: map[Key]int{}, pairs: map[pairKey]int{}}
	for _, s := range servers {
		// Clients that know their server go first, and a Service's clients share what is left.
		from := s.callers()[0]
		rows.addServer(s, slices.Concat(direct[path{from, End(s.To.Pod.Ref()), s.protocol, s.To.Port}], indirect[path{from, EndOf(s.To), s.protocol, s.To.Port}]))
	}
	for _, c := range clients {
		rows.addClient(c)
	}
	t.Rows = rows.sorted()
	return t
}

func sightingOf(f *nodev1.Flow) *sighting {
	s := &sighting{
		Pair:     Pair{From: flow.EndOf(f.GetSrc()), To: flow.EndOf(f.GetDst()), Counts: flow.CountsOf(f.GetCounts())},
		protocol: policy.Protocol(uint8(f.GetProto())), port: uint16(f.GetDport()), service: f.GetService(),
	}
	if f.GetOverflow() {
		s.protocol = policy.AnyProtocol
	}
	for _, backend := range f.GetBackends() {
		s.backends = append(s.backends, flow.EndOf(backend))
	}
	return s
}

// less subtracts, and stops at zero.
func less(a, b uint64) uint64 { return a - min(a, b) }

// take removes up to n from a count, and returns how many it removed.
func take(count *uint64, n uint64) uint64 {
	n = min(*count, n)
	*count -= n
	return n
}

// silent counts the flows that passed their own Pod's policy, and have had no answer.
func silent(c *flow.Counts) uint64 {
	return less(c.Opened, c.Connected+c.Refused+c.Denied+c.KernelDropped)
}

// settle gives each of a node's flows one fate. A flow that lost its first packet
// in the kernel is dropped, and not unanswered, unless an answer came after all.
func settle(c *flow.Counts) {
	c.KernelDropped = min(c.KernelDropped, less(c.Opened, c.Connected+c.Refused+c.Denied))
	take(&c.Unanswered, c.KernelDropped)
}

// match removes the flows that a client and a server both saw from their counts,
// and returns them. The client knows whether an answer arrived, and the server why none was sent.
func match(client, server *flow.Counts) (m flow.Counts) {
	both := func(a, b *uint64) uint64 { return take(a, take(b, *a)) }
	waiting, timed := silent(client), client.Handshakes

	m.Connected = both(&client.Connected, &server.Connected)
	m.Refused = both(&client.Refused, &server.Refused)
	m.Denied = take(&server.Denied, waiting)
	m.KernelDropped = take(&server.KernelDropped, waiting-m.Denied)
	take(&client.Unanswered, m.Denied+m.KernelDropped)
	decided := m.Connected + m.Refused + m.Denied + m.KernelDropped
	m.Opened = take(&client.Opened, decided)
	take(&server.Opened, decided)

	// Of the rest, the server may have answered some in vain.
	rest := take(&server.Opened, silent(client))
	m.Opened += take(&client.Opened, rest)
	m.Unanswered = take(&client.Unanswered, rest)

	m.Reset = both(&client.Reset, &server.Reset)
	m.Revoked = both(&client.Revoked, &server.Revoked)
	m.Audited = max(take(&client.Audited, m.Opened), take(&server.Audited, m.Opened))
	m.SentBytes = both(&client.SentBytes, &server.SentBytes)
	m.ReceivedBytes = both(&client.ReceivedBytes, &server.ReceivedBytes)
	m.Handshakes = take(&client.Handshakes, m.Connected)
	m.HandshakeMicros = take(&client.HandshakeMicros, client.HandshakeMicros/max(timed, 1)*m.Handshakes)
	return m
}

type pairKey struct {
	row      int
	from, to flow.End
}

// grouping sums pairs into rows. Its maps hold indexes.
type grouping struct {
	all   []Row
	rows  map[Key]int
	pairs map[pairKey]int
}

// addServer adds a server's flows, each under the client that opened it if that is known.
func (g *grouping) addServer(s *sighting, clients []*sighting) {
	if len(clients) == 0 {
		settle(&s.Counts)
		g.add(s, s.To, s.Counts)
		return
	}
	for _, c := range clients {
		if m := match(&c.Counts, &s.Counts); m != (flow.Counts{}) {
			c.server = s
			g.add(c, s.To, m)
		}
	}
	// The nodes answer at different moments, and one may have counted for longer. The
	// server's surplus stays with a known client, or it would make a row without the Service.
	surplus := flow.Counts{Reset: s.Reset, Revoked: s.Revoked, Audited: s.Audited, Denied: s.Denied}
	if left := less(s.Opened, s.Denied+s.KernelDropped); left > 0 {
		surplus.Opened, surplus.SentBytes, surplus.ReceivedBytes = left, s.SentBytes, s.ReceivedBytes
		surplus.Connected, surplus.Refused = take(&left, s.Connected), take(&left, s.Refused)
		surplus.Unanswered = take(&left, s.Unanswered)
	}
	surplus.Opened += s.Denied
	g.add(clients[len(clients)-1], s.To, surplus)
}

// addClient adds those of a client's flows that no server has reported.
func (g *grouping) addClient(c *sighting) {
	to := c.To
	switch {
	case c.server != nil && (c.Opened == 0 || to.Pod != ""):
		to = c.server.To
	case len(c.backends) == 1:
		to.Pod, to.Workload, to.Port = c.backends[0].Pod, c.backends[0].Workload, c.backends[0].Port
	}
	g.add(c, to, c.Counts)
}

// add adds counts to the row of what s dialled and the end that it reached.
func (g *grouping) add(s *sighting, to flow.End, counts flow.Counts) {
	if counts == (flow.Counts{}) {
		return
	}
	key := Key{Src: EndOf(s.From), Dst: EndOf(to), Protocol: s.protocol, Port: s.port, Service: s.service}
	if s.service != "" && key.Dst.Namespace == "" {
		key.Dst = serviceEnd(s.service)
	}
	i, ok := g.rows[key]
	if !ok {
		i, g.rows[key] = len(g.all), len(g.all)
		g.all = append(g.all, Row{Key: key})
	}
	row, pair := &g.all[i], pairKey{i, s.From, to}
	if to.Pod != "" {
		pair.to.Addr = netip.Addr{} // It may be the Pod's or its Service's. The source's keeps the families apart.
	}
	j, ok := g.pairs[pair]
	if !ok {
		j, g.pairs[pair] = len(row.Pairs), len(row.Pairs)
		row.Pairs = append(row.Pairs, Pair{From: s.From, To: to})
	}
	row.Add(counts)
	row.Pairs[j].Add(counts)
}

func (g *grouping) sorted() []Row {
	for i := range g.all {
		slices.SortFunc(g.all[i].Pairs, func(a, b Pair) int {
			return cmp.Or(worstFirst(&a.Counts, &b.Counts), a.From.Compare(b.From), a.To.Compare(b.To))
		})
	}
	slices.SortFunc(g.all, func(a, b Row) int { return a.Compare(&b) })
	return g.all
}
