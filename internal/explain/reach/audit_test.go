package reach_test

import (
	"fmt"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// trial has a policy, with the given labels, that admits only a to db.
func trial(t *testing.T, labels string) *policy.Model {
	t.Helper()
	var yaml strings.Builder
	for i, name := range []string{"a", "b", "db"} {
		fmt.Fprintf(&yaml, "{apiVersion: v1, kind: Pod, spec: {nodeName: n1}, metadata: {namespace: x, name: %s, labels: {app: %[1]s},"+
			" annotations: {juneau.loutres.me/address: 10.244.1.1%d}}}\n---\n", name, i)
	}
	fmt.Fprintf(&yaml, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: x, name: p, labels: {%s}},"+
		" spec: {podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {app: a}}}]}]}}", labels)
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader("---\n"+yaml.String()))
	if err != nil {
		t.Fatal(err)
	}
	return bundle.Model()
}

const auditLabel = `juneau.loutres.me/audit: "true"`

func TestAuditDeliversAndMarksWhatEnforcingWouldDrop(t *testing.T) {
	statuses := []*nodev1.StatusResponse{{Node: "n1", Mode: nodev1.Mode_MODE_AUDIT}}
	for cause, m := range map[string]*policy.Model{
		"NetworkPolicy x/p has the audit label":   trial(t, auditLabel),
		"node n1 is in audit mode":                why.WithStatus(trial(t, ""), statuses),
		"node n1 only observes and drops nothing": why.WithStatus(trial(t, ""), []*nodev1.StatusResponse{{Node: "n1", Mode: nodev1.Mode_MODE_AUDIT, Observing: true}}),
		"the CNI delivers past the hooks of Pod x/db": why.WithStatus(trial(t, ""), []*nodev1.StatusResponse{
			{Node: "n1", Mode: nodev1.Mode_MODE_ENFORCE, Endpoints: []*nodev1.Endpoint{{Pod: "x/db", Bypassed: true}}},
		}),
	} {
		e := explain(t, m, "x/b", "x/db", 80)
		want(t, e.Audits(), func(s reach.Step) string { return fmt.Sprint(s.Audit, " ", s.Closest != nil) }, cause+" true")
		if !e.Tolerated() || explain(t, m, "x/a", "x/db", 80).Tolerated() {
			t.Errorf("%s: explain should tolerate b, and not a", cause)
		}
		if x := reach.NewMatrix(m, tcp(80)); !x.Allowed(1, 2) || !x.Tolerated(1, 2) || x.Tolerated(0, 2) {
			t.Errorf("%s: the matrix should tolerate b, and not a", cause)
		}
	}
}

func TestRemovingTheAuditLabelCutsWhatWasTolerated(t *testing.T) {
	audited, enforced := trial(t, auditLabel), trial(t, "")
	entries := []reach.Connection{connection(audited, "x/a", "x/db", 4000, 80), connection(audited, "x/b", "x/db", 4000, 80)}
	want(t, reach.Cuts(audited, enforced, reach.Live(audited, entries)), func(c reach.Cut) string { return c.From.String() }, "x/b")

	source := func(p reach.Path) string { return p.From }
	want(t, reach.Compare(audited, enforced).Closed, source, reach.Outside, "x/b")
	added := reach.Compare(reach.Without(audited, policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: "x", Name: "p"}), audited)
	want(t, added.Closed, source)
	want(t, added.Tolerated, source, reach.Outside, "x/b")
}

func TestObserverCutsOffNoPodForAMissingSubnet(t *testing.T) {
	for _, observing := range []bool{false, true} {
		m := trial(t, "")
		lost := *m.Pods["x/b"]
		lost.Subnet = "gone"
		m.Put(&lost)
		m = why.WithStatus(m, []*nodev1.StatusResponse{{Node: "n1", Mode: nodev1.Mode_MODE_AUDIT, Observing: observing}})
		e := explain(t, m, "x/b", "x/a", 80)
		if x := reach.NewMatrix(m, tcp(80)); e.Tolerated() != observing || x.Tolerated(1, 0) != observing {
			t.Errorf("observing %t: explain tolerates the flow: %t, and the matrix: %t", observing, e.Tolerated(), x.Tolerated(1, 0))
		}
		if observing {
			const cause = " node n1 only observes and drops nothing"
			want(t, e.Audits(), func(s reach.Step) string { return fmt.Sprint(s.Kind, " ", s.Audit) }, "NetworkACL"+cause, "Vpc"+cause)
		}
	}
}
