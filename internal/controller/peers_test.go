package controller

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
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
		{localPod(addr), "Pod/ns/p"},
		{localPod("10.7.0.6"), ""},
		{localPod(addr, overlay), ""},
		{localPod("10.1.0.2", overlay, lease), "Pod/ns/p"},
		{nodeRecord(&corev1.Node{ObjectMeta: named("n"), Spec: corev1.NodeSpec{PodCIDR: "10.7.0.0/24"}}), "Node/n"},
		{serviceRecord(&corev1.Service{ObjectMeta: in("s"), Spec: corev1.ServiceSpec{ClusterIP: addr}}), "Service/ns/s"},
		{machine("other"), "ExternalWorkload/ns/other"},
		{remotePod("west.ns.0", "west"), "RemotePod/west/ns/far"},
	} {
		for _, peer := range []*record{machine("vm"), remotePod("east.ns.0", "east")} {
			w := emptyWatcher(nil)
			w.note(peer, true)
			for _, exists := range []bool{true, false} {
				w.note(c.rival, exists)
				changes, overlaps := w.view().judgePeers(w.allPods)
				got := overlaps["east"]
				for _, change := range changes {
					if change.record == peer && change.reason == v1alpha1.ReasonAddressInUse {
						got = change.message
					}
				}
				if clash := exists && c.want != ""; clash != (got != "") || clash && !strings.HasSuffix(got, "since "+c.want+" claims it too") {
					t.Errorf("%s, while %s exists is %t: got %q", peer.ref(), c.rival.ref(), exists, got)
				}
			}
		}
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
