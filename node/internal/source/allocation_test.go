package source

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func overlayPod(t *testing.T, node, podIP string) *record {
	t.Helper()
	r := podReader("n1").read(parse[corev1.Pod](t, `{metadata: {name: a, annotations: {juneau.loutres.me/subnet: db}}, spec: {nodeName: `+node+`},
  status: {podIP: "`+podIP+`", conditions: [{type: juneau.loutres.me/Address, status: "True", message: 10.1.0.5 in Subnet db of Vpc red}]}}`))
	r.ref = r.object.Ref()
	return r
}

func asksToRecreate(problems []Problem) bool {
	return len(problems) == 1 && !problems[0].Warning && strings.Contains(problems[0].Message, "recreate it")
}

func TestOverlayPodThatMissedThePluginIsClosed(t *testing.T) {
	for _, node := range []string{"n1", "n2"} {
		r, m := overlayPod(t, node, "10.244.0.2"), policy.NewModel()
		p := r.object.(*policy.Pod)
		if p.IPv4().String() != "10.244.0.2" || p.Subnet != "" || !denies(m, p, policy.Ingress) || !denies(m, p, policy.Egress) {
			t.Errorf("%s: got %+v, want it chained at its podIP and closed", node, p)
		}
		if asksToRecreate(r.problems) != (node == "n1") {
			t.Errorf("%s: got problems %v", node, r.problems)
		}
	}
}

func TestPodDoesNotFollowItsSubnetsName(t *testing.T) {
	subnet := func(vpc, cidr string) *record {
		r := recordOf(&policy.Subnet{Name: "db", Vpc: vpc, CIDR: netip.MustParsePrefix(cidr)})
		r.ref = r.object.Ref()
		return r
	}
	for _, node := range []string{"n1", "n2"} {
		for _, other := range []*record{subnet("blue", "10.1.0.0/24"), subnet("default", "10.1.0.0/24"), subnet("red", "10.2.0.0/24")} {
			model := policy.NewModel()
			model.Put(&policy.Vpc{Name: "red", ID: 2})
			model.Put(&policy.Vpc{Name: "blue", ID: 3})
			var problems []Problem
			updates := 0
			m := newMirror(2, func(u Update) {
				for _, object := range u.Put {
					model.Put(object)
				}
				problems = u.Problems
				updates++
			})
			expect := func(step string, closed bool) {
				t.Helper()
				p := model.PodsAt(netip.MustParseAddr("10.1.0.5"))[0]
				if (model.VpcOf(p) == nil) != closed || denies(model, p, policy.Ingress) != closed || denies(model, p, policy.Egress) != closed ||
					asksToRecreate(problems) != (closed && node == "n1") {
					t.Errorf("%s, %+v, %s: got %+v with %v, want closed: %t", node, other.object, step, p, problems, closed)
				}
			}
			m.replace(policy.KindPod, []entry{overlayPod(t, node, "10.1.0.5")}, "1")
			m.replace(policy.KindSubnet, []entry{other}, "2")
			expect("first list", true)
			m.change(subnet("red", "10.1.0.0/24"), "", "3")
			expect("restored", false)
			m.change(&record{ref: other.ref}, "", "4")
			m.change(other, "", "5")
			expect("recreated", true)
			before := updates
			if m.change(overlayPod(t, node, "10.1.0.5"), "", "6"); updates != before {
				t.Errorf("%s, %+v: an unchanged Pod was sent again", node, other.object)
			}
		}
	}
}
