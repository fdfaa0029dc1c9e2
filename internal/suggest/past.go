package suggest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/internal/text"
)

// ReadPast adds the flows that history holds of a period. It changes the model to have the Pods
// behind them, with their labels of the time. It returns the answers, which say what they cover.
func (t *Traffic) ReadPast(ctx context.Context, past client.PastReader, period client.Period, m *policy.Model, r Request) (client.Results[*nodev1.History], error) {
	results := past.Past(ctx, r.query(period, history.Flows))
	if err := results.Err(); err != nil {
		return nil, err
	}
	if clusters := client.ByCluster(results.Values()); len(clusters) > 1 {
		return nil, fmt.Errorf("a policy is for one cluster: pick one of %s with --cluster-name", strings.Join(slices.Sorted(maps.Keys(clusters)), ", "))
	}
	for _, failure := range results.Failures() {
		t.Gap("stored flows are missing: %v", failure)
	}
	t.restorePods(m, results.Values())
	var unlisted uint64
	unknown := map[string]bool{}
	for _, node := range results.Answers() {
		for _, f := range node.Value.GetFlows() {
			if f.GetOverflow() {
				unlisted += f.GetCounts().GetOpened()
			} else if !t.addFlow(f, node.Node, m, r.Kind) {
				unknown[f.GetService()] = true
			}
		}
	}
	if unlisted > 0 {
		t.Gap("left out %s of Pods with too many peers and ports to list", text.Count(unlisted, "flow"))
	}
	for service := range unknown {
		t.Gap("left out the flows to the Service %s, which is not among the objects", service)
	}
	if covered := client.CoverageOf(results); !covered.Until.IsZero() {
		t.saw(covered.Since)
		t.saw(covered.Until)
	}
	return results, nil
}

// query asks for parts of the history that concerns the request, and for the Pods that they name.
func (r Request) query(period client.Period, parts ...nodev1.HistoryPart) client.PastQuery {
	q := client.PastQuery{Period: period, Parts: append(parts, history.Objects)}
	if r.Namespace != "" {
		q.EventFilters, q.FlowFilters = []string{"ns=" + r.Namespace}, []string{"ns=" + r.Namespace}
	}
	return q
}

// restorePods gives a model the Pods that histories hold. One that still runs keeps its address.
func (t *Traffic) restorePods(m *policy.Model, histories []*nodev1.History) {
	pods, externals := map[policy.PodName]*policy.Pod{}, map[policy.Ref]*policy.External{}
	for _, h := range histories {
		for _, object := range wire.DecodeAll(h.GetObjects()) {
			if pod, ok := object.(*policy.Pod); ok {
				pods[pod.Name] = pod
			} else if x, ok := object.(*policy.External); ok {
				externals[x.Ref()] = x
			} else if m.Get(object.Ref()) == nil {
				m.Put(object)
			}
		}
	}
	var gone []*policy.Pod
	for name, then := range pods {
		now := m.Pods[name]
		if now == nil {
			gone = append(gone, then)
			continue
		}
		t.noteRelabelled(string(name), podKeys(then), then.Labels, now.Labels)
		relabelled := *now
		relabelled.Labels = then.Labels
		m.Put(&relabelled)
	}
	revive(m, gone)
	t.restoreExternals(m, externals)
}

// noteRelabelled has the suggestion say so if a label with one of some keys has changed.
func (t *Traffic) noteRelabelled(name string, keys []string, then, now map[string]string) {
	if slices.ContainsFunc(keys, func(key string) bool { return now[key] != then[key] }) {
		t.Gap("%s has other labels by now, and the policy uses those of the time", name)
	}
}

// addFlow adds a node's stored flow. It reports false if the flow went to a Service of which too little is known.
func (t *Traffic) addFlow(f *nodev1.Flow, node string, m *policy.Model, kind policy.Kind) bool {
	from, to := flow.EndOf(f.GetSrc()), flow.EndOf(f.GetDst())
	to.Port = cmp.Or(to.Port, uint16(f.GetDport()))
	opened := flow.Flow{From: from, To: to, Protocol: policy.Protocol(uint8(f.GetProto()))}
	if f.GetRole() == nodev1.FlowRole_FLOW_ROLE_SERVER {
		if from.Name == "node/"+node {
			opened.Sender = policy.SenderOwnNode
		}
		t.addCounts(opened, policy.Ingress, f.GetCounts())
		return true
	}

	ends := []flow.End{to}
	if f.GetService() != "" {
		ends = throughService(f, m, kind)
	}
	for _, opened.To = range ends {
		t.addCounts(opened, policy.Egress, f.GetCounts())
	}
	return len(ends) > 0
}

// throughService returns what a client's rules must name for a flow to a Service. For a NetworkPolicy
// that is the backends of the time, if they are known. Otherwise it is the Service, if the model has it.
func throughService(f *nodev1.Flow, m *policy.Model, kind policy.Kind) []flow.End {
	to, backends := flow.EndOf(f.GetDst()), []flow.End{}
	for _, b := range append([]*nodev1.FlowEnd{f.GetDst()}, f.GetBackends()...) {
		end := flow.EndOf(b)
		if end.Pod == "" && end.Workload != "" {
			end.Pod = policy.PodName(end.Workload.Name() + "-*") // It stands for any Pod of the workload.
		}
		ref, _ := end.External()
		switch x := m.Externals[ref.Namespace][ref.Name]; {
		case kind == policy.KindSecurityGroup:
		case end.Pod != "":
			end.Addr = to.Addr
			backends = append(backends, end)
		case x != nil:
			end.Addr = cmp.Or(end.Addr, policy.FamilyOf(to.Addr).First(x.Addresses), policy.Family(0).First(x.Addresses))
			backends = append(backends, end)
		}
	}
	ref := policy.PodName(f.GetService()).Ref()
	ref.Kind = policy.KindService
	service := m.Services[ref]
	// A Pod of an overlay Vpc reaches the backends of a shared Service only at the Service's address.
	if len(backends) > 0 && (service == nil || !service.Shared() || !inOverlay(m, flow.EndOf(f.GetSrc()))) {
		return backends
	}
	if service == nil {
		return nil
	}
	if to.Pod != "" {
		to.Addr = cmp.Or(policy.FamilyOf(to.Addr).First(service.ClusterIPs), policy.Family(0).First(service.ClusterIPs))
	}
	return []flow.End{{Addr: to.Addr, Port: uint16(f.GetDport())}}
}

// inOverlay reports whether an end is a Pod of an overlay Vpc, or a workload that has one.
func inOverlay(m *policy.Model, end flow.End) bool {
	if pod := m.Pods[end.Pod]; pod != nil || end.Workload == "" {
		return pod != nil && m.VpcOf(pod).IsOverlay()
	}
	for _, pod := range m.PodsIn[end.Workload.Ref().Namespace] {
		if pod.Workload == end.Workload {
			return m.VpcOf(pod).IsOverlay()
		}
	}
	return false
}

func (t *Traffic) addCounts(opened flow.Flow, dir policy.Direction, counts *nodev1.FlowCounts) {
	t.noteOwner(opened.From)
	t.noteOwner(opened.To)
	var what fate
	denied := counts.GetDenied() + counts.GetRevoked()
	if denied > 0 {
		what = dropped
	}
	// A connection that was opened before the period has only bytes in it.
	if counts.GetOpened() > counts.GetDenied() || denied == 0 {
		what |= passed
	}
	switch f := sight(opened, dir); {
	case f.pod == "" || t.flows[f]&backwards != 0: // Counts have no TCP flags, so they do not overrule an event that had.
	case !f.peer.IsValid():
		t.mark(sighting{pod: f.pod, dir: dir}, netip.AddrPort{}, unreadable)
	default:
		t.mark(f, netip.AddrPort{}, what)
	}
}

// ReadPeriod adds what live nodes know of the time from t.Since to t.Until. Events are exact, and stored flows come by the
// minute. So the minutes that lie only partly in the period are taken from events alone, if those are whole.
func (t *Traffic) ReadPeriod(ctx context.Context, nodes *client.Cluster, m *policy.Model, r Request) (client.Results[*nodev1.History], error) {
	period := client.Period{Since: t.Since, Until: t.Until}
	events := nodes.Past(ctx, r.query(period, history.Events, history.Admissions))
	if err := events.Err(); err != nil {
		return nil, err
	}
	for _, failure := range events.Failures() {
		t.Gap("events are missing: %v", failure)
	}
	whole := true
	for _, h := range events.Values() {
		for _, e := range h.GetEvents() {
			t.addEvent(e)
		}
		for _, gap := range h.GetCoverage().GetGaps() {
			if whole = false; gap.GetCause() == nodev1.GapCause_GAP_CAUSE_EVENTS_LOST {
				t.lost += gap.GetCount()
			}
		}
	}
	if t.Until.IsZero() {
		t.readConnections(ctx, nodes, m)
	}
	t.restorePods(m, events.Values())

	if whole {
		// A zero time stays zero.
		period = client.Period{Since: t.Since.Add(time.Minute - 1).Truncate(time.Minute), Until: t.Until.Truncate(time.Minute)}
	}
	if !period.Since.Before(cmp.Or(period.Until, time.Now())) {
		return events, ctx.Err()
	}
	stored, err := t.ReadPast(ctx, nodes, period, m, r)
	if whole {
		return events, err
	}
	return stored, err
}
