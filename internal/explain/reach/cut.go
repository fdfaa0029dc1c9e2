package reach

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// The dump that [Connections] reads: each flow as its initiator opened it.
const (
	ConntrackMap    = "policy_ct_map"
	ConntrackFilter = "direction=request"
)

// Connection is a tracked flow, from its initiator.
type Connection struct {
	// From and To are empty for an end that is no Pod.
	From, To policy.PodName
	Protocol policy.Protocol
	// Source is the initiator's socket, and Dialled the one it sent to.
	Source, Dialled netip.AddrPort
	// Destination differs from Dialled where a Service's backend is known.
	Destination netip.AddrPort
	// Over marks a flow that has closed, expired or been revoked at either end.
	Over bool
}

// Connections joins the entries of the nodes' dumps into one Connection a flow,
// and keeps those that are live: not over, and allowed by the model at both ends.
func Connections(m *policy.Model, dumps ...*maptable.Table) []Connection {
	var entries []Connection
	for _, dump := range dumps {
		for i := range dump.Rows {
			entries = append(entries, readEntry(&dump.Rows[i]))
		}
	}
	return Live(m, entries)
}

func readEntry(row *maptable.Row) Connection {
	socket := func(addr, port string) netip.AddrPort {
		return netip.AddrPortFrom(row.Get(addr).Addr, uint16(row.Get(port).Number&maxPort))
	}
	c := Connection{
		From: policy.PodName(row.Get("src_pod").Text), To: policy.PodName(row.Get("dst_pod").Text),
		Protocol: policy.Protocol(row.Get("proto").Number & 0xff),
		Source:   socket("saddr", "sport"), Dialled: socket("daddr", "dport"), Destination: socket("daddr", "dport"),
	}
	expired := int64(row.Get("expires_in").Number) <= 0 //nolint:gosec // A duration's bits.
	c.Over = expired || row.Get("revoked").Number != 0 || row.Text(row.Table.Index("state")) == "closed"
	return c
}

// Live is [Connections] for entries that are already read.
func Live(m *policy.Model, entries []Connection) []Connection {
	// A flow through a Service has the Service's address at its source, and the
	// backend's at its destination. The source's socket ties the two together.
	type socket struct {
		pod      policy.PodName
		protocol policy.Protocol
		addr     netip.AddrPort
	}
	over, arrivals := map[Connection]bool{}, map[socket][]Connection{}
	for _, c := range entries {
		ended := c.Over
		c.Over = false
		if _, seen := over[c]; !seen && c.To != "" {
			at := socket{c.From, c.Protocol, c.Source}
			arrivals[at] = append(arrivals[at], c)
		}
		over[c] = over[c] || ended
	}
	var live []Connection
	joined := map[Connection]bool{}
	for c, ended := range over {
		target, isService := m.Target(c.flow(c.Dialled.Addr(), c.Dialled))
		if !isService || c.To != "" {
			continue
		}
		joined[c] = true
		for _, arrival := range arrivals[socket{c.From, c.Protocol, c.Source}] {
			if slices.Contains(target.Backends, arrival.Destination) {
				joined[arrival], ended = true, ended || over[arrival]
				c.To, c.Destination = arrival.To, arrival.Destination
			}
		}
		if !ended {
			live = append(live, c)
		}
	}
	for c, ended := range over {
		if !ended && !joined[c] {
			live = append(live, c)
		}
	}

	// An entry is revoked only by the flow's next packet, and a sender has one even
	// for a packet that the other end dropped.
	judge := newJudge(m)
	live = slices.DeleteFunc(live, func(c Connection) bool { return c.orphaned(m) || !judge.allows(c) })
	slices.SortFunc(live, func(a, b Connection) int {
		return cmp.Or(cmp.Compare(a.To, b.To), a.Destination.Compare(b.Destination), cmp.Compare(a.From, b.From),
			a.Source.Compare(b.Source), cmp.Compare(a.Protocol, b.Protocol), a.Dialled.Compare(b.Dialled))
	})
	return live
}

func (c Connection) flow(peer netip.Addr, to netip.AddrPort) policy.Query {
	flow := policy.Query{Peer: peer, Protocol: c.Protocol, Open: true}
	if c.Protocol.HasPorts() {
		flow.Port = to.Port()
	}
	return flow
}

// orphaned reports whether the flow's Pods are gone, or another has an address of theirs.
func (c Connection) orphaned(m *policy.Model) bool {
	from, to := m.Pods[c.From], m.Pods[c.To]
	switch {
	case from == nil && (to == nil || c.From != ""), to == nil && c.To != "":
		return true
	case from == nil:
		return m.PodAt(m.VpcOf(to), c.Source.Addr()) != nil
	case to == nil:
		return m.PodAt(m.VpcOf(from), c.Destination.Addr()) != nil
	}
	return false
}

// hook is one end's view of a Connection.
type hook struct {
	pod  policy.PodName
	dir  policy.Direction
	flow policy.Query
}

func (c Connection) hooks() []hook {
	return slices.DeleteFunc([]hook{
		{c.From, policy.Egress, c.flow(c.Dialled.Addr(), c.Dialled)},
		{c.To, policy.Ingress, c.flow(c.Source.Addr(), c.Destination)},
	}, func(h hook) bool { return h.pod == "" })
}

// judge keeps the layers of the Pods that it has been asked about.
type judge struct {
	model    *policy.Model
	subjects map[policy.PodName]*subject
}

func newJudge(m *policy.Model) judge { return judge{m, map[policy.PodName]*subject{}} }

func (j judge) allows(c Connection) bool {
	return !slices.ContainsFunc(c.hooks(), func(h hook) bool {
		if j.subjects[h.pod] == nil {
			j.subjects[h.pod] = newSubject(j.model, j.model.Pods[h.pod])
		}
		return !j.subjects[h.pod].allows(j.model, h.dir, h.flow)
	})
}

// Cut is a connection that a change would end, and the first step that would deny it.
type Cut struct {
	Connection
	// Cause has KindPod for its layer if the Pod itself goes or moves.
	Cause Step
}

// Cuts judges the live connections of before under after, as the programs would
// at their next packet.
func Cuts(before, after *policy.Model, live []Connection) []Cut {
	var cuts []Cut
	judge, causes := newJudge(after), map[hook][]Step{}
	for _, c := range live {
		var steps []Step
		for _, h := range c.hooks() {
			if fate := fate(before, after, h.pod); fate != "" {
				steps = append(steps, Step{Layer: policy.KindPod, Verdict: Deny, By: []policy.Ref{h.pod.Ref()}, Reason: fate})
			}
		}
		if len(steps) == 0 && !judge.allows(c) {
			for _, h := range c.hooks() {
				if causes[h] == nil {
					causes[h] = layerSteps(after, after.Pods[h.pod], h.dir, h.flow)
				}
				steps = append(steps, causes[h]...)
			}
		}
		if i := slices.IndexFunc(steps, func(s Step) bool { return s.Verdict == Deny }); i >= 0 {
			cuts = append(cuts, Cut{c, steps[i]})
		}
	}
	return cuts
}

// fate is empty for a Pod that stays where it is.
func fate(before, after *policy.Model, name policy.PodName) string {
	old, pod := before.Pods[name], after.Pods[name]
	if pod == nil {
		return "is deleted"
	}
	was, is := before.VpcOf(old), after.VpcOf(pod)
	if pod.IPv4() != old.IPv4() || pod.Node != old.Node || was != nil && is != nil && was.Name != is.Name {
		return "is replaced"
	}
	return ""
}
