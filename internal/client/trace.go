package client

import (
	"context"
	"fmt"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Trace streams every step of the packets of a resolved selector until ctx ends. Only
// the nodes that they can cross are contacted, and a node that comes back is armed
// again. Packets that cross a node while it is Away are not seen.
func (c *Cluster) Trace(ctx context.Context, s Selector) (*Stream, error) {
	hosts, only := s.hosts()
	nodes, involved := c.Covering(hosts...).nodes, len(c.known)
	if only {
		if nodes = named(c.known, hosts); len(nodes) == 0 {
			return nil, fmt.Errorf("these packets cross only %s, and the target has %s", strings.Join(hosts, " and "), c.describeNodes())
		}
		involved, nodes = len(nodes), c.within(nodes, hosts)
	}
	subscribe := func() subscription { return traceSubscription{s} }
	if s.ToService != nil {
		subscribe = func() subscription { return &serviceSubscription{selector: s} }
	}
	stream := merge(ctx, nodes, subscribe)
	stream.Omitted = involved - len(nodes)
	return stream, nil
}

// describeNodes says which nodes the target has, for the error about one that it lacks.
func (c *Cluster) describeNodes() string {
	const listed = 8
	if len(c.known) > listed {
		return "no agent there"
	}
	return "only " + strings.Join(c.Known(), ", ")
}

// hosts returns the nodes of the Pods at the ends, the source's first, and
// whether theirs are the only hooks that can see the packets.
func (s Selector) hosts() (hosts []string, only bool) {
	pods := []*nodev1.Pod{s.FromPod}
	for _, leg := range s.Legs() {
		pods = append(pods, leg.ToPod)
	}
	seen := map[string]bool{}
	for _, pod := range pods {
		if node := pod.GetNode(); pod != nil && !seen[node] {
			seen[node], hosts = true, append(hosts, node)
		}
	}
	return hosts, s.From.Addr.IsValid() && s.To.Addr.IsValid() && (s.FromPod != nil || s.ToPod != nil)
}

type traceSubscription struct{ selector Selector }

func (t traceSubscription) open(ctx context.Context, s session) (receiver[*nodev1.EventBatch], error) {
	return s.Trace(ctx, t.selector.request())
}

// admit keeps everything: a trace has no history to repeat.
func (traceSubscription) admit(events []*nodev1.Event) []*nodev1.Event { return events }

// CanProbe says why s cannot be probed, or returns nil.
func (s Selector) CanProbe() error {
	switch {
	case s.FromPod == nil && s.From.Addr.IsValid():
		return fmt.Errorf("a probe is sent from a Pod, and %s is not the address of exactly one", s.Source())
	case s.FromPod == nil:
		return fmt.Errorf("a probe to %s needs a source Pod", s.Destination())
	case !s.To.Addr.IsValid():
		return fmt.Errorf("a probe from %s needs a destination", s.Source())
	case s.To.Addr == s.From.Addr:
		return fmt.Errorf("what %s sends to its own address stays on its loopback, where no policy applies", s.Source())
	case s.Protocol == policy.AnyProtocol:
		return fmt.Errorf("a probe to %s needs a protocol", s.Destination())
	case s.Protocol.HasPorts() && s.To.Port == 0:
		return fmt.Errorf("a probe over %s needs a port", s.Protocol)
	}
	return nil
}

// Probe sends one packet that s selects from its source Pod. To see the packet,
// wait until the trace is Armed on every node first.
func (c *Cluster) Probe(ctx context.Context, s Selector) (*nodev1.ProbeResponse, error) {
	if err := s.CanProbe(); err != nil {
		return nil, err
	}
	pod := s.FromPod
	// Narrowing a cluster limits what is watched, not where probes start.
	hosts := named(c.all, []string{pod.GetNode()})
	if len(hosts) == 0 {
		return nil, fmt.Errorf("probe from %s: its node %s is not part of the target", pod.GetName(), pod.GetNode())
	}
	probe, err := askAny(ctx, hosts, callTimeout, func(ctx context.Context, node session) (*nodev1.ProbeResponse, error) {
		return node.Probe(ctx, &nodev1.ProbeRequest{
			Pod: pod.GetName(), Address: s.To.Addr.AsSlice(), Proto: uint32(s.Protocol), Port: uint32(s.To.Port),
		})
	})
	if err != nil {
		return nil, fmt.Errorf("probe from %s: %w", pod.GetName(), err)
	}
	return probe, nil
}
