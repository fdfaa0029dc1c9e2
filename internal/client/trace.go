package client

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Trace streams every step of the packets of a resolved selector until ctx ends. Only
// the nodes that they can cross are contacted, and a node that comes back is armed
// again. Packets that cross a node while it is Away are not seen. The trace follows
// what the selector names: it arms the nodes of Pods that join, and tells of them.
func (c *Cluster) Trace(ctx context.Context, s Selector) (*Stream, error) {
	c = c.Current()
	hosts, only := s.hosts()
	nodes, involved := c.Covering(hosts...).nodes, len(c.known)
	if only {
		if nodes = named(c.known, hosts); len(nodes) == 0 {
			return nil, fmt.Errorf("these packets cross only %s, and the target has %s", strings.Join(hosts, " and "), c.describeNodes())
		}
		involved, nodes = len(nodes), c.within(nodes, hosts)
	}
	stream := c.track(ctx, nodes, s)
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
	pods := slices.Concat(s.sources(), s.ToGroup.pods())
	for _, leg := range s.Legs() {
		pods = append(pods, leg.ToPod)
	}
	seen := map[string]bool{"": true}
	for _, pod := range pods {
		if node := pod.GetNode(); !seen[node] {
			seen[node], hosts = true, append(hosts, node)
		}
	}
	// The first Pod of an empty group may start anywhere, and be done before its node is armed.
	bounded := func(e side) bool { return !e.open() && (*e.group == nil || len((*e.group).members) > 0) }
	sides := s.sides()
	return hosts, bounded(sides[0]) && bounded(sides[1]) && len(hosts) > 0 && (s.ToService == nil || s.FromPod != nil || s.FromGroup != nil)
}

// traceSubscription is one node's part of a trace. It has one filter in the kernel,
// and discards what else that lets through.
type traceSubscription struct {
	current *atomic.Pointer[Selector]
	// legs are those of selector, which was current at the latest batch.
	selector *Selector
	legs     []Selector
}

func (t *traceSubscription) open(ctx context.Context, s session) (receiver[*nodev1.EventBatch], error) {
	selector := t.current.Load()
	if selector.Family == policy.IPv6 && !s.judgesIPv6 {
		return nil, status.Error(codes.Unimplemented, "its agent is too old to judge or trace IPv6, and drops it in a policed direction: upgrade it")
	}
	if selector.Capture != 0 {
		return s.capture(ctx, selector.request(), selector.Capture)
	}
	return s.Trace(ctx, selector.request())
}

// admit judges a visit by its last step, since the early steps of a fragment lack its ports.
func (t *traceSubscription) admit(events []*nodev1.Event) []*nodev1.Event {
	if current := t.current.Load(); current != t.selector {
		t.selector, t.legs = current, current.Legs()
	}
	var unwanted map[uint64]bool
	wide := t.selector.wide()
	for i, e := range events {
		if i+1 < len(events) && events[i+1].GetVisit() == e.GetVisit() {
			continue
		}
		if wide && slices.ContainsFunc(t.legs, func(leg Selector) bool { return leg.Selects(e) }) || !wide && !t.selector.isOfHeir(e) {
			delete(unwanted, e.GetVisit())
			continue
		}
		if unwanted == nil {
			unwanted = map[uint64]bool{}
		}
		unwanted[e.GetVisit()] = true
	}
	return slices.DeleteFunc(events, func(e *nodev1.Event) bool { return unwanted[e.GetVisit()] })
}

// MaxProbeSize is the size of the largest IP packet. An agent takes no more than its Pod's MTU.
const MaxProbeSize = 65535

// CanProbe says why s cannot be probed, or returns nil.
func (s Selector) CanProbe() error {
	s, _, err := s.Picked()
	switch _, isExternal := s.From.External(); {
	case err != nil:
		return err
	case isExternal:
		return ExternalSourceError(s.From.Name)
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

// Probe sends one packet that s selects, between the Pods that [Selector.Picked] takes. To see the packet,
// wait until the trace is Armed on every node first.
func (c *Cluster) Probe(ctx context.Context, s Selector) (*nodev1.ProbeResponse, error) {
	if err := s.CanProbe(); err != nil {
		return nil, err
	}
	s, _, _ = s.Picked() // CanProbe has checked it.
	for _, e := range s.sides() {
		if !e.followsPod() {
			continue
		}
		if err := c.checkAlive(ctx, *e.pod); err != nil {
			return nil, err
		}
	}
	pod := s.FromPod
	// Narrowing a cluster limits what is watched, not where probes start.
	hosts := named(c.Current().all, []string{pod.GetNode()})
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
