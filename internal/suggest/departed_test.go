package suggest

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

func TestFinishedJobIsAdmittedByItsLabels(t *testing.T) {
	for want, c := range map[string]struct {
		workload policy.Workload
		labels   map[string]string
	}{
		"{app: backup}":                          {"CronJob/shop/backup", map[string]string{"app": "backup", "job-name": "backup-29539440"}},
		"{batch.kubernetes.io/job-name: backup}": {"Job/shop/backup", map[string]string{"batch.kubernetes.io/job-name": "backup", "controller-uid": "u"}},
		"peers without a stable label":           {"CronJob/shop/backup", map[string]string{"job-name": "backup-29539440"}},
	} {
		// The agent remembers a later run than the one in the log, and its address is db-0's by now.
		m := model(t)
		m.Put(wire.Decode(wire.Encode(policy.DepartedPod{Pod: &policy.Pod{
			Name: "shop/backup-z9z9z", Workload: c.workload, Labels: c.labels, Addresses: []netip.Addr{m.Pods["shop/db-0"].IPv4()},
		}})))
		var traffic Traffic
		if err := traffic.ReadLog("log", strings.NewReader(in("shop/first-run", 5432, `"src_workload":"`+string(c.workload)+`"`)+in("shop/db-0", 80))); err != nil {
			t.Fatal(err)
		}
		s, err := Policy(m, &traffic, Request{Pods: []policy.PodName{api}, Kind: policy.KindNetworkPolicy})
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(s.YAML, want) || !strings.Contains(s.YAML, "{app: db}") || strings.Contains(s.YAML, "/32") {
			t.Errorf("want %s and no address in:\n%s", want, s.YAML)
		}
	}
}
