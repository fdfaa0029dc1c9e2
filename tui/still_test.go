package tui

import (
	"context"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
	"github.com/juneau-top/juneau-top/tui/internal/frame"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/conntrack"
	"github.com/juneau-top/juneau-top/tui/internal/views/fragments"
)

func init() { time.Local = time.UTC }

// The Pods that web, api, batch and db are in a still.
const (
	frontendPod = "storefront-production/storefront-web-frontend-696b7c8d9f-x2k4q"
	backendPod  = "storefront-production/storefront-web-backend-5d8f7b6c4d-q9w8r"
	exportPod   = "storefront-production/nightly-order-export-7c9d5f6b8d-h4j5k"
	databasePod = "storefront-production/orders-postgres-primary-0"
)

var noon = time.Date(2025, time.June, 2, 12, 0, 0, 0, time.UTC)

// still is a shop whose clock has stopped, with something for every view to
// show. Whatever the order of polls, each view comes to rest on the same screen.
type still struct {
	Source
	shop  *shop
	model *policy.Model
}

// openStill opens a tab on a [newStill].
func openStill(t testing.TB, tab view.Tab, suffix string, changes ...func(*frame.Config)) *console {
	t.Helper()
	source, opts := newStill(t, tab, suffix)
	return open(t, source, opts, append(changes, func(config *frame.Config) { config.Start = tab.Name })...)
}

// newStill returns the still of testdata/storefront.yaml, and a tab's options. The suffix goes
// on every description and on the names of the database, a program and a map.
func newStill(t testing.TB, tab view.Tab, suffix string) (still, Options) {
	t.Helper()
	manifests, err := os.ReadFile("testdata/storefront.yaml")
	if err != nil {
		t.Fatal(err)
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(string(manifests)))
	if err != nil {
		t.Fatal(err)
	}
	s := newShop(t)
	s.acl, s.group = "NetworkACL/orders-database-subnet-acl", "SecurityGroup/orders-postgres-clients-sg"
	for p, name := range map[*nodev1.Pod]policy.PodName{s.web: frontendPod, s.api: backendPod, s.batch: exportPod, s.db: databasePod} {
		known := bundle.Model().Pods[name]
		p.Name, p.Workload, p.Address = string(name), string(known.Workload), known.IPv4().AsSlice()
	}
	// No two things happen at once, so that their order is certain.
	var ticks atomic.Int64
	s.now = func() time.Time { return noon.Add(time.Duration(ticks.Add(3))*time.Microsecond - time.Minute) }
	s.db.Name = databaseWith(suffix)
	s.setMap(conntrack.Map, connection(s.web, s.api, 8080, shopEpoch), connection(s.api, s.db, 5432, shopEpoch-1))
	s.setMap(fragments.Map, connection(s.db, s.batch, 5140, shopEpoch)[:1])
	for _, node := range s.source.Nodes() {
		s.bump(node, &nodev1.Epoch{Epoch: shopEpoch, Cause: nodev1.Cause_CAUSE_POLICY, Entries: 4, Changes: []*nodev1.Change{
			{Object: s.group + suffix, Operation: nodev1.Operation_OPERATION_CHANGED, Detail: "ingress rule 0 changed" + suffix},
		}})
	}
	s.denied()

	var opts Options
	if tab.Name == "Trace" {
		opts = s.batchToDB()
		opts.Probe = true
	}
	return still{s.source, s, policy.NewModel(rename(bundle.Objects, suffix)...)}, opts
}

func rename(objects []policy.Object, suffix string) []policy.Object {
	for _, object := range objects {
		var directions []policy.Rules
		switch object := object.(type) {
		case *policy.Pod:
			if object.Name == databasePod && suffix != "" {
				object.Name, object.Workload = policy.PodName(databaseWith(suffix)), ""
			}
		case *policy.SecurityGroup:
			directions = object.Rules[:]
		case *policy.NetworkACL:
			directions = object.Rules[:]
		}
		for _, rules := range directions {
			for i := range rules.List {
				rules.List[i].Text += suffix
			}
		}
	}
	return objects
}

func (still) Now() time.Time { return noon }

func (s still) Only(nodes ...string) (Source, error) {
	only, err := s.Source.Only(nodes...)
	return still{only, s.shop, s.model}, err
}

// databaseWith puts a suffix on a name so short that every view has room for its start.
func databaseWith(suffix string) string {
	if suffix == "" {
		return databasePod
	}
	return "shop/db" + suffix
}

func (s still) suffix() string {
	return strings.TrimPrefix(strings.TrimPrefix(s.shop.db.GetName(), databasePod), "shop/db")
}

func (s still) Model(context.Context, ...string) (*policy.Model, error) { return s.model, nil }

// each answers for every node at once, so that a slow machine makes none stale.
func each[T any](s Source, value func(node string) T) (results client.Results[T]) {
	for _, node := range s.Nodes() {
		results = append(results, client.Result[T]{Node: node, Value: value(node)})
	}
	return results
}

func (s still) Status(context.Context) client.Results[*nodev1.StatusResponse] {
	return each(s, func(node string) *nodev1.StatusResponse {
		status := &nodev1.StatusResponse{
			Node: node, Time: noon.UnixNano(), Epoch: shopEpoch, Mode: nodev1.Mode_MODE_ENFORCE,
			Programs: []*nodev1.Program{{Name: "pod_ingress" + s.suffix(), Id: 7, VerifiedInstructions: 9000, Attachments: 3}},
			Maps:     []*nodev1.MapUse{{Name: conntrack.Map, Entries: 4, MaxEntries: 16}},
		}
		for i, p := range []*nodev1.Pod{s.shop.web, s.shop.api, s.shop.batch, s.shop.db} {
			if p.GetNode() != node {
				continue
			}
			endpoint := &nodev1.Endpoint{Pod: p.GetName(), Id: uint32(i + 1), Address: p.GetAddress(), Reasons: map[uint32]uint64{uint32(trace.EnterPodIngress): 100}}
			if p == s.shop.db {
				endpoint.Drops = map[uint32]uint64{uint32(trace.SGDrop): 1}
			}
			status.Endpoints = append(status.Endpoints, endpoint)
		}
		return status
	})
}

func (s still) RuleHits(context.Context) client.Results[[]*nodev1.RuleHits] {
	return each(s, func(string) []*nodev1.RuleHits { return []*nodev1.RuleHits{{Object: s.shop.group, Hits: 21}} })
}

func (s still) Maps(context.Context) client.Results[[]*nodev1.Map] {
	return each(s, func(string) []*nodev1.Map {
		return []*nodev1.Map{
			{Name: conntrack.Map, Id: 1, Kind: "LRUHash", Entries: 4, MaxEntries: 16},
			{Name: fragments.Map + s.suffix(), Id: 2, Kind: "LRUHash", Entries: 1, MaxEntries: 16},
		}
	})
}

// rest waits until the console has drawn the same screen that many times.
func (c *console) rest(redraws int) {
	c.t.Helper()
	last, since := c.drawn()
	c.until("the screen come to rest", func() bool {
		painted, count := c.drawn()
		if painted != last {
			last, since = painted, count
		}
		return count-since >= redraws
	})
}
