package why

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// isolated has one policy over batch and db, with one rule, and a Service in front of both.
func isolated(dir policy.Direction, rule policy.Rule) *policy.Model {
	batch, db := netip.MustParseAddr("10.0.1.5"), netip.MustParseAddr("10.0.2.7")
	p := &policy.NetworkPolicy{Namespace: "shop", Name: "lock", Selector: labels.Everything()}
	p.Rules[dir] = policy.Rules{Stated: true, List: []policy.Rule{rule}}
	return policy.NewModel(p,
		&policy.Node{Name: "worker", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}},
		&policy.Pod{Name: "shop/batch", Addresses: []netip.Addr{batch}, Labels: labels.Set{"app": "batch", "tier": "back"}},
		&policy.Pod{
			Name: "shop/db", Node: "worker", Addresses: []netip.Addr{db}, Labels: labels.Set{"app": "db"},
			Ports: []policy.NamedPort{{Name: "sql", Protocol: policy.TCP, Port: 3306}},
		},
		&policy.Service{Namespace: "shop", Name: "store", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.9")}, Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}},
		&policy.EndpointSlice{
			Namespace: "shop", Name: "store-1", Service: "store", Ready: []netip.Addr{batch, db},
			Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 8080}},
		})
}

func selecting(pods, namespaces labels.Set) policy.Rule {
	s := &policy.PodSelector{Namespace: "shop", Pods: pods.AsSelector()}
	if namespaces != nil {
		s.Namespaces = namespaces.AsSelector()
	}
	return policy.Rule{Peers: []policy.Peer{{Selector: s}}}
}

func netpolDrop() *nodev1.Event {
	e := drop()
	e.Reason, e.Policy = uint32(trace.NetpolDrop), "NetworkPolicy/shop/lock"
	return e
}

func TestClosestNamesTheLabelsExceptionsAndPortNamesThatDiffer(t *testing.T) {
	block := policy.Peer{CIDR: netip.MustParsePrefix("10.0.0.0/8"), Except: []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24")}}
	for want, rule := range map[string]policy.Rule{
		"from Pods app=api,tier=back in namespace shop; shop/batch has app=batch.":                selecting(labels.Set{"app": "api", "tier": "back"}, nil),
		"; shop/batch has no label role.":                                                         selecting(labels.Set{"role": "dba"}, nil),
		"; shop/batch is in namespace shop, which has no label team.":                             selecting(labels.Set{}, labels.Set{"team": "ops"}),
		"; shop/batch is in namespace shop.":                                                      selecting(labels.Set{}, labels.Set{policy.NamespaceNameLabel: "ops"}),
		"10.0.0.0/8 except 10.0.1.0/24; shop/batch is 10.0.1.5, within the excepted 10.0.1.0/24.": {Peers: []policy.Peer{block}},
		"allows tcp/sql from anywhere; this is tcp/5432 (shop/db has sql at 3306).":               {Ports: []policy.Port{{Protocol: policy.TCP, Name: "sql"}}},
		"; this is tcp/5432 (shop/db has no tcp/http).":                                           {Ports: []policy.Port{{Protocol: policy.TCP, Name: "http"}}},
	} {
		if got := Closest(isolated(policy.Ingress, rule), netpolDrop()); !strings.HasSuffix(got, want) {
			t.Errorf("got  %s\nwant …%s", got, want)
		}
	}
}

func TestServiceIsExplainedByItsDecidingBackend(t *testing.T) {
	e := netpolDrop()
	e.Hook, e.DstPod, e.Daddr, e.Dport = nodev1.Hook_HOOK_POD_EGRESS, "", []byte{10, 96, 0, 9}, 80
	m := isolated(policy.Egress, selecting(labels.Set{"app": "batch"}, nil))
	want := "shop/db has app=db. 10.96.0.9 is Service shop/store. A new flow needs all its 2 backends allowed, and shop/db at 10.0.2.7:8080 is not."
	if got := Closest(m, e); !strings.HasSuffix(got, want) {
		t.Errorf("got  %s\nwant …%s", got, want)
	}
	if got := Involved(m, e); !slices.Contains(got, "EndpointSlice/shop/store-1") {
		t.Errorf("the backends are not among %q", got)
	}
}

func TestEventIsExplainedByItsRealEnds(t *testing.T) {
	picked, masqueraded := netpolDrop(), netpolDrop()
	picked.Hook, picked.DstPod, picked.Daddr, picked.Dport = nodev1.Hook_HOOK_POD_EGRESS, "", []byte{10, 96, 0, 9}, 80
	picked.RealKind, picked.RealAddr, picked.RealPort = nodev1.RealKind_REAL_KIND_BACKEND, []byte{10, 0, 2, 7}, 8080
	masqueraded.RealKind, masqueraded.RealAddr, masqueraded.Saddr = nodev1.RealKind_REAL_KIND_MASQUERADED, masqueraded.GetSaddr(), []byte{192, 0, 2, 1}
	api := selecting(labels.Set{"app": "api"}, nil)
	for want, got := range map[string]string{
		"shop/db has app=db. 10.96.0.9 is Service shop/store, judged by the backend that the flow got: shop/db at 10.0.2.7:8080.": Closest(isolated(policy.Egress, api), picked),
		"; shop/batch has app=batch.":                  Closest(isolated(policy.Ingress, api), masqueraded),
		"; kube-proxy picked backend 10.0.2.7:8080":    event.Clause(picked),
		"; the node masqueraded 10.0.1.5 as 192.0.2.1": event.Clause(masqueraded),
	} {
		if !strings.HasSuffix(got, want) {
			t.Errorf("got  %s\nwant …%s", got, want)
		}
	}
}

func TestRulingsOutsideTheRulesSaySoAndHaveNoClosestRule(t *testing.T) {
	db, node, store := flow.End{Pod: "shop/db"}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("10.96.0.9")
	flows := [2]flow.Flow{
		policy.Ingress: {From: flow.End{Addr: node}, To: db, Protocol: policy.TCP},
		policy.Egress:  {From: db, To: flow.End{Addr: store, Port: 22}, Protocol: policy.TCP},
	}
	for want, dir := range map[string]policy.Direction{"own node": policy.Ingress, "no ready backend": policy.Egress} {
		answer, _ := Ask(isolated(dir, selecting(labels.Set{"app": "api"}, nil)), flows[dir], dir, false)
		if r := answer.Rulings[0]; !strings.Contains(r.Finding(), want) || r.Closest != nil {
			t.Errorf("want %q alone; got %q and %v", want, r.Finding(), r.Closest)
		}
	}
}

func TestNetworkPolicyAndGuardEventsGetOneNote(t *testing.T) {
	for want, change := range map[string]func(*nodev1.Event){
		"one allow closes all their other ingress": func(*nodev1.Event) {},
		"this port has none":                       func(e *nodev1.Event) { e.Note = string(policy.NoteNoBackends) },
		"add it to the Service":                    func(e *nodev1.Event) { e.Reason, e.Policy, e.Note = 713, "Service/shop/store", "it declares tcp/80" },
		"let through":                              func(e *nodev1.Event) { e.Reason, e.Verdict = 713, nodev1.Verdict_VERDICT_AUDIT },
		"kubelet": func(e *nodev1.Event) {
			e.Reason, e.Verdict, e.Note = 710, nodev1.Verdict_VERDICT_PASS, string(policy.NoteOwnNode)
		},
	} {
		e := netpolDrop()
		change(e)
		if notes := event.Notes(e); len(notes) != 1 || !strings.Contains(notes[0], want) {
			t.Errorf("want only a note with %q; got %q", want, notes)
		}
	}
}
