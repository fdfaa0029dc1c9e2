package controller

import (
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestPeersAreToldWhoElseHasTheirAddress(t *testing.T) {
	const addr = "10.7.0.5"
	in := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }
	machine := func(name string) *record {
		return machineRecord(&v1alpha1.ExternalWorkload{ObjectMeta: in(name), Spec: v1alpha1.ExternalWorkloadSpec{Addresses: []string{addr}}})
	}
	remotePod := func(slice, cluster string) *record {
		return sliceRecord(&v1alpha1.RemotePodSlice{ObjectMeta: named(slice), Spec: v1alpha1.RemotePodSliceSpec{
			Cluster: cluster, Namespace: "ns", Pods: []v1alpha1.RemotePod{{Name: "far", Addresses: []string{addr}}},
		}})
	}
	localPod := func(ip string, conditions ...corev1.PodCondition) *record {
		return podRecord(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", Annotations: map[string]string{v1alpha1.AnnotationSubnet: "s"}},
			Status:     corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: ip}}, Conditions: conditions},
		})
	}
	overlay := corev1.PodCondition{Type: v1alpha1.ConditionAddress, Status: corev1.ConditionTrue, Message: "10.1.0.2 in Subnet s of Vpc red"}
	lease := corev1.PodCondition{Type: v1alpha1.ConditionLeased, Status: corev1.ConditionTrue, Message: addr}
	for _, c := range []struct {
		rival *record
		want  string
	}{
		{localPod(addr), "Pod ns/p"},
		{localPod("10.7.0.6"), ""},
		{localPod(addr, overlay), ""},
		{localPod("10.1.0.2", overlay, lease), "Pod ns/p"},
		{nodeRecord(&corev1.Node{ObjectMeta: named("n"), Spec: corev1.NodeSpec{PodCIDR: "10.7.0.0/24"}}), "Node n"},
		{serviceRecord(&corev1.Service{ObjectMeta: in("s"), Spec: corev1.ServiceSpec{ClusterIP: addr}}), "Service ns/s"},
		{machine("other"), "ExternalWorkload ns/other"},
		{remotePod("west.ns.0", "west"), "RemotePod west/ns/far"},
	} {
		for _, peer := range []*record{machine("vm"), remotePod("east.ns.0", "east")} {
			w := emptyWatcher(nil)
			w.note(peer, true)
			for _, exists := range []bool{true, false} {
				w.note(c.rival, exists)
				changes, overlaps := w.view().judgePeers(func() (pods []*record) {
					if exists && c.rival.kind == policy.KindPod {
						pods = append(pods, c.rival)
					}
					return pods
				})
				got := overlaps["east"]
				for _, change := range changes {
					if change.record == peer && change.reason == v1alpha1.ReasonAddressInUse {
						got = change.message
					}
				}
				if clash := exists && c.want != ""; clash != (got != "") || clash && !strings.HasSuffix(got, "claimed by "+c.want) {
					t.Errorf("%s, while %s exists is %t: got %q", peer.ref(), c.rival.ref(), exists, got)
				}
			}
		}
	}
}

func TestRemotePodInTwoSlicesIsNoOverlap(t *testing.T) {
	spec := v1alpha1.RemotePodSliceSpec{Cluster: "east", Namespace: "ns", Pods: []v1alpha1.RemotePod{{Name: "far", Addresses: []string{"10.7.0.5"}}}}
	slice := func(name string) *record {
		return sliceRecord(&v1alpha1.RemotePodSlice{ObjectMeta: named(name), Spec: spec})
	}
	if _, overlaps := newStore(slice("a"), slice("b")).view().judgePeers(func() []*record { return nil }); len(overlaps) > 0 {
		t.Errorf("got %v", overlaps)
	}
}

func TestFaultyStatementIsNamedInTheCondition(t *testing.T) {
	r := accessRecord(&v1alpha1.AccessControlPolicy{ObjectMeta: named("a"), Spec: v1alpha1.AccessControlPolicySpec{Statements: []v1alpha1.Statement{
		{Effect: v1alpha1.EffectAllow, Subjects: []string{"app=a"}, Resources: []string{"app=b"}, Actions: []string{"tcp/0"}},
	}}})
	changes, _ := newStore(r).view().judgePeers(nil)
	if len(changes) != 1 || changes[0].reason != v1alpha1.ReasonInvalid || !strings.HasPrefix(changes[0].message, "spec.statements[0].actions[0]: ") {
		t.Errorf("got %+v", changes)
	}
}

func TestNodesAreWatchedOnlyWhereThereAreExternals(t *testing.T) {
	for machines := range 2 {
		s := newStandIn(t, map[kube.Resource]generated{
			kube.ExternalWorkloads: {machines, fleetMachine},
			kube.AccessControlPolicies: {1, func(int) runtime.Object {
				return &v1alpha1.AccessControlPolicy{ObjectMeta: named("a")}
			}},
		})
		s.lead(t, slog.New(slog.DiscardHandler), func() bool { return s.asked(http.MethodPatch, kube.AccessControlPolicies) > 0 })
		if n := s.asked(http.MethodGet, kube.Nodes) + s.asked(http.MethodGet, kube.Services); (n > 0) != (machines > 0) {
			t.Errorf("%d requests for Nodes and Services, with %d machines", n, machines)
		}
	}
}

func TestForbiddenKindStartsNoInformer(t *testing.T) {
	s := newStandIn(t, map[kube.Resource]generated{kube.ExternalWorkloads: {count: forbidden}})
	var log lockedText
	s.lead(t, slog.New(slog.NewTextHandler(&log, nil)), func() bool { return log.contains("get no status") })
	if n := s.asked(http.MethodGet, kube.AccessControlPolicies); n > 0 {
		t.Errorf("%d requests for AccessControlPolicies, though only their informer asks for them before ExternalWorkloads are readable", n)
	}
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) contains(part string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Contains(l.text.String(), part)
}
