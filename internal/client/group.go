package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Group is an end of a trace that has no single address: the Pods of a workload or a
// selector, a node, or an External. It never changes; a trace that follows it makes a new one.
type Group struct {
	Name reach.Name
	// Notes says what the user should know of how the name was taken.
	Notes []string

	members map[policy.PodName]member
	// at names the member at each address, and hosts has what events call the members without hooks.
	at    map[netip.Addr]policy.PodName
	hosts map[string]bool
}

// member is a Pod of a Group, or the node or External that the Group names.
type member struct {
	// pod has no name for a node or an External.
	pod *nodev1.Pod
	// host is what events call a member without hooks: an External, or the node whose addresses it has.
	host  string
	ready bool
}

// Named returns a Group for [Cluster.Resolve] to look up. That replaces it if the name is
// that of a Pod, a Service or an address.
func Named(name reach.Name) *Group { return &Group{Name: name} }

func newGroup(m *policy.Model, found reach.Named) *Group {
	g := &Group{
		Name: found.Name, Notes: found.Notes(),
		members: map[policy.PodName]member{}, at: map[netip.Addr]policy.PodName{}, hosts: map[string]bool{},
	}
	for _, end := range found.Ends {
		name := end.PodName()
		pod := &nodev1.Pod{Name: string(name), Vpc: policy.DefaultVpc, VpcId: uint32(policy.DefaultVpcID)}
		own := func(addrs []netip.Addr) {
			pod.Address = policy.Family(0).First(addrs).AsSlice()
			for _, addr := range addrs {
				if !addr.IsUnspecified() { // It stands for one that an older agent does not tell.
					g.at[addr], pod.Addresses = name, append(pod.Addresses, addr.AsSlice())
				}
			}
		}
		if end.Node != nil {
			pod.Node, g.hosts[end.String()] = end.Node.Name, true
			g.members[name] = member{pod: pod, host: end.String(), ready: true}
			own(end.Node.Addresses)
			continue
		}
		if x := end.External; x != nil {
			g.members[name], g.hosts[x.String()] = member{pod: pod, host: x.String(), ready: true}, true
			own(m.OwnedBy(x))
			continue
		}
		vpc := cmp.Or(m.VpcOf(end.Pod), &policy.Vpc{})
		pod.Node, pod.Workload, pod.Vpc, pod.VpcId = end.Pod.Node, string(end.Pod.Workload), vpc.Name, uint32(vpc.ID)
		pod.LeasedAddress = end.Pod.Leased().AsSlice()
		g.members[name] = member{pod: pod, ready: end.Pod.State == policy.PodReady && len(end.Pod.Addresses) > 0}
		own(end.Pod.Addresses)
		if end.Pod.UntoldIPv6() {
			pod.Addresses = nil
		}
	}
	return g
}

// has reports whether an end of a packet in a Vpc is in the group. The name that an event gives the end
// comes first, since addresses pass from Pod to Pod, and its node may know of a new Pod before the trace does.
func (g *Group) has(e flow.End, vpc policy.VpcID) bool {
	if e.Pod != "" {
		_, known := g.members[e.Pod]
		return known || e.Workload != "" && g.Name.Selector == nil && e.Workload.Ref() == g.Name.Ref
	}
	name, known := g.at[e.Addr]
	return g.hosts[e.Name] || known && g.members[name].pod.GetVpcId() == uint32(vpc)
}

// Workload returns the workload that the group is, if it is one.
func (g *Group) Workload() policy.Workload {
	if g == nil || g.Name.Kind == "" || !g.Name.Plural() {
		return ""
	}
	return policy.WorkloadOf(g.Name.Ref)
}

// sorted returns the members by name. A nil Group has none.
func (g *Group) sorted() (members []member) {
	if g != nil {
		for _, name := range slices.Sorted(maps.Keys(g.members)) {
			members = append(members, g.members[name])
		}
	}
	return members
}

// pods returns the members that have hooks, or will have once they start.
func (g *Group) pods() (pods []*nodev1.Pod) {
	for _, m := range g.sorted() {
		if m.host == "" {
			pods = append(pods, m.pod)
		}
	}
	return pods
}

// pod returns the member of that name, or nil.
func (g *Group) pod(name string) *nodev1.Pod {
	if g == nil || name == "" {
		return nil
	}
	return g.members[policy.PodName(name)].pod
}

// vpc returns the Vpc of all members, or zero if they do not share one.
func (g *Group) vpc() policy.VpcID {
	members := g.sorted()
	if len(members) == 0 || slices.ContainsFunc(members, func(m member) bool { return m.pod.GetVpcId() != members[0].pod.GetVpcId() }) {
		return 0
	}
	return policy.VpcID(members[0].pod.GetVpcId())
}

// hookless reports whether the group has members, and none of them has hooks.
func (g *Group) hookless() bool { return g != nil && len(g.hosts) > 0 && len(g.pods()) == 0 }

// External reports whether the group is an ExternalWorkload or a remote Pod.
func (g *Group) External() bool { return g != nil && g.Name.Kind.IsExternal() }

// find looks up a name.
func (c *Cluster) find(ctx context.Context, name reach.Name) (*policy.Model, reach.Named, error) {
	namespaces, only := name.Namespaces(), []string(nil)
	if name.Kind.IsExternal() {
		namespaces, only = nil, []string{reach.Spell(name.Ref)}
	}
	model, err := c.objectsIn(ctx, namespaces, only...)
	if err != nil {
		return nil, reach.Named{}, err
	}
	found, err := name.Find(model)
	if err != nil && name.Namespaces() != nil {
		// What was meant may be in any namespace.
		if all, allErr := c.Model(ctx); allErr == nil {
			model = all
			found, err = name.Find(model)
		}
	}
	return model, found, err
}

// lookUp resolves an end that is given by a name, or by only a workload, a node, an External or a hostNetwork Pod.
func (c *Cluster) lookUp(ctx context.Context, s *Selector, e side) error {
	node, isNode := strings.CutPrefix(e.Name, "node/")
	external, isExternal := e.External()
	var name reach.Name
	switch {
	case *e.group != nil:
		name = (*e.group).Name
	case *e.pod != nil, e.Pod == "" && e.Addr.IsValid():
		return nil
	case e.Pod != "":
		pod, unknown := c.Pod(ctx, string(e.Pod))
		if *e.pod = pod; unknown == nil {
			return nil
		}
		name.Ref = policy.PodName(qualified(string(e.Pod))).Ref()
		model, err := c.objectsIn(ctx, name.Namespaces())
		if err != nil || model.HostPods[policy.NewPodName(name.Namespace, name.Name)] == nil {
			return c.orGone(ctx, name.Ref, unknown)
		}
	case e.Workload != "":
		name.Ref = e.Workload.Ref()
	case isNode:
		name.Ref = policy.Ref{Kind: policy.KindNode, Name: node}
	case isExternal:
		name.Ref = external
	default:
		return nil
	}

	model, found, err := c.find(ctx, name)
	*e.End, *e.group = flow.End{Port: e.Port}, nil
	switch ref := found.Name.Ref; {
	case err != nil && name.Selector == nil && hasDeparted(model, func(pod *policy.Pod) bool { return pod.Workload == policy.WorkloadOf(ref) }):
		*e.group = newGroup(model, found)
		(*e.group).Notes, err = []string{found.Name.String() + " has no Pod now"}, nil
	case err != nil && ref.Kind == policy.KindCronJob:
		// Until its first Pod has run, nothing tells it from a misspelled name.
		*e.group = newGroup(model, found)
		(*e.group).Notes, err = []string{"waiting for a Pod of " + err.Error()}, nil
	case err != nil:
		err = c.orGone(ctx, ref, err)
	case found.Name.Addr.IsValid():
		e.Addr = found.Name.Addr
	case ref.Kind == policy.KindService && e.End == &s.From:
		err = fmt.Errorf("%s is a Service, which opens no flow: name its workload as the source", found.Name)
	case ref.Kind == policy.KindService:
		s.ToService, err = c.withBackends(ctx, model, found.Ends[0].Service, found.Ends[0].Addr, nil)
	case found.Ends[0].External != nil && len(model.OwnedBy(found.Ends[0].External)) == 0:
		err = fmt.Errorf("every address of %s is in conflict, so no packet counts as its own: see 'juneau-top status'", found.Name)
	case ref.Kind == policy.KindPod && found.Ends[0].Pod != nil:
		e.Pod = found.Ends[0].Pod.Name
		*e.pod, err = c.Pod(ctx, string(e.Pod))
	default:
		*e.group = newGroup(model, found)
	}
	return err
}

// hasDeparted reports whether a Pod that has ended, and that the model remembers, passes a test.
func hasDeparted(m *policy.Model, passes func(*policy.Pod) bool) bool {
	if m != nil {
		for _, departed := range m.Departed {
			if passes(departed.Pod) {
				return true
			}
		}
	}
	return false
}

// orGone returns the error about an unknown object, unless that is a Pod which the nodes still remember.
func (c *Cluster) orGone(ctx context.Context, ref policy.Ref, unknown error) error {
	name := ref.Namespace + "/" + ref.Name
	if ref.Kind != policy.KindPod || !strings.HasPrefix(unknown.Error(), "unknown ") {
		return unknown
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if model, _ := c.Model(ctx); hasDeparted(model, func(pod *policy.Pod) bool { return pod.Ref() == ref }) {
		return goneError(name)
	}
	for _, batch := range c.History(ctx, EventQuery{Filters: []string{"pod=" + name}}).Values() {
		if slices.ContainsFunc(batch.GetEvents(), func(e *nodev1.Event) bool { return e.GetSrcPod() == name || e.GetDstPod() == name }) {
			return goneError(name)
		}
	}
	return unknown
}

// GoneSentence says that a Pod has ended.
func GoneSentence(pod string) string {
	return "That Pod is gone: " + pod + " was deleted, or has finished"
}

// goneError is the name of a Pod that has ended.
type goneError string

func (e goneError) Error() string { return GoneSentence(string(e)) }

// ExternalSourceError is the name of an External that a probe was to come from.
type ExternalSourceError string

func (e ExternalSourceError) Error() string {
	return "no probe can be sent from " + string(e) + ", which runs no agent"
}

// Notes says how the ends' names were taken, where that is not plain.
func (s Selector) Notes() (notes []string) {
	for _, e := range s.sides() {
		if *e.group != nil {
			notes = append(notes, (*e.group).Notes...)
		}
	}
	return slices.Compact(notes)
}

// Picked narrows each end that is a Group to one of its ready members, as a probe needs,
// and says which it took. A selector without groups stays as it is.
func (s Selector) Picked() (_ Selector, said []string, err error) {
	for _, e := range s.sides() {
		g, isSource := *e.group, e.End == &s.From
		if g == nil {
			continue
		}
		ready := slices.DeleteFunc(g.sorted(), func(m member) bool {
			return !m.ready || m.host != "" && isSource || !s.Family.First(Addresses(m.pod)).IsValid()
		})
		switch {
		case isSource && g.External():
			return s, nil, ExternalSourceError(g.Name.String())
		case isSource && g.hookless():
			why := strings.Join(append(slices.Clone(g.Notes), "a probe is sent from a Pod that has a network of its own"), "; ")
			return s, nil, fmt.Errorf("cannot probe from %s: %s", g.Name, why)
		case len(ready) == 0:
			return s, nil, fmt.Errorf("%s has no ready Pod to probe with", g.Name)
		}
		// A Pod's packets to itself cross no hook.
		picked := ready[max(0, slices.IndexFunc(ready, func(m member) bool { return isSource || m.pod.GetName() != s.FromPod.GetName() }))]
		if *e.group = nil; picked.host != "" {
			*e.End, *e.byAddress = flow.End{Name: picked.host, Addr: s.podEnd(picked.pod).Addr, Port: e.Port}, true
		} else {
			*e.pod = picked.pod
		}
		if way := "to"; g.Name.Plural() {
			if isSource {
				way = "from"
			}
			said = append(said, fmt.Sprintf("probing %s %s on %s, picked from %s of %s",
				way, picked.pod.GetName(), picked.pod.GetNode(), text.Count(len(ready), "ready Pod"), g.Name))
		}
	}
	s.complete()
	return s, said, nil
}
