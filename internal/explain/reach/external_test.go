package reach_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// external may be a remote Pod, and may claim the address of another External.
func (s scene) external(number int) *policy.External {
	x := &policy.External{
		Namespace: fmt.Sprint("n", number%4), Name: fmt.Sprint("vm", number), Labels: labels.Set{"app": fmt.Sprint(s.IntN(3))},
		Addresses: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(number + s.IntN(5)/4)})},
		Ports:     []policy.NamedPort{{Name: "http", Protocol: policy.TCP, Port: uint16(80 + s.IntN(2))}},
	}
	if number%3 == 0 {
		x.Labels[v1alpha1.LabelCluster], x.Remote = "east", &policy.Namespace{Name: x.Namespace, Labels: labels.Set{v1alpha1.LabelCluster: "east"}}
	}
	return x
}

func (s scene) accessPolicy(name string) *policy.AccessPolicy {
	anywhere := func(set labels.Set) *policy.PodSelector {
		set["app"] = fmt.Sprint(s.IntN(3))
		return &policy.PodSelector{Namespaces: labels.Everything(), Pods: set.AsSelector()}
	}
	p := &policy.AccessPolicy{Name: name, Isolates: s.IntN(2) == 0, Audit: s.IntN(5) == 0}
	for i := range 2 {
		peers := []policy.Peer{
			{Selector: anywhere(labels.Set{})}, {Selector: anywhere(labels.Set{v1alpha1.LabelCluster: "east"})}, {CIDR: netip.MustParsePrefix("192.0.2.0/30")},
		}
		p.Statements = append(p.Statements, policy.Statement{
			Resources: []*policy.PodSelector{anywhere(labels.Set{})}, Rules: []policy.Rule{{Number: i, Peers: peers[s.IntN(3):][:1]}},
		})
	}
	return p
}

func TestMatrixAndCompareAgreeWithExplainOnStatementsAndExternals(t *testing.T) {
	changed := map[bool]int{}
	for seed := range uint64(80) {
		s := scene{rand.New(rand.NewPCG(seed, 0))}
		before := s.model()
		if seed%3 > 0 {
			before = reach.Without(before, before.ClusterPolicies[0].Ref(), before.ClusterPolicies[1].Ref())
		}
		for i := range 6 {
			before.Put(s.external(i))
			before.Put(s.accessPolicy(fmt.Sprint(i % 2)))
		}
		after := before.Clone()
		edit := []policy.Object{
			s.accessPolicy("0"), s.accessPolicy("new"), s.external(s.IntN(7)), s.clusterPolicy("a"),
			&policy.Namespace{Name: "n1", Labels: labels.Set{"team": "0"}},
		}[seed%5]
		if after.Put(edit); s.IntN(4) == 0 {
			after = reach.Without(before, edit.Ref())
		}
		x, d := reach.NewMatrix(after, tcp(80)), reach.Compare(before, after)
		check := func(from, to reach.End) reach.Explanation {
			was, is := reach.Explain(before, from, to, tcp(80), false), reach.Explain(after, from, to, tcp(80), false)
			names := func(e reach.End, name string) bool {
				return name == e.String() || name == fmt.Sprint(e, " at ", e.Addr)
			}
			listed := func(p reach.Path) bool { return names(from, p.From) && names(to, p.To) }
			if slices.ContainsFunc(d.Opened, listed) != (!was.Allowed && is.Allowed) || slices.ContainsFunc(d.Closed, listed) != (was.Allowed && !is.Allowed) {
				t.Fatalf("seed %d, %s to %s: allowed %t and then %t, but opened %v and closed %v", seed, from, to, was.Allowed, is.Allowed, d.Opened, d.Closed)
			}
			if was.Allowed != is.Allowed {
				changed[from.Pod != nil && to.Pod != nil]++
			}
			return is
		}
		for i, pod := range x.Pods {
			for j, to := range x.Pods {
				if is := check(reach.PodEnd(pod), reach.PodEnd(to)); x.Allowed(i, j) != is.Allowed || x.Tolerated(i, j) != is.Tolerated() {
					t.Fatalf("seed %d, %s to %s: the matrix differs from explain", seed, pod.Name, to.Name)
				}
			}
			for last := range byte(8) {
				addr := netip.AddrFrom4([4]byte{192, 0, 2, last})
				claims := slices.Concat(after.Contenders(addr), before.Contenders(addr))
				if owner := cmp.Or(after.ExternalAt(addr), before.ExternalAt(addr)); owner != nil {
					claims = []*policy.External{owner}
				}
				for _, claim := range claims {
					check(reach.End{Addr: addr, External: claim}, reach.PodEnd(pod))
					check(reach.PodEnd(pod), reach.End{Addr: addr, External: claim})
				}
			}
		}
	}
	if changed[true] < 50 || changed[false] < 50 {
		t.Errorf("the edits changed only %d paths between Pods, and %d with Externals", changed[true], changed[false])
	}
}

func TestCutNamesTheMachineThatLosesItsLabel(t *testing.T) {
	db := &policy.Pod{Name: "shop/db", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	vm := policy.External{Namespace: "shop", Name: "vm", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Labels: labels.Set{"app": "a"}}
	only := &policy.NetworkPolicy{Namespace: "shop", Name: "db", Selector: labels.Everything()}
	only.Rules[policy.Ingress] = policy.Rules{Stated: true, List: []policy.Rule{
		{Peers: []policy.Peer{{Selector: &policy.PodSelector{Namespace: "shop", Pods: labels.SelectorFromSet(vm.Labels)}}}},
	}}
	before, to := policy.NewModel(db, only, new(vm)), flow.End{Pod: db.Name, Addr: db.Addresses[0], Port: 80}
	live := reach.Live(before, []reach.Connection{{Flow: flow.Flow{From: flow.End{Addr: vm.Addresses[0], Port: 1}, To: to, Protocol: policy.TCP}, Dialled: to}})
	vm.Labels = nil
	want(t, reach.Cuts(before, policy.NewModel(db, only, &vm), live), func(c reach.Cut) string { return c.From.String() }, "external/shop/vm")
}

func TestCompareAndExplainSeeADenyOfAMachineWhoseAddressIsInConflict(t *testing.T) {
	db := &policy.Pod{Name: "shop/db", Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1")}}
	before := policy.NewModel(db)
	for _, name := range []string{"bad", "twin"} {
		before.Put(&policy.External{Namespace: "dc", Name: name, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Labels: labels.Set{"app": name}})
	}
	anywhere := func(pods labels.Set) *policy.PodSelector {
		return &policy.PodSelector{Namespaces: labels.Everything(), Pods: pods.AsSelector()}
	}
	deny := &policy.ClusterPolicy{Name: "quarantine", Kind: policy.KindClusterNetworkPolicy, Tier: policy.LayerAdmin, Subject: anywhere(nil)}
	deny.Rules[policy.Ingress] = policy.Rules{Stated: true, List: []policy.Rule{{Action: policy.Deny, Peers: []policy.Peer{{Selector: anywhere(labels.Set{"app": "bad"})}}}}}
	after := before.Clone()
	after.Put(deny)
	want(t, reach.Compare(before, after).Closed, func(p reach.Path) string { return p.From }, "external/dc/bad", "external/dc/twin")

	twin := after.Externals["dc"]["twin"]
	advice := reach.Explain(after, reach.End{Addr: twin.Addresses[0], External: twin}, reach.PodEnd(db), tcp(80), false).Advice()
	if !strings.Contains(advice, "the rule selects external/dc/bad") {
		t.Errorf("the advice is %q", advice)
	}
}
