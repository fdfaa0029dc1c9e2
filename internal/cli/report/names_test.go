package report

import (
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
)

func TestEventsNameTheServiceInARequestAndItsReply(t *testing.T) {
	pod, service := []byte{10, 0, 0, 1}, []byte{10, 96, 0, 5}
	for want, e := range map[string]*nodev1.Event{
		"shop/web:40000 svc/shop/api:80": {SrcPod: "shop/web", Saddr: pod, Sport: 40000, Daddr: service, Dport: 80, Service: "shop/api"},
		"svc/shop/api:80 shop/web:40000": {
			DstPod: "shop/web", Daddr: pod, Dport: 40000, Saddr: service, Sport: 80, Service: "shop/api", Direction: nodev1.Direction_DIRECTION_REPLY,
		},
		"node/worker-1:40000 shop/api-0:80": {SrcName: "node/worker-1", Saddr: pod, Sport: 40000, Daddr: pod, DstPod: "shop/api-0", Dport: 80, Service: "shop/api"},
	} {
		e.Proto = 6
		if source, destination := ends(e); source+" "+destination != want {
			t.Errorf("got %s %s, want %s", source, destination, want)
		}
	}
}

func TestStatusListsAuditedReplicasByTheirWorkload(t *testing.T) {
	audited := func(pod, workload, object string) *nodev1.Endpoint {
		return &nodev1.Endpoint{Id: 1, Pod: pod, Workload: workload, Audited: []string{object}, Audits: map[uint32]uint64{1: 2}}
	}
	nodes := []*nodev1.StatusResponse{{Endpoints: []*nodev1.Endpoint{
		audited("shop/web-a", "Deployment/shop/web", "a"), audited("shop/web-b", "Deployment/shop/web", "a"),
		audited("shop/web-c", "Deployment/shop/web", "b"), audited("shop/one", "", "a"), audited("shop/two", "", "a"),
	}}}
	var table, json strings.Builder
	if Status(&table, output.Table, nodes, nil) != nil || Status(&json, output.JSON, nodes, nil) != nil {
		t.Fatal("cannot write the status")
	}
	for _, want := range []string{"Deployment shop/web (2 Pods): a (4 audit verdicts)", "shop/web-c: b (2 ", "shop/one: a", "shop/two: a"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("no %q in\n%s", want, &table)
		}
	}
	if got := json.String(); strings.Count(got, `"pod":`) != 5 || strings.Contains(got, "Deployment") {
		t.Errorf("the JSON is no longer by Pod: %s", got)
	}
}
