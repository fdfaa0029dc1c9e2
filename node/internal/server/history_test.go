//go:build linux

package server

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

func TestLongHistoryComesInBoundedMessagesThatAddUp(t *testing.T) {
	long := strings.Repeat("x", 4096)
	whole := &nodev1.History{Cluster: "east", Coverage: &nodev1.Coverage{Since: 1, Until: 2}, Samples: []*nodev1.Sample{{Time: 1}}}
	for range 200 {
		whole.Coverage.Gaps = append(whole.Coverage.Gaps, &nodev1.Gap{Owner: long})
		whole.Events, whole.Flows = append(whole.Events, &nodev1.Event{Note: long}), append(whole.Flows, &nodev1.Flow{Service: long})
		whole.Edits, whole.Objects = append(whole.Edits, &nodev1.Edit{Change: &nodev1.Change{Detail: long}}), append(whole.Objects, &nodev1.Object{Name: long})
	}
	merged := &nodev1.History{}
	err := sendHistory(whole, func(part *nodev1.History) error {
		if size := proto.Size(part); size > messageSize+2*len(long) {
			t.Errorf("a message has %d bytes", size)
		}
		proto.Merge(merged, part)
		return nil
	})
	if err != nil || !proto.Equal(merged, whole) {
		t.Errorf("the messages do not add up: %v", err)
	}
}
