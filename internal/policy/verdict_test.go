package policy

import "testing"

func TestVerdictNamesTheDenialAndWhyItIsNotEnforced(t *testing.T) {
	web := rules(Rule{Ports: tcp(80, 80)})
	auditedACL, auditedGroup := acl(empty, omitted), group("trial", web, omitted)
	auditedACL.Audit, auditedGroup.Audit = true, true
	for name, tc := range map[string]struct {
		objects   []Object
		groups    []string
		outcome   Outcome
		by, audit string
	}{
		"an audited layer only reports":          {[]Object{subnet("acl"), auditedACL}, []string{"open"}, Audited, "NetworkACL acl", "NetworkACL acl has the audit label"},
		"a drop prevails over an earlier audit":  {[]Object{subnet("acl"), auditedACL}, []string{"shut"}, Dropped, "SecurityGroup shut", ""},
		"an audited allow opens nothing":         {[]Object{auditedGroup}, []string{"shut", "trial"}, Dropped, "SecurityGroup shut", ""},
		"a node in audit mode drops nothing":     {[]Object{&Node{Name: "n", Audit: true}}, []string{"shut"}, Audited, "SecurityGroup shut", "node n is in audit mode"},
		"what every layer allows is not flagged": {[]Object{&Node{Name: "n", Audit: true}}, []string{"open"}, Passed, "", ""},
	} {
		self := pod("self", "10.0.0.2", tc.groups...)
		self.Node = "n"
		m := NewModel(append(tc.objects, group("open", web, omitted), group("shut", empty, omitted))...)
		v := m.Evaluate(self, Ingress, flow("10.0.0.3", TCP, 80))
		var by, audit string
		if d := v.Denial(); d != nil {
			by, audit = Describe(d.By...), d.Audit.String()
		}
		if v.Outcome != tc.outcome || by != tc.by || audit != tc.audit {
			t.Errorf("%s: got outcome %d by %q, audit %q", name, v.Outcome, by, audit)
		}
	}
}
