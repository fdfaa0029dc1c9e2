package matrix

import (
	"cmp"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// world is the objects in force at one moment. It never changes.
type world struct {
	model *policy.Model
	// others is every object but the Pods and the Externals, which have no part in a flow between Pods.
	others    []policy.Object
	workloads []*workload
	policies  []policy.Ref
	// ports are those that rules name, in order, and busiest the one that most do.
	ports   []reach.Port
	busiest reach.Port
	// dualStack is set if there are Pods for each family.
	dualStack bool
}

type workload struct {
	// number counts from 1, in the order of names.
	number int
	name   string
	vpc    string
	pods   []*policy.Pod
}

func newWorld(m *policy.Model, scope *client.Scope) *world {
	w := &world{model: m, busiest: reach.Port{Protocol: policy.TCP, Number: 80}}
	byName := map[string]*workload{}
	named := map[policy.Port][]reach.Port{}
	var rules []policy.Rule
	var pods []*policy.Pod
	for _, object := range m.Objects() {
		if _, isExternal := object.(*policy.External); isExternal {
			continue
		}
		if pod, isPod := object.(*policy.Pod); !isPod {
			w.others = append(w.others, object)
			if both, ok := policy.RulesOf(object); ok {
				w.policies = append(w.policies, object.Ref())
				rules = append(append(rules, both[policy.Ingress].List...), both[policy.Egress].List...)
			}
		} else if scope.Selects(pod) {
			pods = append(pods, pod)
		}
	}
	var ipv4, ipv6 bool
	for i, name := range reach.WorkloadNames(pods) {
		pod := pods[i]
		ipv4, ipv6 = ipv4 || pod.Address(policy.IPv4).IsValid(), ipv6 || pod.Address(policy.IPv6).IsValid()
		if byName[name] == nil {
			byName[name] = &workload{name: name}
			if vpc := m.VpcOf(pod); vpc != nil {
				byName[name].vpc = vpc.Name
			}
		}
		byName[name].pods = append(byName[name].pods, pod)
		for _, p := range pod.Ports {
			port := reach.Port{Protocol: p.Protocol, Number: p.Port}
			for _, key := range []policy.Port{{Protocol: p.Protocol, Name: p.Name}, {Name: p.Name}} {
				if !slices.Contains(named[key], port) {
					named[key] = append(named[key], port)
				}
			}
		}
	}
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		byName[name].number = i + 1
		w.workloads = append(w.workloads, byName[name])
	}
	w.dualStack = ipv4 && ipv6
	w.findPorts(rules, named)
	return w
}

// findPorts takes a range by its first port, and a name by what it means at any Pod.
func (w *world) findPorts(rules []policy.Rule, named map[policy.Port][]reach.Port) {
	uses := map[reach.Port]int{}
	for _, rule := range rules {
		for _, p := range rule.Ports {
			for _, port := range named[p] {
				uses[port]++
			}
			if p.From > 0 || p.Name == "" && !p.Protocol.HasPorts() && p.Protocol != policy.AnyProtocol {
				uses[reach.Port{Protocol: p.Protocol, Number: p.From}]++
			}
		}
	}
	w.ports = slices.SortedFunc(maps.Keys(uses), reach.Port.Compare)
	if len(w.ports) > 0 {
		w.busiest = slices.MaxFunc(w.ports, func(a, b reach.Port) int { return cmp.Compare(uses[a], uses[b]) })
	}
}

// excerpt returns a model with only the Pods of some workloads, so that judging
// it costs the same in a cluster of any size. A policy that is off is left out or detached.
func (w *world) excerpt(off []policy.Ref, workloads []*workload) *policy.Model {
	isOff := func(kind policy.Kind, name string) bool {
		return slices.Contains(off, policy.Ref{Kind: kind, Name: name})
	}
	m := policy.NewModel(w.others...)
	for _, ref := range off {
		if !detaches(ref) {
			m.Delete(ref)
		}
	}
	for _, subnet := range w.model.Subnets {
		if isOff(policy.KindNetworkACL, subnet.ACL) {
			detached := *subnet
			detached.ACL = ""
			m.Put(&detached)
		}
	}
	for _, load := range workloads {
		for _, member := range load.pods {
			// All who claim an address come along, in order, so that it keeps its owner.
			var claimants []*policy.Pod
			for _, addr := range member.Addresses {
				claimants = append(claimants, w.model.PodsAt(addr)...)
			}
			for _, pod := range claimants {
				detached := *pod
				detached.Groups = slices.DeleteFunc(slices.Clone(pod.Groups), func(g string) bool { return isOff(policy.KindSecurityGroup, g) })
				m.Put(&detached)
			}
		}
	}
	return m
}
