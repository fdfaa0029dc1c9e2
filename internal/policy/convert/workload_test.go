package convert

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestWorkloadIsWhatAnOperatorWouldName(t *testing.T) {
	// The minute 29539440 since 1970.
	scheduled := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		kind, owner, hash string
		want              policy.Workload
	}{
		{"ReplicaSet", "web-front-696b7c8d9f", "696b7c8d9f", "Deployment/shop/web-front"},
		{"ReplicaSet", "web-front", "", "ReplicaSet/shop/web-front"},
		{"Job", "backup-29539440", "", "CronJob/shop/backup"},
		{"Job", "migrate-20260301", "", "Job/shop/migrate-20260301"},
		{"Job", "migrate-2", "", "Job/shop/migrate-2"},
		{"Job", "migrate", "", "Job/shop/migrate"},
		{"StatefulSet", "db-29539440", "", "StatefulSet/shop/db-29539440"},
		{"DaemonSet", "logs-696b7c8d9f", "696b7c8d9f", "DaemonSet/shop/logs-696b7c8d9f"},
		{"Cluster", "postgres", "", "Cluster/shop/postgres"},
		{"Node", "worker-1", "", ""},
	} {
		// A file gives no time of creation.
		for _, created := range []time.Time{scheduled.Add(time.Second), {}} {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
				CreationTimestamp: metav1.NewTime(created), Labels: map[string]string{"pod-template-hash": c.hash},
				OwnerReferences: []metav1.OwnerReference{{Kind: "ConfigMap", Name: "other"}, {Kind: c.kind, Name: c.owner, Controller: new(true)}},
			}}
			if got := Workload("shop", pod); got != c.want {
				t.Errorf("a Pod of %s %s, created %v: got %q, want %q", c.kind, c.owner, created, got, c.want)
			}
		}
	}
	if got := Workload("shop", &corev1.Pod{}); got != "" {
		t.Errorf("a Pod without an owner has the workload %q", got)
	}
}
