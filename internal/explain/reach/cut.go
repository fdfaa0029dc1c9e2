package reach

import (
	"cmp"
	"net/netip"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// ConntrackRequest asks for the dump that [Connections] reads.
func ConntrackRequest() *nodev1.DumpMapRequest {
	return &nodev1.DumpMapRequest{Name: flow.ConntrackMap, Filters: []string{"direction=request"}}
}

// Connection is a tracked flow. To is the Service's backend, where that is known.
type Connection struct {
	flow.Flow
	// Dialled is what the initiator sent to.
	Dialled flow.End
	// Over marks a flow that has closed, expired or been revoked at either end.
	Over bool
	// SentAs is the leased address under which the backend of a shared Service sees the initiator.
	SentAs netip.Addr
}

// At returns the flow as the rules of a direction see it.
func (c Connection) At(dir policy.Direction) flow.Flow {
	if dir == policy.Egress {
		c.To = c.Dialled
	} else if c.SentAs.IsValid() {
		c.From.Addr = c.SentAs
	}
	return c.Flow
}

// SeenAt reports whether it is known what the rules of a direction see. It is not for the
// initiator of a flow to a shared Service, if only the backend's entry was read.
func (c Connection) SeenAt(dir policy.Direction) bool {
	return dir == policy.Ingress || !c.SentAs.IsValid() || c.Backend.IsValid()
}

// Connections joins the entries of the nodes' dumps into one Connection a flow,
// and keeps those that are live: not over, and allowed by the model at both ends.
func Connections(m *policy.Model, dumps ...*maptable.Table) []Connection {
	var entries []Connection
	for _, dump := range dumps {
		for i, entry := range flow.Entries(dump) {
			row := &dump.Rows[i]
			expired := int64(row.Get("expires_in").Number) <= 0 //nolint:gosec // A duration's bits.
			entries = append(entries, Connection{Flow: entry.Flow, Dialled: entry.To, Over: expired || row.Get("revoked").Number != 0 || row.Text(dump.Index("state")) == "closed"})
		}
	}
	return Live(m, entries)
}

// Live is [Connections] for entries that are already read.
func Live(m *policy.Model, entries []Connection) []Connection {
	// A flow through a Service has the Service's address at its source, and the
	// backend's at its destination. The source's socket ties the two together.
	type socket struct {
		from     flow.End
		protocol policy.Protocol
	}
	over, arrivals := map[Connection]bool{}, map[socket][]Connection{}
	for _, c := range entries {
		ended := c.Over
		c.Flow, c.Dialled, c.Over = c.PodsOnly(), c.Dialled.PodOnly(), false
		if isLeased(m, c.From) {
			c.From.Addr, c.SentAs = m.Pods[c.From.Pod].IPv4(), c.From.Addr
		}
		if _, seen := over[c]; !seen && c.To.Pod != "" {
			at := socket{c.From, c.Protocol}
			arrivals[at] = append(arrivals[at], c)
		}
		over[c] = over[c] || ended
	}
	var live []Connection
	joined := map[Connection]bool{}
	for c, ended := range over {
		target, isService := m.Target(c.Query(policy.Egress))
		if !isService && !c.Backend.IsValid() || c.To.Pod != "" {
			continue
		}
		joined[c] = true
		for _, arrival := range arrivals[socket{c.From, c.Protocol}] {
			if to := arrival.To.AddrPort(); to == c.Backend || !c.Backend.IsValid() && slices.Contains(target.Backends, to) {
				joined[arrival], ended = true, ended || over[arrival]
				c.To, c.SentAs = arrival.To, arrival.SentAs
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
	live = slices.DeleteFunc(live, func(c Connection) bool {
		return c.orphaned(m) || c.stranded(m) != nil || judge.drops(c, policy.Egress) || judge.drops(c, policy.Ingress)
	})
	slices.SortFunc(live, func(a, b Connection) int {
		return cmp.Or(a.To.Compare(b.To), a.From.Compare(b.From), cmp.Compare(a.Protocol, b.Protocol), a.Dialled.Compare(b.Dialled))
	})
	return live
}

// orphaned reports whether the flow's Pods are gone, or another has an address of theirs.
func (c Connection) orphaned(m *policy.Model) bool {
	from, to := m.Pods[c.From.Pod], m.Pods[c.To.Pod]
	switch {
	case from == nil && (to == nil || c.From.Pod != ""), to == nil && c.To.Pod != "":
		return true
	case from == nil:
		return c.Sender != policy.SenderOwnNode && m.PodAt(m.VpcOf(to), c.From.Addr) != nil
	case to == nil:
		return m.PodAt(m.VpcOf(from), c.To.Addr) != nil
	}
	return false
}

// judge keeps the evaluators of the Pods that it has been asked about.
type judge struct {
	model    *policy.Model
	subjects map[policy.PodName]*subject
}

func newJudge(m *policy.Model) judge { return judge{m, map[policy.PodName]*subject{}} }

// drops reports whether one end of a connection is a Pod that drops its next packet.
func (j judge) drops(c Connection, dir policy.Direction) bool {
	own, _ := c.Ends(dir)
	if j.subjects[own.Pod] == nil {
		j.subjects[own.Pod] = newSubject(j.model, j.model.Pods[own.Pod])
	}
	s, q := j.subjects[own.Pod], c.At(dir).Query(dir)
	q.Open = true
	return s != nil && c.SeenAt(dir) && !s.rules[dir].Evaluate(q).Allowed()
}

// stranded returns the step at which the path of a connection from an overlay Vpc ends, if it does.
// A connection outlasts its backend's readiness, and the fate of a Pod is told apart.
func (c Connection) stranded(m *policy.Model) []Step {
	pod := m.Pods[c.From.Pod]
	if !inOverlay(m, pod) || c.Dialled.Pod != "" {
		return nil
	}
	q := c.At(policy.Egress).Query(policy.Egress)
	path := m.Path(pod, q)
	if path.Leads == policy.ToOutside && q.Translated() {
		// The address would now lead out, and no longer to the backend.
		return []Step{{Kind: policy.KindService, Verdict: Deny, Reason: "no Service has " + c.Dialled.Addr.String() + " any more"}}
	}
	if path.Leads != policy.Nowhere || path.DeadEnd == policy.EndNoBackend {
		return nil
	}
	return []Step{deadEnd(m, pod, path)}
}

// Cut is a connection that a change would end, and the first step that would deny it.
type Cut struct {
	Connection
	// Cause has KindPod for its kind if the Pod itself goes or moves.
	Cause Step
}

// Cuts judges the live connections of before under after, as the programs would
// at their next packet.
func Cuts(before, after *policy.Model, live []Connection) []Cut {
	var cuts []Cut
	// Connections that differ only in their source port have the same cause.
	judge, causes := newJudge(after), map[Connection][]Step{}
	for _, c := range live {
		alike := c
		alike.From.Port = 0
		steps, known := causes[alike]
		if !known {
			for _, pod := range []policy.PodName{c.From.Pod, c.To.Pod} {
				if fate := fate(before, after, pod); fate != "" {
					step := Step{Kind: policy.KindPod, Verdict: Deny, Reason: fate}
					step.By = []policy.Ref{pod.Ref()}
					steps = append(steps, step)
				}
			}
			steps = append(steps, c.stranded(after)...)
			for _, dir := range []policy.Direction{policy.Egress, policy.Ingress} {
				if steps == nil && judge.drops(c, dir) {
					steps = layerSteps(after, c.At(dir), dir, true)
				}
			}
			causes[alike] = steps
		}
		if i := slices.IndexFunc(steps, Step.denies); i >= 0 {
			for _, end := range []*flow.End{&c.From, &c.To, &c.Dialled} {
				if x := before.ExternalAt(end.Addr); x != nil && end.Pod == "" {
					end.Name = x.String()
				}
			}
			cuts = append(cuts, Cut{c, steps[i]})
		}
	}
	return cuts
}

// fate says whether a Pod is deleted or replaced. It is empty if the Pod stays.
func fate(before, after *policy.Model, name policy.PodName) string {
	old, pod := before.Pods[name], after.Pods[name]
	if old == nil {
		return ""
	}
	if pod == nil {
		return "is deleted"
	}
	was, is := before.VpcOf(old), after.VpcOf(pod)
	if pod.Address(0) != old.Address(0) || pod.Node != old.Node || was != nil && is != nil && was.Name != is.Name {
		return "is replaced"
	}
	return ""
}
