package install

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// render returns what kubectl makes of a folder of deploy/.
func render(t *testing.T, folder string) string {
	t.Helper()
	cache, _ := os.UserCacheDir() // Without one, kubectl is not found.
	kubectl, err := exec.LookPath(filepath.Join(cmp.Or(os.Getenv("KUBE_BIN"), filepath.Join(cache, "juneau-top/kube/bin")), "kubectl"))
	if err != nil {
		t.Skip("run make kube, or name kubectl's folder in KUBE_BIN:", err)
	}
	out, err := exec.CommandContext(t.Context(), kubectl, "kustomize", filepath.Join("../../deploy", folder)).CombinedOutput()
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
