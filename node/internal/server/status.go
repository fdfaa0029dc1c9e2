//go:build linux

package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/install/version"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

// maxCountAge has conntrack counted at most once a second, however many consoles ask.
const maxCountAge = time.Second

// Status implements nodev1.NodeServer.
func (s *Server) Status(_ context.Context, req *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	if err := s.Epochs.FollowMode(); err != nil {
		return nil, err
	}
	// The revision first: the state is then at least as new as it.
	revision, problems := s.Source()
	state := s.Enforcer.State()
	reply := &nodev1.StatusResponse{
		Node: s.Node, Version: version.String(), Time: time.Now().UnixNano(),
		Epoch: s.Epochs.Current(), Mode: nodev1.Mode_MODE_ENFORCE, Revision: revision, Losses: s.Pipeline.Losses(),
	}
	if since := s.Epochs.BreakGlass(); !since.IsZero() {
		reply.BreakGlassSince = since.UnixNano()
	}
	reply.Observing, reply.ClusterPolicies = state.Observing, new(uint32(state.ClusterPolicies))
	if state.Audit || reply.BreakGlassSince != 0 {
		reply.Mode = nodev1.Mode_MODE_AUDIT
	}
	for _, addr := range state.Addresses {
		reply.Addresses = append(reply.Addresses, addr.AsSlice())
	}
	for _, p := range problems {
		reply.Problems = append(reply.Problems, &nodev1.Problem{Object: p.Where, Message: p.Message, Warning: p.Warning})
	}
	reply.Problems = append(reply.Problems, enforcementProblems(state)...)
	if warnings := s.backendWarnings.Load(); warnings != nil {
		reply.Problems = append(reply.Problems, *warnings...)
	}
	for _, pod := range state.Waiting {
		reply.Problems = append(reply.Problems, &nodev1.Problem{Object: pod.Ref().String(), Message: "not enforced: no veth of this Pod was found on the node, and the hooks see no other kind of interface"})
	}
	reply.Problems = append(reply.Problems, s.flowOverflows()...)
	s.Recorder.Report(reply)
	s.addSending(reply)
	s.addNeighbours(reply, state, req.GetListNodes())
	s.addFlowLog(reply)
	s.Enforcer.View(func(m *policy.Model) { addRemoteClusters(reply, m) })

	conntrack, err := s.Sweeper.Census(maxCountAge)
	if err != nil {
		return nil, err
	}
	crowding, err := Crowding(s.Datapath, state, conntrack)
	if err != nil {
		return nil, err
	}
	reply.Problems = append(reply.Problems, crowding...)
	if reply.Endpoints, err = s.endpoints(state); err != nil {
		return nil, err
	}
	if reply.Programs, err = s.programs(state); err != nil {
		return nil, err
	}
	if err := s.addFailedLookups(reply); err != nil {
		return nil, err
	}
	if err := s.addKernelDrops(reply); err != nil {
		return nil, err
	}
	if reply.Maps, err = s.mapUse(state, conntrack); err != nil {
		return nil, err
	}
	return reply, nil
}

// addFlowLog adds what the flow log's file and collector have lost, and why.
func (s *Server) addFlowLog(reply *nodev1.StatusResponse) {
	if s.FlowLog != nil {
		reply.Losses = append(reply.Losses, &nodev1.Loss{Stage: nodev1.LossStage_LOSS_STAGE_FLOW_LOG, Count: s.FlowLog.Lost()})
		if err := s.FlowLog.Err(); err != nil {
			reply.Problems = append(reply.Problems, &nodev1.Problem{Object: "flow log", Message: "loses lines: " + err.Error(), Warning: true})
		}
	}
	if s.OTLP != nil {
		reply.Losses = append(reply.Losses, &nodev1.Loss{Stage: nodev1.LossStage_LOSS_STAGE_OTLP, Count: s.OTLP.Lost()})
		if err := s.OTLP.Err(); err != nil {
			reply.Problems = append(reply.Problems, &nodev1.Problem{Object: "OTLP export", Message: "events are late or lost: " + err.Error(), Warning: true})
		}
	}
}

func enforcementProblems(state *enforce.State) (list []*nodev1.Problem) {
	for _, p := range state.Problems {
		list = append(list, &nodev1.Problem{Object: p.Object.String(), Message: p.Message, Warning: p.Warning, NoRoom: p.NoRoom})
	}
	return list
}

func (s *Server) endpoints(state *enforce.State) ([]*nodev1.Endpoint, error) {
	var list []*nodev1.Endpoint
	for _, pod := range state.Waiting {
		first, all := encodeAddresses(pod.Addresses)
		list = append(list, &nodev1.Endpoint{Pod: string(pod.Name), Workload: string(pod.Workload), Address: first, Addresses: all})
	}
	for _, ep := range state.Endpoints {
		if ep.Pod == nil {
			continue
		}
		egress, err := counter.Read(s.Datapath, ep.ID, bpf.HookPodEgress)
		if err != nil {
			return nil, err
		}
		ingress, err := counter.Read(s.Datapath, ep.ID, bpf.HookPodIngress)
		if err != nil {
			return nil, err
		}
		var audited []string
		for _, ref := range ep.Audited() {
			audited = append(audited, ref.String())
		}
		first, all := encodeAddresses(ep.Pod.Addresses)
		list = append(list, &nodev1.Endpoint{
			Pod: string(ep.Name), Workload: string(ep.Pod.Workload), Id: ep.ID, Interface: ep.Link.Name, Address: first, Addresses: all,
			EgressBytes: egress.Bytes, IngressBytes: ingress.Bytes,
			Reasons: sum(egress.Steps, ingress.Steps), Drops: sum(egress.Drops, ingress.Drops), Audits: sum(egress.Audits, ingress.Audits),
			Audited: audited, Bypassed: ep.Bypassed, NatLimit: new(natLimit(ep)), Unfit: unfitLayers(ep), Lightened: lightenedLayers(ep),
		})
	}
	slices.SortStableFunc(list, func(a, b *nodev1.Endpoint) int { return cmp.Compare(a.GetPod(), b.GetPod()) })
	return list, nil
}

func unfitLayers(ep *enforce.Endpoint) (unfit []*nodev1.UnfitLayer) {
	for _, dir := range policy.Directions() {
		for _, layer := range ep.Stances[dir].Layers {
			if layer.Unfit {
				unfit = append(unfit, &nodev1.UnfitLayer{Kind: layer.Kind.String(), Egress: dir == policy.Egress, Fault: layer.Fault})
			}
		}
	}
	return unfit
}

func lightenedLayers(ep *enforce.Endpoint) (layers []*nodev1.UnfitLayer) {
	for _, dir := range policy.Directions() {
		if why := ep.Lightened[dir]; why != "" {
			layers = append(layers, &nodev1.UnfitLayer{Kind: policy.LayerNetworkPolicy.String(), Egress: dir == policy.Egress, Fault: why})
		}
	}
	return layers
}

func sum(into, more map[uint32]uint64) map[uint32]uint64 {
	for reason, n := range more {
		into[reason] += n
	}
	return into
}

func (s *Server) programs(state *enforce.State) ([]*nodev1.Program, error) {
	var list []*nodev1.Program
	for _, hook := range bpf.Hooks() {
		prog := s.Datapath.Program(hook)
		if prog == nil {
			continue
		}
		p, err := describeProgram(hook.String(), prog, state.Attachments[hook])
		if err != nil {
			return nil, err
		}
		list = append(list, p)
	}
	return list, nil
}

func describeProgram(name string, prog *ebpf.Program, attachments uint32) (*nodev1.Program, error) {
	info, err := prog.Info()
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	id, _ := info.ID()
	instructions, _ := info.VerifiedInstructions()
	p := &nodev1.Program{Name: name, Id: uint32(id), VerifiedInstructions: instructions, Attachments: attachments}
	if stats, err := prog.Stats(); err == nil {
		p.RunCount, p.RunTimeNs = stats.RunCount, uint64(stats.Runtime)
	}
	return p, nil
}

func (s *Server) mapUse(state *enforce.State, conntrack sweep.Census) ([]*nodev1.MapUse, error) {
	// The size of policy_ct_map is for both families together.
	entries := map[string]int{"policy_ct_map": int(conntrack.Entries), "policy_ct6_map": int(conntrack.IPv6)}
	maps.Copy(entries, state.Entries)
	counts := map[string]func(*ebpf.Map) (int, error){
		"ipv4_frag_map": sweep.LiveFragments, "ipv6_frag_map": sweep.LiveFragments,
		// These have only an entry or two for each Pod.
		"counter_map": bpfmap.Count, "policy_ct_use_map": bpfmap.Count,
	}
	// Even an empty table takes time to read, and only a Pod that translates has use for these.
	entries["ct_map"], entries["affinity_map"] = 0, 0
	if slices.ContainsFunc(state.Endpoints, func(ep *enforce.Endpoint) bool { return ep.Translates }) {
		counts["ct_map"] = func(*ebpf.Map) (int, error) { return s.Sweeper.Translations(maxCountAge) }
		counts["affinity_map"] = func(m *ebpf.Map) (n int, err error) {
			err = bpfmap.Each(m, func(_, _ *byte) { n++ })
			return n, err
		}
	}
	for name, count := range counts {
		var err error
		if entries[name], err = count(s.Datapath.Maps[name]); err != nil {
			return nil, fmt.Errorf("read %s: %w", name, err)
		}
	}
	var list []*nodev1.MapUse
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		list = append(list, &nodev1.MapUse{Name: name, Entries: uint32(entries[name]), MaxEntries: cmp.Or(uint32(state.Limits[name]), s.Datapath.Maps[name].MaxEntries())})
	}
	return list, nil
}

// addSending says how the copying of history to ClickHouse fares.
func (s *Server) addSending(reply *nodev1.StatusResponse) {
	if s.Sender == nil {
		return
	}
	p := s.Sender.Progress()
	reply.Sending = &nodev1.HistorySending{CaughtUp: p.CaughtUp.UnixNano(), Sent: p.Sent, Missed: p.Missed, Failures: p.Failures}
	if p.Err != nil {
		message := fmt.Sprintf("%v behind: %v", time.Since(p.CaughtUp).Round(time.Second), p.Err)
		reply.Problems = append(reply.Problems, &nodev1.Problem{Object: "fleet history", Message: message, Warning: true})
	}
}
