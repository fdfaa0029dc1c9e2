package client

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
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
	stream := merge(ctx, nodes, func() subscription { return &traceSubscription{selector: s} })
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

// traceSubscription is one node's part of a trace. It follows all legs with one
// filter in the kernel, since a node has few, and discards what else that lets through.
type traceSubscription struct {
	selector Selector
	// legs are those that cross the node.
	legs []Selector
}

func (t *traceSubscription) open(ctx context.Context, s session) (receiver[*nodev1.EventBatch], error) {
	t.legs = slices.DeleteFunc(t.selector.Legs(), func(leg Selector) bool {
		source := t.selector.FromPod
		return source != nil && source.GetNode() != s.node && leg.ToPod.GetNode() != s.node
	})
	if len(t.legs) == 0 {
		t.legs = []Selector{t.selector}
	}
	wide := t.legs[0]
	for _, leg := range t.legs[1:] {
		if leg.To.Addr != wide.To.Addr {
			wide.To.Addr = netip.Addr{}
		}
		if leg.Protocol != wide.Protocol {
			wide.Protocol = policy.AnyProtocol
		}
		// Only a hairpin has another source, and the trace's source is an end of it too.
		if leg.To.Port != wide.To.Port || leg.From.Addr != wide.From.Addr {
			wide.To.Port = 0
		}
	}
	if t.selector.Capture != 0 {
		return s.capture(ctx, wide.request(), t.selector.Capture)
	}
	return s.Trace(ctx, wide.request())
}

// admit keeps whole visits: the early steps of a fragment lack its ports.
func (t *traceSubscription) admit(events []*nodev1.Event) []*nodev1.Event {
	if t.selector.ToService == nil {
		return events
	}
	wanted := map[uint64]bool{}
	for _, e := range events {
		// The kernel chose the first two by their Pod, or by the packet that they quote.
		wanted[e.GetVisit()] = len(e.GetSaddr()) == 0 || flow.IsICMPError(e) ||
			slices.ContainsFunc(t.legs, func(leg Selector) bool { return leg.Selects(e) })
	}
	return slices.DeleteFunc(events, func(e *nodev1.Event) bool { return !wanted[e.GetVisit()] })
}

// MaxProbeSize is the size of the largest IP packet. An agent takes no more than its Pod's MTU.
const MaxProbeSize = 65535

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
			Pod: pod.GetName(), Address: s.To.Addr.AsSlice(), Proto: uint32(s.Protocol), Port: uint32(s.To.Port), Size: s.ProbeSize,
		})
	})
	if err != nil {
		return nil, fmt.Errorf("probe from %s: %w", pod.GetName(), err)
	}
	if probe.GetSize() != s.ProbeSize {
		return nil, fmt.Errorf("probe from %s: the agent on %s is too old to send a probe of a given size: upgrade it", pod.GetName(), pod.GetNode())
	}
	return probe, nil
}
