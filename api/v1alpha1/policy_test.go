package v1alpha1_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

func TestOmittedAndEmptyDirectionsStayApart(t *testing.T) {
	t.Run("NetworkACL", roundTrip[v1alpha1.NetworkACLSpec])
	t.Run("SecurityGroup", roundTrip[v1alpha1.SecurityGroupSpec])
}

func roundTrip[Spec any](t *testing.T) {
	for _, text := range []string{`{"vpc":"a"}`, `{"vpc":"a","ingress":[]}`, `{"vpc":"a","egress":[]}`} {
		var spec, back Spec
		if err := json.Unmarshal([]byte(text), &spec); err != nil {
			t.Fatal(err)
		}
		if got, err := json.Marshal(spec); err != nil || string(got) != text {
			t.Errorf("%s came back from JSON as %s (%v)", text, got, err)
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
		if err != nil {
			t.Fatal(err)
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &back); err != nil || !reflect.DeepEqual(spec, back) {
			t.Errorf("%s came back from an unstructured object as %#v (%v)", text, back, err)
		}
	}
}
