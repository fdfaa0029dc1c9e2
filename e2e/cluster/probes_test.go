//go:build linux

package cluster

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
)

func TestProbesNeverReachAnotherVpcsPod(t *testing.T) {
	onEachPlugin(t, func(t *testing.T, here, _ string) {
		red, blue := newNamespace(t, "red"), newNamespace(t, "blue")
		// No other test's Pod is probed in this range.
		vpc := strings.ReplaceAll(openVpc, "10.80.", "10.83.")
		applyAs(t, red, vpc+"---"+denyAll)
		// Without Services the second Pod would start, and the probes of both would fail.
		applyAs(t, blue, strings.Replace(vpc, "kind: Vpc,", "kind: Vpc, spec: {service: {consume: true}},", 1))
		first := &pod{name: "first", node: here, subnet: red, address: "10.83.0.10", probed: true}
		second := &pod{name: "second", node: here, subnet: blue, address: "10.83.0.10", probed: true}
		start(t, red, first)
		awaitCondition(t, red, "pod/first", v1alpha1.ConditionProbes, "True")
		node := hostAsPod(t, here)
		mustNotReach(t, node, first.leasedWeb(t))

		create(t, blue, second)
		defer kubectl(t, "-n", blue, "delete", "pod", second.name, "--wait=false") // The kubelet would go on trying to start it.
		awaitCondition(t, blue, "pod/second", v1alpha1.ConditionProbes, "False AddressClash 10.83.0.10 is also the address of another Pod")
		if err := node.reaches(first, first.web()); err != nil {
			t.Error(err)
		}
	})
}

func TestAgentWritesOnlyItsConditionsOnItsOwnNode(t *testing.T) {
	share(t)
	ns := newNamespace(t, "status")
	// The Subnet does not exist, so the Pods never run.
	create(t, ns, &pod{name: "near", node: n1, subnet: ns}, &pod{name: "far", node: n2, subnet: ns})
	defer kubectl(t, "-n", ns, "delete", "pods", "--all", "--wait=false")
	agent := kubectl(t, "-n", install.Namespace, "get", "pods", "-l", install.AgentSelector, "--field-selector=spec.nodeName="+n1, "-o", "jsonpath={.items[0].metadata.name}")
	token := kubectl(t, "-n", install.Namespace, "create", "token", "juneau-node", "--bound-object-kind=Pod", "--bound-object-name="+agent)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := cluster.WriteKubeconfig(kubeconfig, strings.TrimSpace(token)); err != nil {
		t.Fatal(err)
	}
	// kubectl would get the Pod before it patches it, which the agent may not.
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	client, err := kube.NewClient(config)
	if err != nil {
		t.Fatal(err)
	}

	condition := func(kind string) string {
		return fmt.Sprintf(`{"status": {"conditions": [{"type": %q, "status": "True"}]}}`, kind)
	}
	for _, c := range []struct{ pod, patch, refusal string }{
		{"near", condition(v1alpha1.ConditionLeased), ""},
		{"far", condition(v1alpha1.ConditionLeased), "Pods of its own node"},
		{"near", condition(v1alpha1.ConditionAddress), "only its own conditions"},
		{"near", `{"status": {"message": "hello"}}`, "only its own conditions"},
		{"near", `{"metadata": {"labels": {"app": "other"}}}`, "a Pod's metadata"},
	} {
		eventually(t, func() error { // The API server takes a moment to heed a new admission policy.
			err := client.For(kube.Pods).Patch(types.StrategicMergePatchType).Namespace(ns).Resource(kube.Pods.Name).Name(c.pod).
				SubResource("status").Param("dryRun", "All").Body([]byte(c.patch)).Do(t.Context()).Error()
			if c.refusal == "" {
				return err
			}
			if err == nil || !strings.Contains(err.Error(), c.refusal) {
				return fmt.Errorf("patch %s with %s: %v, want %q", c.pod, c.patch, err, c.refusal) //nolint:errorlint // It may be nil.
			}
			return nil
		})
	}
}
