package blame

import (
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
)

// FlowFilters returns the filters for the flows between the ends of an event. An end stands
// for its workload, since the Pod that last connected may have been another.
func FlowFilters(e *nodev1.Event) []string {
	term := func(side, address string, end flow.End, service string) string {
		switch {
		case end.Workload != "":
			return side + "_workload=" + string(end.Workload)
		case end.Pod != "":
			return side + "_pod=" + string(end.Pod)
		case service != "":
			return "service=" + service
		}
		return address + "=" + end.Addr.String()
	}
	f := flow.Of(e)
	return []string{term("src", "saddr", f.From, ""), term("dst", "daddr", f.To, f.Via)}
}

// LastConnected returns when one of the flows that passed [FlowFilters] last connected to the
// event's port in the event's family, in Unix nanoseconds. It may report true without a time, which an older agent does not keep.
func LastConnected(e *nodev1.Event, flows []*nodev1.Flow) (at int64, connected bool) {
	want := flow.Of(e).WithoutIdentifier()
	serves := func(end *nodev1.FlowEnd) bool { return end.GetPort() == uint32(want.To.Port) }
	for _, f := range flows {
		// The event has the Service's port at the client's hook, and the backend's at the server's.
		samePort := f.GetDport() == uint32(want.To.Port) || want.To.Port != 0 && (serves(f.GetDst()) || slices.ContainsFunc(f.GetBackends(), serves))
		family := flow.Flow{From: flow.EndOf(f.GetSrc()), To: flow.EndOf(f.GetDst())}.Family()
		if f.GetProto() == uint32(want.Protocol) && samePort && (family == 0 || family == want.Family()) && f.GetCounts().GetConnected() > 0 {
			at, connected = max(at, f.GetLastConnected()), true
		}
	}
	return at, connected
}
