package controller

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
)

const fleetNamespaces = 1000

func fleetMeta(i int) metav1.ObjectMeta {
	app := fmt.Sprint("app-", i%17_000)
	return metav1.ObjectMeta{
		Namespace: fmt.Sprint("team-", i%fleetNamespaces), Name: fmt.Sprintf("%s-5d8f7c9b64-%05x", app, i),
		UID: types.UID(fmt.Sprintf("%036d", i)), ResourceVersion: "1",
		Labels: map[string]string{"app": app, "pod-template-hash": "5d8f7c9b64", "tier": "backend", "version": "v1"},
	}
}

func fleetAddr(first, i int) string { return fmt.Sprintf("10.%d.%d.%d", first+i>>16, i>>8&255, i&255) }

func fleetPod(i int) runtime.Object {
	return &corev1.Pod{
		ObjectMeta: fleetMeta(i),
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}}}},
		Status:     corev1.PodStatus{PodIP: fleetAddr(1, i)},
	}
}

// fleetMachine has its status already.
func fleetMachine(i int) runtime.Object {
	return &v1alpha1.ExternalWorkload{
		ObjectMeta: fleetMeta(i),
		Spec:       v1alpha1.ExternalWorkloadSpec{Addresses: []string{fleetAddr(64, i)}},
		Status:     v1alpha1.Status{Conditions: []metav1.Condition{change{record: &record{}, verdict: valid()}.condition()}},
	}
}

// BenchmarkTargetControllerMemory runs the controller against two stand-in API servers, which this process is.
func BenchmarkTargetControllerMemory(b *testing.B) {
	binary := bench.Binary(b, "juneau-node")
	east := newStandIn(b, map[kube.Resource]generated{
		kube.Pods:       {170_000, fleetPod},
		kube.Namespaces: {fleetNamespaces, func(i int) runtime.Object { return &corev1.Namespace{ObjectMeta: named(fleetMeta(i).Namespace)} }},
	})
	kubeconfig, err := os.ReadFile(bench.Kubeconfig(b, east.URL))
	if err != nil {
		b.Fatal(err)
	}
	home := newStandIn(b, map[kube.Resource]generated{
		kube.ExternalWorkloads: {40_000, fleetMachine},
		kube.Secrets: {0, func(int) runtime.Object {
			return &corev1.Secret{Data: map[string][]byte{"kubeconfig": kubeconfig}}
		}},
		kube.RemoteClusters: {1, func(int) runtime.Object {
			return &v1alpha1.RemoteCluster{ObjectMeta: named("east"), Spec: v1alpha1.RemoteClusterSpec{KubeconfigSecret: "east"}}
		}},
	})
	cmd := exec.CommandContext(b.Context(), binary, "controller", "--kubeconfig", bench.Kubeconfig(b, home.URL))
	cmd.Env = []string{}
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = cmd.Wait() }) // The end of the context has killed it.
	// A namespace's 170 Pods take two slices.
	await(b, 5*time.Minute, func() bool { return home.asked(http.MethodPost, kube.RemotePodSlices) >= 2*fleetNamespaces })
	// Long enough for further rounds, and for a search for conflicts among all the addresses.
	time.Sleep(time.Minute)
	m := bench.MemoryOf(b, cmd.Process.Pid)
	b.ReportMetric(0, "ns/op")
	bench.Figure(fmt.Sprintf("Controller with 170,000 remote Pods and 40,000 machines, a minute after it has mirrored them in %d writes: RSS %.0f MiB, at the peak %.0f MiB",
		home.asked(http.MethodPost, kube.RemotePodSlices), m.Resident, m.Peak))
}
