package flow

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ConntrackMap is the name of the map that tracks flows.
const ConntrackMap = "policy_ct_map"

// NATMap is the name of the map that holds the translations of a Vpc's flows.
const NATMap = "ct_map"

// Entry is a row of a map that is keyed by a flow.
type Entry struct {
	Flow
	// Reply is set for a row whose packets run from To to From.
	Reply bool
}

// Entries returns an Entry for each row of a dump. What the map has no column for is zero.
func Entries(dump *maptable.Table) []Entry {
	end := func(side, addr, port string) func(*maptable.Row) End {
		p, w, name, a, n := dump.Index(side+"_pod"), dump.Index(side+"_workload"), dump.Index(side+"_name"), dump.Index(addr), dump.Index(port)
		return func(r *maptable.Row) End {
			return End{
				Pod: policy.PodName(r.Value(p).Text), Workload: policy.Workload(r.Value(w).Text), Name: r.Value(name).Text,
				Addr: r.Value(a).Addr, Port: uint16(r.Value(n).Number & 0xffff),
			}
		}
	}
	from, to, service := end("src", "saddr", "sport"), end("dst", "daddr", "dport"), dump.Index("service")
	proto, vpc, direction := dump.Index("proto"), max(dump.Index("scope"), dump.Index("vpc_id")), dump.Index("direction")
	hook, realKind, realPeer := dump.Index("hook"), dump.Index("real_kind"), end("real", "real_addr", "real_port")
	translates, entries := dump.Map.GetName() == NATMap, make([]Entry, len(dump.Rows))
	for i := range entries {
		e, r := &entries[i], &dump.Rows[i]
		e.Flow = Flow{From: from(r), To: to(r), Via: r.Value(service).Text, Protocol: policy.Protocol(r.Value(proto).Number & 0xff), Vpc: policy.VpcID(r.Value(vpc).Number & 0xffffffff)}
		if e.Reply = direction >= 0 && r.Text(direction) == "reply"; e.Reply {
			e.Flow = e.Reverse()
		}
		if translates {
			e.Flow, _ = Translation(r)
		}
		// That a flow is direct says who sent it only at the responder's hook.
		kind, atResponder := nodev1.RealKind(r.Value(realKind).Number&0xff), (r.Value(hook).Number == uint64(nodev1.Hook_HOOK_POD_INGRESS)) != e.Reply
		if kind != nodev1.RealKind_REAL_KIND_DIRECT || atResponder {
			e.Flow = e.withRealEnds(kind, realPeer(r).AddrPort())
		}
	}
	return entries
}

// Translation returns the flow of a row of [NATMap] as its Pod sees it, and as it is beyond the Pod's hook.
func Translation(r *maptable.Row) (seen, beyond Flow) {
	end := func(side, prefix string) End {
		return End{
			Pod: policy.PodName(r.Get(side + "_pod").Text), Workload: policy.Workload(r.Get(side + "_workload").Text), Name: r.Get(side + "_name").Text,
			Addr: r.Get(prefix + "addr").Addr, Port: uint16(r.Get(prefix+"port").Number & 0xffff),
		}
	}
	seen = Flow{
		From: end("src", "s"), To: end("dst", "d"), Via: r.Get("service").Text,
		Protocol: policy.Protocol(r.Get("proto").Number & 0xff), Vpc: policy.VpcID(r.Get("scope").Number & 0xffffffff),
	}
	beyond = seen
	beyond.From, beyond.To = end("src", "new_s"), end("dst", "new_d")
	if r.Text(r.Table.Index("direction")) == "reply" {
		seen, beyond = beyond.Reverse(), seen.Reverse()
	}
	if seen.To.Addr != beyond.To.Addr {
		// The names are those of the backend.
		seen.To = End{Addr: seen.To.Addr, Port: seen.To.Port}
	}
	if r.Get("outside").Number != 0 {
		beyond.Vpc = policy.DefaultVpcID
	}
	return seen, beyond
}
