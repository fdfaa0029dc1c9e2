package install

import (
	"os"
	"path"
	"reflect"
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
	tolerations := podSpec(t, "enforce/controller.yaml").Tolerations
	for _, taint := range []string{corev1.TaintNodeNotReady, "node.cloudprovider.kubernetes.io/uninitialized"} {
		if !slices.Contains(tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}) {
			t.Errorf("the controller does not tolerate %s", taint)
		}
	}
}

func TestObserverMountsNothingOfTheNodeButItsBPFFileSystemAndHistory(t *testing.T) {
	spec := podSpec(t, "observe/agent.yaml")
	for _, v := range spec.Volumes {
		if v.HostPath != nil && v.HostPath.Path != path.Dir(HistoryDir) && (v.HostPath.Path != "/sys/fs/bpf" || *v.HostPath.Type != corev1.HostPathDirectory) {
			t.Errorf("volume %s is %v", v.Name, v.HostPath)
		}
	}
	if len(spec.Containers) != 1 || !slices.Contains(spec.Containers[0].Args, "--observe") {
		t.Fatalf("want only an agent with --observe, got %v", spec.Containers)
	}
	// What an observer leaves out, it leaves out on purpose.
	observer, enforcer := spec.Containers[0], podSpec(t, "enforce/agent.yaml").Containers[0]
	observer.Args = slices.DeleteFunc(observer.Args, func(arg string) bool { return arg == "--observe" || arg == "--daemonset=juneau-node" })
	if observer.VolumeMounts = enforcer.VolumeMounts; !reflect.DeepEqual(observer, enforcer) {
		t.Errorf("the agents differ:\n%v\n%v", observer, enforcer)
	}
}

func TestAgentAndInstallerShareTheSocket(t *testing.T) {
	var sharing []string
	for _, c := range podSpec(t, "enforce/agent.yaml").Containers {
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == "socket" && m.MountPath == path.Dir(Socket) }) {
			sharing = append(sharing, c.Name)
		}
	}
	if want := []string{"agent", "install-cni"}; !slices.Equal(sharing, want) {
		t.Errorf("%v mount the socket's folder, want %v", sharing, want)
	}
}

func TestAgentsAndTheCleanerMountTheNodesHistory(t *testing.T) {
	cleaner := podSpec(t, "uninstall/cleaner.yaml")
	cleaner.Containers = cleaner.InitContainers[1:]
	if command := cleaner.Containers[0].Command; !slices.Contains(command, "--history-dir="+HistoryDir) {
		t.Errorf("%v leaves the history", command)
	}
	// The folder above, since a mount point cannot be removed.
	dir := path.Dir(HistoryDir)
	for _, spec := range []corev1.PodSpec{podSpec(t, "enforce/agent.yaml"), podSpec(t, "observe/agent.yaml"), cleaner} {
		c := spec.Containers[0]
		if !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == "history" && v.HostPath != nil && v.HostPath.Path == dir }) ||
			!slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == "history" && m.MountPath == dir && !m.ReadOnly }) {
			t.Errorf("%v %v does not mount the node's %s", c.Command, c.Args, dir)
		}
	}
}
