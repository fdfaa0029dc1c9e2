package flow

import (
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ConntrackMap is the name of the map that tracks flows.
const ConntrackMap = "policy_ct_map"

// Entry is a row of a map that is keyed by a flow.
type Entry struct {
	Flow
	// Reply is set for a row whose packets run from To to From.
	Reply bool
}

// Entries returns an Entry for each row of a dump. What the map has no column for is zero.
func Entries(dump *maptable.Table) []Entry {
	end := func(pod, addr, port string) func(*maptable.Row) End {
		p, a, n := dump.Index(pod), dump.Index(addr), dump.Index(port)
		return func(r *maptable.Row) End {
			return End{Pod: policy.PodName(r.Value(p).Text), Addr: r.Value(a).Addr, Port: uint16(r.Value(n).Number & 0xffff)}
		}
	}
	from, to := end("src_pod", "saddr", "sport"), end("dst_pod", "daddr", "dport")
	proto, vpc, direction := dump.Index("proto"), max(dump.Index("scope"), dump.Index("vpc_id")), dump.Index("direction")
	entries := make([]Entry, len(dump.Rows))
	for i := range entries {
		e, r := &entries[i], &dump.Rows[i]
		e.Flow = Flow{from(r), to(r), policy.Protocol(r.Value(proto).Number & 0xff), policy.VpcID(r.Value(vpc).Number & 0xffffffff)}
		if e.Reply = direction >= 0 && r.Text(direction) == "reply"; e.Reply {
			e.Flow = e.Reverse()
		}
	}
	return entries
}
