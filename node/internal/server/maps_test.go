//go:build linux

package server

import (
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/maptable/bpfmap"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

func readDoc(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../../docs/" + path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// The metrics export each row of the status.
func TestEveryMapThatCanFillIsInStatusAndTheLimits(t *testing.T) {
	cannotFill := map[ebpf.MapType]string{
		ebpf.Array:       "every entry always exists",
		ebpf.PerCPUArray: "every entry always exists",
		ebpf.RingBuf:     "what does not fit is counted as a loss",
	}
	node := rig.New(t, "near", rig.Options{})
	node.Apply()
	s := &Server{}
	s.Datapath = node.Datapath
	rows, err := s.mapUse(node.Enforcer.State(), sweep.Census{})
	if err != nil {
		t.Fatal(err)
	}
	limits := readDoc(t, "reference/limits.md")
	for name, m := range node.Datapath.Maps {
		if cannotFill[m.Type()] != "" {
			continue
		}
		if !slices.ContainsFunc(rows, func(row *nodev1.MapUse) bool { return row.GetName() == name }) {
			t.Errorf("status lacks %s", name)
		}
		if !strings.Contains(limits, "`"+name+"`") {
			t.Errorf("limits.md lacks %s", name)
		}
	}
}

func TestGuideGivesTheMemoryOfTheCounters(t *testing.T) {
	node := rig.New(t, "near", rig.Options{})
	node.Apply(&policy.Pod{Name: "a/a", Node: "near", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}})
	var perPod, fixed float64
	for _, m := range node.Datapath.Maps {
		if !bpfmap.PerCPU(m.Type()) {
			continue
		}
		entries, err := bpfmap.Count(m)
		if err != nil {
			t.Fatal(err)
		}
		if kib := float64(entries) * float64(m.ValueSize()) / 1024; m.Type() == ebpf.PerCPUArray {
			fixed += kib
		} else {
			perPod += kib
		}
	}
	perPod, fixed = math.Ceil(perPod*10)/10, math.Ceil(fixed)
	guide := readDoc(t, "guides/kubernetes.md")
	for _, want := range []string{
		fmt.Sprintf("CPUs × (%.1f KiB × Pods on the node + %.0f KiB)", perPod, fixed),
		fmt.Sprintf("%.0f MiB for 250 Pods on 256 CPUs", 256*(250*perPod+fixed)/1024),
	} {
		if !strings.Contains(guide, want) {
			t.Errorf("kubernetes.md does not say %q", want)
		}
	}
}

func TestClientsLearnFromStatusWhichRulesDoNotFit(t *testing.T) {
	node := rig.New(t, "near", rig.Options{MapEntries: map[string]int{"policy_rule_map": 4}})
	pod := &policy.Pod{Name: "a/a", Node: "near", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	allowAll := &policy.NetworkPolicy{Namespace: "a", Name: "all", Selector: labels.Everything(), Rules: [2]policy.Rules{
		policy.Ingress: {Stated: true, List: make([]policy.Rule, 1)},
		policy.Egress:  {Stated: true, List: make([]policy.Rule, 3)},
	}}
	node.Apply(pod, allowAll)
	s := &Server{}
	s.Datapath = node.Datapath
	endpoints, err := s.endpoints(node.Enforcer.State())
	if err != nil {
		t.Fatal(err)
	}
	model := why.WithStatus(policy.NewModel(pod, allowAll), []*nodev1.StatusResponse{{Node: "near", Endpoints: endpoints}})
	flow := policy.Query{Peer: netip.MustParseAddr("10.0.0.2"), Protocol: policy.TCP, Port: 80}
	if denial := model.Evaluate(model.Pods[pod.Name], policy.Egress, flow).Denial(); denial == nil || !strings.Contains(denial.Fault, "no room in policy_rule_map") {
		t.Errorf("egress is denied by %+v, want a lack of room", denial)
	}
	if !model.Evaluate(model.Pods[pod.Name], policy.Ingress, flow).Allowed() {
		t.Error("ingress is denied, though its rule fits")
	}
}

func TestExplainWarnsOfTheFlowsEntriesThatDoNotFit(t *testing.T) {
	node := rig.New(t, "near", rig.Options{MapEntries: map[string]int{"sg_membership_map": 2, "backend_map": 8}})
	pod := func(name, node string, last byte) *policy.Pod {
		return &policy.Pod{Name: policy.NewPodName("a", name), Node: node, Addresses: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, last})}}
	}
	ports := []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}
	objects := []policy.Object{pod("here", "near", 1), pod("early", "far", 2)}
	// check wants a warning with these words, or none if there are none.
	check := func(destination, want string) {
		t.Helper()
		m := why.WithStatus(policy.NewModel(objects...), []*nodev1.StatusResponse{{Node: "near", Problems: enforcementProblems(node.Enforcer.State())}})
		from, to, err := reach.Ends(m, "a/here", destination)
		if err != nil {
			t.Fatal(err)
		}
		var got string
		for _, step := range reach.Explain(m, from, to, reach.Port{Protocol: policy.TCP, Number: 80}, false).Steps {
			if step.Verdict == reach.Warn {
				got += step.Reason
			}
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("to %s: the warnings are %q, want %q", destination, got, want)
		}
	}
	node.Apply(objects...)
	objects = append(objects, pod("late", "far", 3),
		&policy.Service{Namespace: "a", Name: "s", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.1")}, Ports: ports},
		&policy.EndpointSlice{Namespace: "a", Name: "s", Service: "s", Ports: ports, Ready: []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")}})
	node.Apply(objects...)
	check("a/early", "")
	check("a/late", "Pod/a/late: node near has no room in sg_membership_map")
	check("svc/a/s", "Service/a/s: node near has no room in backend_map")

	// Status names only the first objects by name.
	for i := range byte(20) {
		objects = append(objects, pod(fmt.Sprint("ahead-", i), "far", 10+i))
	}
	node.Apply(objects...)
	check("a/late", "1 more of kind Pod: node near has no room in sg_membership_map")
}
