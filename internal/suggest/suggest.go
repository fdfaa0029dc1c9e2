// Package suggest writes the smallest readable policy that admits observed traffic.
//
// Events and stored flows become sightings (observe.go, past.go), whose ends become workloads
// (workload.go, external.go) and peers (peer.go), and those become rules (rules.go) and YAML
// (render.go, statement.go). The YAML is then read back and put to the reference evaluator (verify.go).
package suggest

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Request says what to suggest, for the workloads of the Pods that match all of
// Pods, Namespace and Selector that are set.
type Request struct {
	Pods      []policy.PodName
	Namespace string
	Selector  labels.Selector
	// Kind is KindNetworkPolicy, KindSecurityGroup or KindAccessControlPolicy.
	Kind policy.Kind
	// Drops admits what was dropped too.
	Drops bool
	// Audit gives the objects the audit label.
	Audit bool
}

// Suggestion is verified policy.
type Suggestion struct {
	// YAML begins with a comment on what was seen, which includes the Warnings.
	YAML string
	// Warnings say where the policy admits less or more than was observed.
	Warnings []string
}

// byLabels reports whether the kind selects Pods by their labels, in the NetworkPolicy layer.
func (r Request) byLabels() bool { return r.Kind != policy.KindSecurityGroup }

// directions returns those that the kind has rules for.
func (r Request) directions() []policy.Direction {
	if r.Kind == policy.KindAccessControlPolicy {
		return []policy.Direction{policy.Ingress}
	}
	return []policy.Direction{policy.Ingress, policy.Egress}
}

// selected returns the Pods that the request names, sorted. There is at least one.
func (r Request) selected(m *policy.Model) ([]*policy.Pod, error) {
	pods := m.SortedPods()
	for _, name := range r.Pods {
		if m.Pods[name] == nil {
			return nil, nearest.Unknown("Pod", string(name), text.Names(pods, podName))
		}
	}
	if r.Namespace != "" && len(m.PodsIn[r.Namespace]) == 0 && m.Namespaces[r.Namespace] == nil {
		return nil, nearest.Unknown("namespace", r.Namespace, slices.Sorted(maps.Keys(m.PodsIn)))
	}
	pods = slices.DeleteFunc(pods, func(pod *policy.Pod) bool {
		return len(r.Pods) > 0 && !slices.Contains(r.Pods, pod.Name) ||
			r.Namespace != "" && pod.Name.Namespace() != r.Namespace ||
			r.Selector != nil && !r.Selector.Matches(labels.Set(pod.Labels))
	})
	if len(pods) == 0 {
		return nil, errors.New("no Pod matches")
	}
	return pods, nil
}

// Hosts returns the nodes that run the requested workloads, sorted. A Pod's flows
// are known only to its node.
func (r Request) Hosts(m *policy.Model) ([]string, error) {
	pods, err := r.selected(m)
	all, nodes := newWorkloads(m, r.byLabels()), map[string]bool{}
	for _, w := range all.ofAll(pods) {
		for _, replica := range w.pods {
			nodes[replica.Node] = true
		}
	}
	delete(nodes, "")
	return slices.Sorted(maps.Keys(nodes)), err
}

func podName(pod *policy.Pod) string { return string(pod.Name) }

// draft is a suggestion in the making.
type draft struct {
	Request
	model     *policy.Model
	traffic   *Traffic
	workloads *workloads
	nodeAt    map[netip.Addr]string
	// flows holds each Pod's flows in order, with those of the replicas that are gone.
	flows map[*policy.Pod][]sighting
	// arrivals is what became of the flows between two Pods at the receiver.
	arrivals map[arrival]fate
	// objects is in the order of the output. byWorkload and byRef hold the same.
	objects    []*object
	byWorkload map[*workload]*object
	byRef      map[policy.Ref]*object
	// inGroup holds the Pods of each SecurityGroup of the model.
	inGroup map[string][]*policy.Pod
	// admins holds what [draft.admin] has prepared.
	admins map[side]*policy.Evaluator
	// statements holds what [draft.granted] has prepared.
	statements map[*policy.Pod]*policy.Evaluator
	// warnings holds, for each message, the things that it is about.
	warnings map[string]map[string]bool
}

// Policy returns a policy for each requested workload that had traffic. The same
// arguments give the same bytes.
func Policy(m *policy.Model, traffic *Traffic, r Request) (*Suggestion, error) {
	pods, err := r.selected(m)
	if err != nil {
		return nil, err
	}
	m = withDepartedPeers(m.WithGateways(), traffic)
	d := &draft{
		Request: r, model: m, traffic: traffic, nodeAt: nodesByAddress(m), workloads: newWorkloads(m, r.byLabels()),
		flows: map[*policy.Pod][]sighting{}, arrivals: map[arrival]fate{}, warnings: map[string]map[string]bool{},
		byWorkload: map[*workload]*object{}, byRef: map[policy.Ref]*object{}, inGroup: map[string][]*policy.Pod{}, admins: map[side]*policy.Evaluator{},
		statements: map[*policy.Pod]*policy.Evaluator{},
	}
	d.workloads.owners = traffic.owners
	d.index(pods)
	for _, w := range d.workloads.ofAll(pods) {
		d.addSubject(w)
	}
	// Groups for peers join the list meanwhile.
	for _, o := range slices.Clone(d.objects) {
		d.fill(o)
	}
	if d.objects = slices.DeleteFunc(d.objects, d.lacksStatements); len(d.objects) == 0 {
		return nil, fmt.Errorf("nothing to suggest: %s", strings.Join(d.listWarnings(), "; "))
	}
	documents, err := d.documents()
	if err != nil {
		return nil, err
	}
	if err := d.verify(documents); err != nil {
		return nil, fmt.Errorf("the suggestion fails its own check: %w", err)
	}
	warnings := d.listWarnings()
	return &Suggestion{YAML: d.header(warnings) + documents, Warnings: warnings}, nil
}

func (d *draft) index(subjects []*policy.Pod) {
	for _, pod := range d.workloads.pods {
		for _, group := range pod.Groups {
			d.inGroup[group] = append(d.inGroup[group], pod)
		}
	}
	namespaces := map[string]bool{}
	for _, pod := range subjects {
		namespaces[pod.Name.Namespace()] = true
	}
	for _, f := range slices.SortedFunc(maps.Keys(d.traffic.flows), sighting.compare) {
		pod := d.workloads.find(f.pod)
		if pod == nil {
			if len(d.Pods) == 0 && namespaces[f.pod.Namespace()] {
				d.warn("no policy for Pods that had traffic and are not among the objects", string(f.pod))
			}
			continue
		}
		if slices.Contains(d.directions(), f.dir) {
			d.flows[pod] = append(d.flows[pod], f)
		}
		if f.dir == policy.Ingress {
			d.arrivals[arrival{f.peerPod, pod, f.port}] |= d.traffic.flows[f]
		}
	}
}

func (d *draft) addSubject(w *workload) {
	idle := slices.DeleteFunc(slices.Clone(w.pods), func(pod *policy.Pod) bool { return len(d.flows[pod]) > 0 })
	switch {
	case d.byLabels() && len(w.labels) == 0:
		d.warn("no policy for workloads without a stable label (give them one, such as app)", w.String())
	case slices.ContainsFunc(w.pods, func(pod *policy.Pod) bool { return d.model.VpcOf(pod) == nil }):
		d.warn("no policy for workloads whose Subnet or Vpc is missing", w.String())
	case len(idle) == len(w.pods):
		d.warn("no policy for workloads of which no "+d.seen()+" was seen", w.String())
	default:
		o := d.addObject(w)
		d.warn(o.String()+" also applies to Pods of which no "+d.seen()+" was seen", text.Names(idle, podName)...)
	}
}

// seen names the traffic that counts for the kind.
func (d *draft) seen() string {
	if directions := d.directions(); len(directions) == 1 {
		return directions[0].String()
	}
	return "traffic"
}

// warn adds things to the warning that has this message. Without any it does nothing.
func (d *draft) warn(message string, things ...string) {
	for _, thing := range things {
		add(d.warnings, message, thing)
	}
}

func (d *draft) listWarnings() []string {
	const shown = 8
	var list []string
	if d.traffic.lost > 0 {
		list = append(list, "flows may be missing, since events were lost: "+text.Number(d.traffic.lost))
	}
	list = append(list, slices.Sorted(slices.Values(d.traffic.gaps))...)
	for _, message := range slices.Sorted(maps.Keys(d.warnings)) {
		things := slices.Sorted(maps.Keys(d.warnings[message]))
		if more := len(things) - shown; more > 0 {
			things = append(things[:shown], fmt.Sprintf("and %s more", text.Number(more)))
		}
		list = append(list, message+": "+strings.Join(things, ", "))
	}
	for i := range list {
		list[i] = text.Line(list[i])
	}
	return list
}
