package install

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// render returns what kubectl makes of a folder of deploy/.
func render(t *testing.T, folder string) string {
	t.Helper()
	return kustomize(t, filepath.Join("../../deploy", folder))
}

func kustomize(t *testing.T, folder string) string {
	t.Helper()
	cache, _ := os.UserCacheDir() // Without one, kubectl is not found.
	kubectl, err := exec.LookPath(filepath.Join(cmp.Or(os.Getenv("KUBE_BIN"), filepath.Join(cache, "juneau-top/kube/bin")), "kubectl"))
	if err != nil {
		t.Skip("run make kube, or name kubectl's folder in KUBE_BIN:", err)
	}
	out, err := exec.CommandContext(t.Context(), kubectl, "kustomize", folder).CombinedOutput()
	if err != nil {
		t.Fatalf("render %s: %v: %s", folder, err, out)
	}
	return string(out)
}

func TestOverlaysChangeOnlyTheNodesCNIFolders(t *testing.T) {
	for overlay, folders := range map[string]*strings.Replacer{
		"gke": strings.NewReplacer(" path: /opt/cni/bin", " path: /home/kubernetes/bin"),
		"k3s": strings.NewReplacer(" path: /opt/cni/bin", " path: /var/lib/rancher/k3s/data/cni",
			" path: /etc/cni/net.d", " path: /var/lib/rancher/k3s/agent/etc/cni/net.d"),
	} {
		for _, step := range []string{"", "uninstall"} {
			base, got := render(t, step), render(t, filepath.Join(overlay, step))
			if want := folders.Replace(base); want == base || got != want {
				t.Errorf("deploy/%s/%s is\n%s\nwant\n%s", overlay, step, got, want)
			}
		}
	}
}

func TestQuotaCoversThePriorityClassesInUse(t *testing.T) {
	var quota string
	for object := range strings.SplitSeq(render(t, "gke"), "\n---\n") {
		if strings.Contains(object, "\nkind: ResourceQuota\n") && strings.Contains(object, "namespace: "+Namespace) {
			quota = object
		}
	}
	for _, file := range []string{"enforce/agent.yaml", "enforce/controller.yaml", "uninstall/cleaner.yaml"} {
		if class := podSpec(t, file).PriorityClassName; !strings.Contains(quota, "- "+class) {
			t.Errorf("no quota admits the %s Pods of %s", class, file)
		}
	}
}

func TestExampleComponentsGiveEitherAgentTheirSecrets(t *testing.T) {
	for _, base := range []string{"enforce", "observe"} {
		dir := t.TempDir()
		deploy, err := filepath.Abs("../../deploy")
		if err == nil {
			deploy, err = filepath.Rel(dir, deploy)
		}
		if err == nil {
			kustomization := fmt.Appendf(nil, "resources: [%s/%s]\ncomponents: [%[1]s/monitoring, %[1]s/clickhouse, %[1]s/otlp]", deploy, base)
			err = os.WriteFile(filepath.Join(dir, "kustomization.yaml"), kustomization, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		got := kustomize(t, dir)
		for _, want := range []string{
			"--history-secret=/etc/juneau-clickhouse\n", "mountPath: /etc/juneau-clickhouse\n", "secretName: juneau-clickhouse\n",
			"--otlp-headers-file=/etc/juneau-otlp/headers\n", "mountPath: /etc/juneau-otlp\n", "secretName: juneau-otlp\n",
		} {
			if !strings.Contains(got, want) {
				t.Errorf("deploy/%s with the examples lacks %s", base, want)
			}
		}
	}
}
