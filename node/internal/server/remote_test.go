//go:build linux

package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

func TestStatusCountsRemotePodsAndWarnsOfEachClusterThatIsNotCurrent(t *testing.T) {
	now := time.Now()
	m := policy.NewModel(
		&policy.RemoteCluster{Name: "east", Synced: now.Add(-time.Minute)},
		&policy.RemoteCluster{Name: "east-2", Synced: now.Add(-time.Second), Fault: "connection refused"},
		&policy.RemoteCluster{Name: "new", Fault: "no Secret"},
		&policy.RemoteCluster{Name: "west", Synced: now.Add(-time.Hour)},
		&policy.External{Namespace: "east", Name: "machine"},
	)
	for i, cluster := range []string{"east", "east", "east-2"} {
		m.Put(&policy.External{Namespace: fmt.Sprint("team-", i), Name: "a", Remote: &policy.Namespace{Labels: map[string]string{v1alpha1.LabelCluster: cluster}}})
	}
	reply := &nodev1.StatusResponse{Time: now.UnixNano()}
	addRemoteClusters(reply, m)

	var got []string
	for _, c := range reply.GetRemoteClusters() {
		got = append(got, fmt.Sprintf("%s: %d Pods, synced %t, stale %t", c.GetName(), c.GetPods(), c.GetSynced() != 0, c.GetStale()))
	}
	for _, p := range reply.GetProblems() {
		got = append(got, p.GetObject()+": "+p.GetMessage())
	}
	if !slices.Equal([]string{
		"east: 2 Pods, synced true, stale false",
		"east-2: 1 Pods, synced true, stale false",
		"new: 0 Pods, synced false, stale true",
		"west: 0 Pods, synced true, stale true",
		"RemoteCluster/east-2: connection refused",
		"RemoteCluster/new: has never been mirrored: no Secret",
		"RemoteCluster/west: its Pods count as they were 1h0m0s ago: the controller gives no cause, so check that it runs",
	}, got) {
		t.Errorf("got:\n%s", strings.Join(got, "\n"))
	}
}
