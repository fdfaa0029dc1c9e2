package source

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestHostNetworkPodIsKeptWithoutAnAddress(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		exporter := pod("exporter", "n2", "192.0.2.2")
		exporter.Spec.HostNetwork = true
		s.put(kube.Pods, exporter)
		f := follow(t, s.URL)
		m := policy.NewModel(f.expect("put Pod/shop/exporter").Put...)
		if got := m.HostPods["shop/exporter"]; got == nil || got.Node != "n2" || got.Labels["app"] != "web" || len(m.Pods) > 0 {
			t.Errorf("got %+v, and the Pods %v", got, m.Pods)
		}
		exporter.Status.Phase = corev1.PodFailed
		s.put(kube.Pods, exporter)
		f.expect("delete Pod/shop/exporter")
	})
}

func TestNewPodsComeWithTheirLivesEvenIfTheyHaveFinished(t *testing.T) {
	eachServer(t, func(t *testing.T, s *apiServer) {
		s.put(kube.Pods, pod("old", "n2", "10.0.0.2"))
		f := follow(t, s.URL)
		f.next()

		now := metav1.NewTime(time.Now().Truncate(time.Second))
		running, job := pod("running", "n2", "10.0.0.3"), pod("job", "n2", "10.0.0.4")
		running.CreationTimestamp, job.CreationTimestamp, job.Status.Phase = now, now, corev1.PodSucceeded
		job.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: now}}}}
		s.put(kube.Pods, running)
		if lives := f.expect("put Pod/shop/running").Lives; len(lives) != 1 || !lives[0].Created.Equal(now.Time) || !lives[0].Finished.IsZero() {
			t.Errorf("the running Pod has the lives %+v", lives)
		}
		s.put(kube.Pods, job)
		if u := f.next(); len(u.Put) > 0 || len(u.Lives) != 1 || u.Lives[0].Pod.IPv4().String() != "10.0.0.4" || !u.Lives[0].Finished.Equal(now.Time) {
			t.Errorf("the finished Pod came as %+v", u)
		}
	})
}
