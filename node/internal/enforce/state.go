//go:build linux

package enforce

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// State is what the latest Sync left in force. It never changes.
type State struct {
	// Synced is false until the first Sync.
	Synced bool
	// Version grows with every change of an object and every epoch that the agent starts.
	Version uint64
	// Audit is set when the agent has put the node in audit mode.
	Audit bool
	// Observing is set when the programs only observe. So is Audit.
	Observing bool
	// ClusterPolicies counts those of the model.
	ClusterPolicies int
	// Addresses are those of the Node object, then those of the node's interfaces.
	Addresses []netip.Addr
	// Share is the limit on each Pod's conntrack entries.
	Share Share
	// Endpoints is sorted by name.
	Endpoints []*Endpoint
	// Waiting holds the Pods of this node whose veth has not been found.
	Waiting  []*policy.Pod
	Problems []Problem
	// Entries counts what the agent has written, by map name.
	Entries map[string]int
	// Limits holds what may be in use of the maps that keep room for a change.
	Limits map[string]int
	// Attachments counts the interfaces that run each hook.
	Attachments map[bpf.Hook]uint32

	live       map[uint32]bool
	lastID     uint32
	superseded chan struct{}
}

func newState() *State { return &State{superseded: make(chan struct{})} }

// Superseded returns a channel that the next Sync closes.
func (s *State) Superseded() <-chan struct{} { return s.superseded }

// Share limits a Pod to Entries once the table holds Crowded.
type Share struct{ Crowded, Entries uint32 }

// Endpoint is a Pod's veth.
type Endpoint struct {
	// ID is zero if the hooks could not be attached.
	ID   uint32
	Name policy.PodName
	// Pod is nil when the veth names a Pod that this node does not know.
	Pod  *policy.Pod
	Link veth.Link
	// Stances holds the enforced layers, by policy.Direction. Audits holds those
	// that would differ if nothing were audited.
	Stances, Audits [2]compile.Stance
	// Lightened says, by policy.Direction, why the NetworkPolicy layer lacks what closes nothing, if it does.
	Lightened [2]string
	// Bypassed is set when packets reach the Pod past its hooks, and nothing is dropped.
	Bypassed bool
	// NATLimit says why the Pod's flows to a Service cannot be judged by the backend
	// that they get. They then need all of its backends allowed.
	NATLimit error
	// Translates is set for an overlay Pod that has Services, a way out or probes.
	Translates bool

	// netfilterNext is set when after_nat judges those flows.
	netfilterNext bool
	// tenantAudit is set when the label of the Pod or its Namespace audits the NetworkPolicy layer.
	tenantAudit bool
}

// Audited returns the objects that apply to the Pod and are not enforced for it.
func (ep *Endpoint) Audited() []policy.Ref {
	owners := func(layers []*compile.Layer) (refs []policy.Ref) {
		for _, layer := range layers {
			refs = append(refs, layer.Owners...)
		}
		slices.SortFunc(refs, policy.Ref.Compare)
		return slices.Compact(refs)
	}
	layers, audited := slices.Concat(ep.Stances[0].Layers, ep.Stances[1].Layers), slices.Concat(ep.Audits[0].Layers, ep.Audits[1].Layers)
	if ep.Bypassed {
		return owners(slices.Concat(layers, audited))
	}
	// Under a tenant's audit label the NetworkPolicy layer may stay, and then drops nothing.
	enforced := owners(slices.DeleteFunc(layers, func(l *compile.Layer) bool { return ep.tenantAudit && l.Kind == policy.LayerNetworkPolicy }))
	return slices.DeleteFunc(owners(audited), func(ref policy.Ref) bool { return slices.Contains(enforced, ref) })
}

// Problem is an object that is not enforced as it was written.
type Problem struct {
	Object  policy.Ref
	Message string
	// Warning is set when it is enforced as written, to an effect that may surprise.
	Warning bool
	// NoRoom is set when its address, port or backends do not fit a map.
	NoRoom bool
}

// State returns what is in force.
func (e *Enforcer) State() *State { return e.state.Load() }

// Endpoint returns the endpoint of a Pod whose hooks are attached, or nil.
func (s *State) Endpoint(name policy.PodName) *Endpoint {
	i := slices.IndexFunc(s.Endpoints, func(ep *Endpoint) bool { return ep.Name == name && ep.Pod != nil && ep.ID != 0 })
	if i < 0 {
		return nil
	}
	return s.Endpoints[i]
}

// Layers yields the layers of every endpoint, a shared one once for each.
func (s *State) Layers() iter.Seq[*compile.Layer] {
	return func(yield func(*compile.Layer) bool) {
		for _, ep := range s.Endpoints {
			for _, stance := range slices.Concat(ep.Stances[:], ep.Audits[:]) {
				for _, layer := range stance.Layers {
					if !yield(layer) {
						return
					}
				}
			}
		}
	}
}

// hasSet reports whether a set of any endpoint passes a test. It tries each once.
func (s *State) hasSet(test func(*compile.Set) bool) bool {
	tried := map[compile.SetID]bool{}
	for layer := range s.Layers() {
		for _, set := range layer.Sets {
			if !tried[set.ID] && test(set) {
				return true
			}
			tried[set.ID] = true
		}
	}
	return false
}

// isolates reports whether any endpoint has one of Kubernetes's layers in a direction, or would.
func (s *State) isolates(dir policy.Direction) bool {
	return slices.ContainsFunc(s.Endpoints, func(ep *Endpoint) bool { return ep.isolated(dir) })
}

// hasTier reports whether any endpoint has a tier in a direction, or would.
func (s *State) hasTier(dir policy.Direction) bool {
	isTier := func(l *compile.Layer) bool { return l.Kind.IsTier() }
	return slices.ContainsFunc(s.Endpoints, func(ep *Endpoint) bool {
		return slices.ContainsFunc(ep.Stances[dir].Layers, isTier) || slices.ContainsFunc(ep.Audits[dir].Layers, isTier)
	})
}

func (ep *Endpoint) isolated(dir policy.Direction) bool {
	return ep.Stances[dir].Kubernetes() != nil || ep.Audits[dir].Kubernetes() != nil
}

// Gone reports whether an endpoint id was given out and will not be used again.
func (s *State) Gone(id uint32) bool { return id <= s.lastID && !s.live[id] }

func (s *round) publish() {
	next := s.next
	next.Version = s.version
	slices.SortFunc(next.Problems, func(a, b Problem) int {
		return cmp.Or(a.Object.Compare(b.Object), cmp.Compare(a.Message, b.Message))
	})
	next.Problems = slices.Compact(next.Problems)
	for _, p := range next.Problems {
		if !slices.Contains(s.State().Problems, p) {
			s.cfg.Log.Warn(p.Message, "object", p.Object.String())
		}
	}

	next.Entries = map[string]int{
		s.endpoints.name:  len(s.endpoints.entries),
		s.routes.name:     len(s.routes.entries),
		s.subnets.name:    len(s.subnets.entries),
		s.ranges.name:     len(s.ranges.entries),
		s.exits.name:      len(s.exits.entries),
		s.probePorts.name: len(s.probePorts.entries),
		backendMap:        s.services.stored,
	}
	s.members.count(next.Entries)
	s.nodeAddrs.count(next.Entries)
	s.services.ports.count(next.Entries)
	next.Limits = map[string]int{backendMap: s.services.backendUse.limit, s.exits.name: s.exitLimit()}
	for m := range ruleMapCount {
		next.Entries[m.String()], next.Limits[m.String()] = s.rules.used[m], s.rules.limit()[m]
	}
	singlePorts := 0
	for _, set := range s.rules.sets {
		singlePorts += set.singlePorts
	}
	next.Entries["policy_single_port_map"] = singlePorts
	next.live, next.lastID = map[uint32]bool{}, s.config.entries[0].LastEndpoint
	for _, value := range s.endpoints.entries {
		next.live[value.Endpoint] = true
	}
	next.Attachments = s.cfg.Hooks.Count()
	close(s.state.Swap(next).superseded)
}
