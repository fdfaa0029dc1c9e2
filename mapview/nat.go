//go:build linux

package mapview

import (
	"unsafe"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const natMap = "ct_map"

func natEntry(b []byte) *bpf.NatEntry { return (*bpf.NatEntry)(unsafe.Pointer(&b[0])) } //nolint:gosec // As in ctEntry.

// natColumns names the ends of a row of ct_map. Behind a Service they are the caller and the backend.
func natColumns() []column {
	src, dst := flowEnd(bpf.HookPodEgress, natPeer), flowEnd(bpf.HookPodIngress, natPeer)
	direction := text("direction", filter.Text, func(r *row) string {
		if natEntry(r.value).Action == bpf.NatReverse {
			return "reply"
		}
		return "request"
	})
	return append([]column{direction, text("src_pod", filter.Pod, src.pod), text("dst_pod", filter.Pod, dst.pod)}, nameColumns(src, dst, natService)...)
}

// natPeer is ctPeer for a row of ct_map. It takes the address that is beyond the hook.
func natPeer(r *row) (bpf.VpcAddress, *Pod) {
	key, entry := r.flow(), natEntry(r.value)
	peer := bpf.VpcAddress{VpcId: key.Scope, Addr: key.Saddr}
	if key.Hook == bpf.HookPodEgress {
		peer.Addr = bpf.AddressOf(bpf.ToAddr(entry.NewDaddr))
	}
	if entry.Outside != 0 {
		peer.VpcId = uint32(policy.DefaultVpcID)
	}
	if pod := r.owner(peer.VpcId, peer.Addr); pod.Name != "" {
		return peer, pod
	}
	return peer, nil
}

func natService(r *row) string {
	key, entry := r.flow(), natEntry(r.value)
	if entry.Action == bpf.NatReverse {
		return r.serviceAt(key.Scope, key.Proto, bpf.AddressOf(bpf.ToAddr(entry.NewSaddr)), entry.NewSport)
	}
	return r.serviceAt(key.Scope, key.Proto, key.Daddr, key.Dport)
}
