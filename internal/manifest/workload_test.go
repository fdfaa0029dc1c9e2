package manifest

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

func TestEveryWorkloadStandsForAPod(t *testing.T) {
	const template = "template: {spec: {containers: [{name: c}]}}"
	object := func(apiVersion, kind, metadata, spec string) string {
		return "---\n{apiVersion: " + apiVersion + ", kind: " + kind + ", metadata: {" + metadata + "}, spec: {" + spec + "}}\n"
	}
	ownedBy := func(kind string) string {
		return ", ownerReferences: [{controller: true, name: w, kind: " + kind + "}]"
	}
	deployment := object("apps/v1", "Deployment", "name: w", template)
	for _, tc := range [][2]string{
		{"Deployment", object("apps/v1", "Deployment", "name: w", "replicas: 0, "+template)},
		{"Deployment", object("apps/v1", "Deployment", "name: "+strings.Repeat("w", 253), template)},
		{"Deployment", object("apps/v1", "Deployment", "name: w, chart: x, labels: {a: b, a: c}", template)},
		{"Deployment", deployment + deployment},
		{"Deployment", deployment + object("apps/v1", "ReplicaSet", "name: w-1"+ownedBy("Deployment"), template)},
		{"StatefulSet", object("apps/v1", "StatefulSet", "name: "+strings.Repeat("w", 63), template)},
		{"ReplicaSet", object("apps/v1", "ReplicaSet", "name: w", template)},
		{"ReplicationController", object("v1", "ReplicationController", "name: w", template)},
		{"Job", object("batch/v1", "Job", "generateName: w-", template)},
		{"Job", object("batch/v1", "Job", "name: w", template) + core("Pod", "name: p"+ownedBy("Job"), "status: {phase: Succeeded}")},
		{"Rollout", object("argoproj.io/v1alpha1", "Rollout", "name: w", "strategy: {canary: {}}, "+template)},
		{"Service.serving.knative.dev", object("serving.knative.dev/v1", "Service", "name: w", template)},
	} {
		pods := mustLoad(t, tc[1]).Pods()
		if got := text.Names(pods, func(p *policy.Pod) string { return string(p.Workload.Ref().Kind) }); !slices.Equal(got, tc[:1]) {
			t.Errorf("got Pods of %q from:\n%s", got, tc[1])
		}
	}
}

func TestALabRunsNoPodOfAWorkloadScaledToZero(t *testing.T) {
	if pods := mustPlace(t, core("Deployment", "name: w", "spec: {replicas: 0, template: {}}"), nil, 1).Pods(); len(pods) > 0 {
		t.Errorf("got %v", pods)
	}
}

func TestTheLastOfARepeatedKeyIsTakenWhole(t *testing.T) {
	bundle := mustLoad(t, netpol("{podSelector: {matchLabels: {a: b}}, podSelector: {}}"))
	if selector := bundle.Model().Policies["default"]["p"].Selector; selector.String() != "" || len(bundle.Warnings) != 1 || bundle.Warnings[0].Code != CodeRepeated {
		t.Errorf("the selector is %q, with warnings %v", selector, bundle.Warnings)
	}
}

func TestRecursiveWatchFollowsNewFoldersAndSurvivesALoop(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink(dir, filepath.Join(dir, "loop")); err != nil {
		t.Fatal(err)
	}
	// Only events, and not the periodic reading, can meet this deadline.
	ctx, cancel := context.WithTimeout(t.Context(), recheck-time.Second)
	defer cancel()
	pods := 0
	err := Watch(ctx, dir, true, func(b *Bundle, err error) {
		if err != nil {
			t.Fatal(err)
		}
		if pods = len(b.Pods()); pods == 2 {
			cancel()
			return
		}
		name := string(rune('p' + pods))
		write(t, filepath.Join(dir, "a", "b", name+".yaml"), core("Pod", "name: "+name, ""))
	})
	if err != nil || pods != 2 {
		t.Errorf("saw %d Pods (%v)", pods, err)
	}
}
