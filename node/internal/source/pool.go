package source

import (
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// minPool is the size below which a pool is not worth pruning.
const minPool = 4096

// pool lets objects share equal strings, label sets and lists of ports, as a workload's Pods have.
type pool struct {
	seed    maphash.Seed
	strings map[string]string
	// labels and ports go by hash. Of two entries that collide, they keep the later.
	labels map[uint64]map[string]string
	ports  map[uint64][]policy.NamedPort
	// limit is the size at which to prune.
	limit int
}

func newPool() pool {
	return pool{seed: maphash.MakeSeed(), strings: map[string]string{}, labels: map[uint64]map[string]string{}, ports: map[uint64][]policy.NamedPort{}, limit: minPool}
}

// share changes an object, which nobody else may hold yet.
func (p *pool) share(object policy.Object) {
	switch o := object.(type) {
	case *policy.Pod:
		o.Node, o.Subnet, o.Labels = p.text(o.Node), p.text(o.Subnet), p.set(o.Labels)
		o.Workload = policy.Workload(p.text(string(o.Workload)))
		for i, group := range o.Groups {
			o.Groups[i] = p.text(group)
		}
		o.Ports = p.portList(o.Ports)
	case *policy.HostPod:
		o.Node, o.Labels = p.text(o.Node), p.set(o.Labels)
		o.Workload = policy.Workload(p.text(string(o.Workload)))
	case *policy.Node:
		o.Labels = p.set(o.Labels)
	case *policy.External:
		o.Namespace, o.Labels = p.text(o.Namespace), p.set(o.Labels)
		o.Ports = p.portList(o.Ports)
	case *policy.Service:
		o.Ports = p.portList(o.Ports)
	case *policy.EndpointSlice:
		o.Ports = p.portList(o.Ports)
	case *podSlice:
		for _, pod := range o.pods {
			p.share(pod)
		}
	case *policy.NetworkPolicy:
		for _, rules := range o.Rules {
			for i, rule := range rules.List {
				rules.List[i].Text = p.text(rule.Text)
			}
		}
	}
}

func (p *pool) text(s string) string {
	if shared, ok := p.strings[s]; ok {
		return shared
	}
	p.strings[s] = s
	return s
}

func (p *pool) set(labels map[string]string) map[string]string {
	if len(labels) == 0 {
		return nil
	}
	hash := p.hash(labels)
	if shared := p.labels[hash]; maps.Equal(shared, labels) {
		return shared
	}
	shared := make(map[string]string, len(labels))
	for key, value := range labels {
		shared[p.text(key)] = p.text(value)
	}
	p.labels[hash] = shared
	return shared
}

func (p *pool) portList(ports []policy.NamedPort) []policy.NamedPort {
	if len(ports) == 0 {
		return ports
	}
	var hash uint64
	for _, port := range ports {
		hash += maphash.Comparable(p.seed, port)
	}
	if !slices.Equal(p.ports[hash], ports) {
		p.ports[hash] = slices.Clip(ports)
	}
	return p.ports[hash]
}

// hash is a sum, so that the order of iteration does not count.
func (p *pool) hash(labels map[string]string) (sum uint64) {
	for key, value := range labels {
		sum += maphash.Comparable(p.seed, [2]string{key, value})
	}
	return sum
}

// prune starts over from the label sets still in use, each time that the pool has
// doubled. Anything else that it forgets costs one more copy.
func (p *pool) prune(live iter.Seq[held]) {
	if p.size() < p.limit {
		return
	}
	*p = newPool()
	keep := func(labels map[string]string) { p.labels[p.hash(labels)] = labels }
	for h := range live {
		switch o := h.object.(type) {
		case *policy.Pod:
			keep(o.Labels)
		case *policy.HostPod:
			keep(o.Labels)
		case *policy.External:
			keep(o.Labels)
		case *podSlice:
			for _, pod := range o.pods {
				keep(pod.Labels)
			}
		}
	}
	p.limit = 2*p.size() + minPool
}

func (p *pool) size() int { return len(p.strings) + len(p.labels) + len(p.ports) }
