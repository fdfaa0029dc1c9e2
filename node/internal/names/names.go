// Package names says what the numbers in the maps and in events stand for.
package names

import (
	"maps"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/mapview"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// retention is how long a name outlives its use, for events still on their way.
const retention = time.Minute

type noted[T any] struct {
	value T
	at    time.Time
}

// attribution holds what an event says of a set or a layer, and of each of its rules.
type attribution struct {
	whole pipeline.Decision
	rules []pipeline.Decision
}

// backendList is the Service of a list of backends, and why the list is missing, if it is.
type backendList struct{ service, fault string }

var (
	_ pipeline.Ends = (*Directory)(nil)
	_ mapview.Ends  = (*Directory)(nil)
)

// Directory implements the Names and Ends of pipeline and mapview. It is safe for
// concurrent use.
type Directory struct {
	// LookedUp, if set before the first use, returns the DNS name that the Pod of an endpoint
	// resolved to an address. It must be quick, allocate nothing, and be safe for concurrent use.
	LookedUp func(endpoint uint32, addr netip.Addr) string

	epoch func() uint32

	mu        sync.RWMutex
	vpcs      map[uint32]string
	pods      podIndex
	departed  map[address]noted[trace.End]
	endpoints map[uint32]noted[trace.End]
	sets      map[compile.SetID]noted[*attribution]
	services  map[compile.SetID]backendList
	cluster   cluster

	// lastArrival is in Unix nanoseconds.
	lastArrival atomic.Int64
	arrivals    map[address][]arrival
	created     map[policy.PodName]noted[time.Time]
	// podRanges counts the Pods in each range of rangeOf.
	podRanges map[address]int
	// remembered holds departed Pods by workload, or by name if they have none.
	remembered map[string]noted[*policy.Pod]
	// left holds every Pod that has just departed.
	left map[policy.PodName]noted[*policy.Pod]

	// swept is when Forget last looked. It is zero until the first Sync has ended.
	swept time.Time
}

// New returns an empty directory for a node whose current epoch is given by epoch.
func New(epoch func() uint32) *Directory {
	return &Directory{
		epoch:     epoch,
		pods:      podIndex{map[narrowAddress]*policy.Pod{}, map[address]*policy.Pod{}},
		departed:  map[address]noted[trace.End]{},
		endpoints: map[uint32]noted[trace.End]{},
		sets:      map[compile.SetID]noted[*attribution]{},
		services:  map[compile.SetID]backendList{},
		cluster: cluster{
			nodes: index[netip.Addr, *node]{}, gateways: index[netip.Addr, *node]{},
			services: index[netip.Addr, *service]{}, nodePorts: index[policy.NamedPort, *service]{},
			externals: map[netip.Addr]string{},
		},
		arrivals:   map[address][]arrival{},
		created:    map[policy.PodName]noted[time.Time]{},
		podRanges:  map[address]int{},
		remembered: map[string]noted[*policy.Pod]{},
		left:       map[policy.PodName]noted[*policy.Pod]{},
	}
}

// SetVpcs replaces the Vpcs and their Subnets.
func (d *Directory) SetVpcs(vpcs map[string]*policy.Vpc, subnets map[string]*policy.Subnet) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.vpcs = map[uint32]string{}
	for name, vpc := range vpcs {
		d.vpcs[uint32(vpc.ID)] = name
	}
	d.cluster.subnets = map[uint32][]netip.Prefix{}
	for _, subnet := range subnets {
		if vpc := vpcs[subnet.Vpc]; vpc != nil {
			d.cluster.subnets[uint32(vpc.ID)] = append(d.cluster.subnets[uint32(vpc.ID)], subnet.CIDR)
		}
	}
}

// SetPod gives an address to a Pod, or to nobody if pod is nil.
func (d *Directory) SetPod(vpcID uint32, addr netip.Addr, pod *policy.Pod, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key := address{vpcID, addr}
	old := d.pods.at(key)
	if old != nil && pod != nil && old.Name == pod.Name {
		d.pods.set(key, pod)
		return
	}
	if old != nil {
		d.departed[key] = noted[trace.End]{endOf(old), now}
		d.remember(old, now)
		d.countRange(key, -1)
		d.pods.set(key, nil)
	}
	if pod == nil {
		return
	}
	d.pods.set(key, pod)
	d.countRange(key, +1)
	// No event is read before the first Sync has ended.
	if !d.swept.IsZero() {
		d.arrivals[key] = append(d.arrivals[key], d.newArrival(key, pod, d.created[pod.Name].value, now))
	}
}

// SetService names a list of backends, or forgets it if service is empty. fault is
// set for a list that did not fit.
func (d *Directory) SetService(list compile.SetID, service, fault string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if service == "" {
		delete(d.services, list)
	} else {
		d.services[list] = backendList{service, fault}
	}
}

// NoteEndpoint records that an endpoint is in use. pod is nil if the node does not know the named Pod.
func (d *Directory) NoteEndpoint(id uint32, name policy.PodName, pod *policy.Pod, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	end := trace.End{Pod: string(name)}
	if pod != nil {
		end = endOf(pod)
	}
	d.endpoints[id] = noted[trace.End]{end, now}
}

// NoteLayer records that a layer and its sets are in use.
func (d *Directory) NoteLayer(layer *compile.Layer, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.note(layer.ID, now, func() *attribution {
		whole := pipeline.Decision{Policy: policy.JoinRefs(layer.Deniers), Note: layer.Fault}
		if layer.Unfit {
			whole.Cause = nodev1.EventCause_EVENT_CAUSE_NO_ROOM
		} else if layer.Fault != "" {
			whole.Cause = nodev1.EventCause_EVENT_CAUSE_FAILS_CLOSED
		}
		return &attribution{whole: whole}
	})
	for _, set := range layer.Sets {
		d.note(set.ID, now, func() *attribution {
			a := &attribution{whole: pipeline.Decision{Policy: set.Policy()}}
			for i, rule := range set.Rules {
				a.rules = append(a.rules, pipeline.Decision{
					Policy: set.Owners[i].String(), Rule: strconv.Itoa(rule.Number), RuleName: rule.Name, RuleText: rule.Text,
					Allows: rule.Action == policy.Allow, DeniesPods: rule.Action == policy.Deny && rule.SelectsLocalPods(),
				})
			}
			return a
		})
	}
}

func (d *Directory) note(id compile.SetID, now time.Time, describe func() *attribution) {
	a := d.sets[id].value
	if a == nil {
		a = describe()
	}
	d.sets[id] = noted[*attribution]{a, now}
}

// Forget drops what has been out of use for a minute. It looks only now and
// then, since the Pods that have departed grow with the cluster.
func (d *Directory) Forget(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if now.Sub(d.swept) < retention/6 {
		return
	}
	d.swept = now
	forget(d.departed, now)
	forget(d.left, now)
	forget(d.endpoints, now)
	forget(d.sets, now)
	forget(d.created, now)
	d.forgetArrivals(now)
}

func forget[K comparable, T any](m map[K]noted[T], now time.Time) {
	maps.DeleteFunc(m, func(_ K, n noted[T]) bool { return now.Sub(n.at) > retention })
}

// Epoch implements pipeline.Names.
func (d *Directory) Epoch() uint32 { return d.epoch() }

// PodOf implements pipeline.Names.
func (d *Directory) PodOf(endpoint uint32) string { return d.Own(endpoint).Pod }

// PodAt implements pipeline.Names.
func (d *Directory) PodAt(vpcID uint32, addr netip.Addr) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	key := address{vpcID, addr}
	if pod := d.pods.at(key); pod != nil {
		return string(pod.Name)
	}
	return d.departed[key].value.Pod
}

// Rule implements pipeline.Names.
func (d *Directory) Rule(set uint64, index uint16) pipeline.Decision {
	d.mu.RLock()
	defer d.mu.RUnlock()
	switch a, list := d.sets[compile.SetID(set)].value, d.services[compile.SetID(set)]; {
	case list.fault != "":
		return pipeline.Decision{Policy: list.service, Note: list.fault, Cause: nodev1.EventCause_EVENT_CAUSE_NO_ROOM}
	case list.service != "" && index != bpf.RuleNoBackends:
		return pipeline.Decision{Policy: list.service, Cause: nodev1.EventCause_EVENT_CAUSE_UNDECLARED_PORT}
	case list.service != "":
		return pipeline.Decision{Policy: list.service, Note: string(policy.NoteNoBackends), Cause: nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS}
	case a == nil:
		return pipeline.Decision{Note: "decided by rules that changed while the agent was away", Cause: nodev1.EventCause_EVENT_CAUSE_RULES_GONE}
	case int(index) < len(a.rules):
		return a.rules[index]
	case index == bpf.RuleOwnNode:
		return pipeline.Decision{Policy: a.whole.Policy, Note: string(policy.NoteOwnNode), Cause: nodev1.EventCause_EVENT_CAUSE_OWN_NODE}
	case index == bpf.RuleNoBackends:
		return pipeline.Decision{Policy: a.whole.Policy, Note: string(policy.NoteNoBackends), Cause: nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS}
	default:
		return a.whole
	}
}

// Owner implements mapview.Names.
func (d *Directory) Owner(vpcID uint32, addr netip.Addr) mapview.Pod {
	d.mu.RLock()
	defer d.mu.RUnlock()
	pod := d.pods.at(address{vpcID, addr})
	if pod == nil {
		return mapview.Pod{}
	}
	return mapview.Pod{Name: string(pod.Name), Workload: string(pod.Workload), ID: compile.PodID(pod), Groups: pod.Groups}
}

// Endpoint implements mapview.Names.
func (d *Directory) Endpoint(id uint32) string { return d.PodOf(id) }

// Vpc implements mapview.Names.
func (d *Directory) Vpc(id uint32) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.vpcs[id]
}

// Policy implements mapview.Names.
func (d *Directory) Policy(set uint64) string { return d.Rule(set, bpf.NoRule).Policy }
