//go:build linux

package metrics

import (
	"context"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

func TestRemoteClusterThatWasNeverMirroredIsInfinitelyOld(t *testing.T) {
	status := &nodev1.StatusResponse{Time: int64(time.Hour), RemoteClusters: []*nodev1.RemoteClusterState{
		{Name: "east", Synced: int64(58 * time.Minute)}, {Name: "ahead", Synced: int64(2 * time.Hour)}, {Name: "new"},
	}}
	from := Sources{
		Status: func(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) { return status, nil },
		Ready:  func() bool { return true },
	}
	expectSeries(t, newStatus(from),
		`juneau_remote_cluster_age_seconds{remote="east"} 120`,
		`juneau_remote_cluster_age_seconds{remote="ahead"} 0`,
		`juneau_remote_cluster_age_seconds{remote="new"} +Inf`,
	)
}
