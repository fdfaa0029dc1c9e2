package details

import (
	"slices"
	"testing"
)

func TestDiffIsCutBetweenFieldsAndRules(t *testing.T) {
	got := diffParts("audit: true → false; ingress: -{description: a; b -{c}} +{ports: [{port: 1}]} +{}; egress: now []")
	want := []string{"audit: true → false", "ingress: -{description: a; b -{c}}", "ingress: +{ports: [{port: 1}]}", "ingress: +{}", "egress: now []"}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
