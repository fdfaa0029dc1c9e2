package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	mdnetlink "github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	natTable = "juneau-lab"
	// batchRoom holds a table of many thousand rules, which is sent as one message.
	batchRoom = 64 << 20

	// portOffset is where TCP, UDP and SCTP have their destination port.
	portOffset = 2
)

// dialect holds the numbers by which the rules of one family differ.
type dialect struct {
	// family is netfilter's number, which is also that of sockets.
	family nftables.TableFamily
	// source and destination are offsets in the IP header.
	source, destination uint32
	portUnreachable     uint8
}

var dialects = map[policy.Family]dialect{
	policy.IPv4: {nftables.TableFamilyIPv4, 12, 16, 3},
	policy.IPv6: {nftables.TableFamilyIPv6, 8, 24, 4},
}

func dialectOf(addr netip.Addr) dialect { return dialects[policy.FamilyOf(addr)] }

// setNAT replaces the lab's nftables table of a family in the current namespace, in
// one transaction. Open connections go on, since conntrack holds their translation.
func setNAT(s *state, self node, family policy.Family, fronts frontends) error {
	conn, err := nftables.New(nftables.WithSockOptions(func(c *mdnetlink.Conn) error {
		return errors.Join(c.SetReadBuffer(batchRoom), c.SetWriteBuffer(batchRoom))
	}))
	if err != nil {
		return err
	}
	t := ruleset{conn, &nftables.Table{Family: dialects[family].family, Name: natTable}}
	// Deleting a table that is not there would fail the transaction.
	conn.DelTable(conn.AddTable(t.table))
	if len(fronts) > 0 || s.HasOutside {
		conn.AddTable(t.table)
		t.addServices(fronts)
		t.addMasquerade(s, self, family)
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %s, which needs a kernel with nf_tables and its NAT: %w", natTable, err)
	}
	return nil
}

// ruleset is a table under construction.
type ruleset struct {
	conn  *nftables.Conn
	table *nftables.Table
}

func (t ruleset) add(chain *nftables.Chain, parts ...[]expr.Any) {
	t.conn.AddRule(&nftables.Rule{Table: t.table, Chain: chain, Exprs: slices.Concat(parts...)})
}

// chain adds a chain that the packets of Pods and of the host both enter.
func (t ruleset) chain(name string, kind nftables.ChainType, priority *nftables.ChainPriority, podHook *nftables.ChainHook) *nftables.Chain {
	chain := t.conn.AddChain(&nftables.Chain{Table: t.table, Name: name})
	for sender, hook := range map[string]*nftables.ChainHook{"pods": podHook, "host": nftables.ChainHookOutput} {
		entry := t.conn.AddChain(&nftables.Chain{Table: t.table, Name: name + "-" + sender, Type: kind, Hooknum: hook, Priority: priority})
		t.add(entry, []expr.Any{&expr.Verdict{Kind: expr.VerdictJump, Chain: name}})
	}
	return chain
}

func (t ruleset) addServices(fronts frontends) {
	services := t.chain("services", nftables.ChainTypeNAT, nftables.ChainPriorityNATDest, nftables.ChainHookPrerouting)
	empty := t.chain("no-backends", nftables.ChainTypeFilter, nftables.ChainPriorityFilter, nftables.ChainHookForward)
	for front, backends := range fronts {
		if len(backends) == 0 {
			t.add(empty, front.match(), []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: dialectOf(front.address.Addr()).portUnreachable}})
		}
		for i, backend := range backends {
			t.add(services, front.match(), oneIn(len(backends)-i), dnat(backend))
		}
	}
}

// addMasquerade gives the node's address to packets whose replies would not come
// back through it: those of a Pod that a Service led to itself, those that the host
// sends from a Service's address, when that is a local one, and all to the outside host.
func (t ruleset) addMasquerade(s *state, self node, family policy.Family) {
	chain := t.conn.AddChain(&nftables.Chain{
		Table: t.table, Name: "masquerading", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	})
	masquerade := snat(family.First(s.addresses(self)))
	if s.HasOutside && family == policy.IPv4 {
		t.add(chain, destinationIs(OutsideAddress()), masquerade)
	}
	for _, p := range s.Pods {
		if addr := family.First(s.routed(p)); addr.IsValid() && p.Node == self {
			t.add(chain, sourceIs(addr), destinationIs(addr), masquerade)
		}
	}
	for _, addr := range s.ServiceAddresses {
		if policy.FamilyOf(addr) == family {
			t.add(chain, sourceIs(addr), translated(), masquerade)
		}
	}
}

func (f frontend) match() []expr.Any {
	return append(destinationIs(f.address.Addr()),
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{byte(f.protocol)}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2}, equals(portBytes(f.address)))
}

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func portBytes(a netip.AddrPort) []byte { return binary.BigEndian.AppendUint16(nil, a.Port()) }

func sourceIs(addr netip.Addr) []expr.Any      { return addressIs(dialectOf(addr).source, addr) }
func destinationIs(addr netip.Addr) []expr.Any { return addressIs(dialectOf(addr).destination, addr) }

func addressIs(offset uint32, addr netip.Addr) []expr.Any {
	return []expr.Any{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(addr.BitLen() / 8)}, equals(addr.AsSlice())}
}

// oneIn matches at random.
func oneIn(n int) []expr.Any {
	if n == 1 {
		return nil
	}
	return []expr.Any{&expr.Numgen{Register: 1, Type: unix.NFT_NG_RANDOM, Modulus: uint32(n)}, equals(make([]byte, 4))}
}

// translated matches a flow whose destination was rewritten.
func translated() []expr.Any {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	bit := binary.NativeEndian.AppendUint32(nil, destinationNAT)
	return []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: bit, Xor: make([]byte, 4)}, equals(bit),
	}
}

func dnat(to netip.AddrPort) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: portBytes(to)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(dialectOf(to.Addr()).family), RegAddrMin: 1, RegProtoMin: 2, Specified: true},
	}
}

func snat(to netip.Addr) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: to.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(dialectOf(to).family), RegAddrMin: 1},
	}
}

// forgetStaleFlows lets UDP flows find another backend once theirs is gone. No
// reset tells them to, and their own packets would keep the translation alive.
func forgetStaleFlows(family policy.Family, fronts frontends) error {
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(dialects[family].family), staleFlows(fronts))
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("delete the UDP flows of removed backends: %w", err)
	}
	return nil
}

type staleFlows frontends

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	socket := func(ip net.IP, port uint16) netip.AddrPort {
		addr, _ := netip.AddrFromSlice(ip)
		return netip.AddrPortFrom(addr.Unmap(), port)
	}
	dialled, reached := socket(flow.Forward.DstIP, flow.Forward.DstPort), socket(flow.Reverse.SrcIP, flow.Reverse.SrcPort)
	backends, served := s[frontend{dialled, policy.UDP}]
	return flow.Forward.Protocol == unix.IPPROTO_UDP && (served || dialled != reached) && !slices.Contains(backends, reached)
}
