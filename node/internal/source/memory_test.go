package source

import (
	"fmt"
	"net/netip"
	goruntime "runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// BenchmarkLargeCluster lists a large cluster into a model. It reports the live
// heap afterwards, and the most that the process held of the system's memory.
func BenchmarkLargeCluster(b *testing.B) {
	const pods, policies = 170_000, 4_000
	for _, mode := range []string{"stream", "pages"} {
		b.Run(mode, func(b *testing.B) {
			s := newAPIServer(b, mode == "stream")
			p, n := s.collections[kube.Pods.Name], s.collections[kube.NetworkPolicies.Name]
			p.generated, p.generate, n.generated, n.generate = pods, replica, policies, appPolicy
			for b.Loop() {
				debug.FreeOSMemory()
				peak := watchPeak()
				f := follow(b, s.URL)
				update := f.next()
				for !update.Complete {
					update = f.next()
				}
				model := policy.NewModel(update.Put...)
				goruntime.GC()
				b.ReportMetric(peak(), "peak-MiB")
				b.ReportMetric(mebibytes("/gc/heap/live:bytes"), "live-MiB")
				if len(model.Pods) != pods {
					b.Fatalf("the model has %d Pods", len(model.Pods))
				}
				goruntime.KeepAlive(model)
				f.stop()
			}
		})
	}
}

func mebibytes(metric string) float64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / (1 << 20)
}

func watchPeak() (stop func() float64) {
	result := make(chan float64)
	go func() {
		for peak := 0.0; ; {
			peak = max(peak, mebibytes("/memory/classes/total:bytes")-mebibytes("/memory/classes/heap/released:bytes"))
			select {
			case result <- peak:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return func() float64 { return <-result }
}

// replica is one of ten Pods of a Deployment, about 4 KiB on the wire.
func replica(i int) runtime.Object {
	app := i / 10
	p := pod(fmt.Sprintf("app-%d-5d8f7c9b64-%05x", app, i), fmt.Sprint("node-", i%5000), netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}).String())
	p.Namespace, p.UID = fmt.Sprint("team-", app%500), types.UID(fmt.Sprintf("%036d", i))
	p.Labels = map[string]string{"app": fmt.Sprint("app-", app), "pod-template-hash": fmt.Sprintf("%010x", app), "tier": "backend", "version": "v1"}
	p.Spec.Containers = []corev1.Container{{
		Name: "app", Args: []string{strings.Repeat("x", 4000)},
		Ports:          []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}},
		ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(8080)}}},
	}}
	return p
}

func appPolicy(i int) runtime.Object {
	app := func(i int) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: map[string]string{"app": fmt.Sprint("app-", i)}}
	}
	return &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("team-", i%500), Name: fmt.Sprint("app-", i)},
		Spec: networkingv1.NetworkPolicySpec{PodSelector: *app(i), Ingress: []networkingv1.NetworkPolicyIngressRule{{
			From:  []networkingv1.NetworkPolicyPeer{{PodSelector: app(i + 500)}, {PodSelector: app(i + 1000)}},
			Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromString("http"))}},
		}}},
	}
}
