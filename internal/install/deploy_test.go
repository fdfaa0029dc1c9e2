package install

import (
	"os"
	"path"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func podSpec(t *testing.T, file string) corev1.PodSpec {
	t.Helper()
	data, err := os.ReadFile("../../deploy/" + file)
	if err != nil {
		t.Fatal(err)
	}
	var workload struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	if err := yaml.Unmarshal(data, &workload); err != nil {
		t.Fatal(err)
	}
	return workload.Spec.Template.Spec
}

func TestControllerRunsOnANewClustersNodes(t *testing.T) {
	tolerations := podSpec(t, "controller.yaml").Tolerations
	for _, taint := range []string{corev1.TaintNodeNotReady, "node.cloudprovider.kubernetes.io/uninitialized"} {
		if !slices.Contains(tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}) {
			t.Errorf("the controller does not tolerate %s", taint)
		}
	}
}

func TestAgentAndInstallerShareTheSocket(t *testing.T) {
	var sharing []string
	for _, c := range podSpec(t, "agent.yaml").Containers {
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == "socket" && m.MountPath == path.Dir(Socket) }) {
			sharing = append(sharing, c.Name)
		}
	}
	if want := []string{"agent", "install-cni"}; !slices.Equal(sharing, want) {
		t.Errorf("%v mount the socket's folder, want %v", sharing, want)
	}
}
