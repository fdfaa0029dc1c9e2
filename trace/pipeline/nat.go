//go:build linux

package pipeline

import (
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace/internal/visit"
)

// nat returns what a visit's hook makes of its packet, and nil if that is no change.
func (n *namer) nat(raw *bpf.Visit) *visit.NAT {
	beyond := raw.Nat
	if beyond.Daddr == 0 {
		return nil
	}
	// For an ICMP error the programs tell of the quoted flow, and a router that sends one keeps its address.
	if quoted := raw.Quote.Daddr; quoted.Addr().IsValid() {
		beyond.Sport, beyond.Dport = raw.Sport, raw.Dport
		if raw.Hook == bpf.HookPodIngress && raw.Src != quoted {
			beyond.Saddr = raw.Saddr
		}
	}
	if beyond.Saddr == raw.Saddr && beyond.Daddr == raw.Daddr && beyond.Sport == raw.Sport && beyond.Dport == raw.Dport {
		return nil
	}
	nat := &visit.NAT{
		Saddr: bpf.ToAddr(beyond.Saddr).As4(), Daddr: bpf.ToAddr(beyond.Daddr).As4(), Sport: bpf.SwapPort(beyond.Sport), Dport: bpf.SwapPort(beyond.Dport),
	}
	switch raw.Real.Kind {
	case bpf.PeerVpcBackend:
		nat.Backend = n.ends.peer(raw.Endpoint, raw.VpcId, raw.Real.Addr)
	case bpf.PeerBackend:
		nat.Backend = n.ends.peer(raw.Endpoint, uint32(policy.DefaultVpcID), raw.Real.Addr)
	}
	return nat
}
