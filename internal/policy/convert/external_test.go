package convert

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

func TestOverlapIsNoFaultOfTheMirror(t *testing.T) {
	for reason, want := range map[v1alpha1.Reason]string{v1alpha1.ReasonUnreachable: "why", v1alpha1.ReasonOverlap: ""} {
		var in v1alpha1.RemoteCluster
		in.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: string(reason), Message: "why"}}
		if out, _ := RemoteCluster(&in); out.Fault != want {
			t.Errorf("%s: the fault is %q, want %q", reason, out.Fault, want)
		}
	}
}
