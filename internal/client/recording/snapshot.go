package recording

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

// kind is the name of a record's body in record.proto.
type kind protoreflect.Name

const (
	kindStatus   kind = "status"
	kindEpochs   kind = "epochs"
	kindRuleHits kind = "rule_hits"
	kindPods     kind = "pods"
	kindObjects  kind = "objects"
	kindMaps     kind = "maps"
	kindDump     kind = "dump"
	kindFlows    kind = "flows"
)

// series names the snapshots that replace each other.
type series struct {
	kind          kind
	node, mapName string
}

func (s series) String() string {
	if s.kind == kindDump {
		return s.mapName
	}
	return string(s.kind)
}

// bodyOf returns nil for a kind from a later release.
func bodyOf(record *recordpb.Record) protoreflect.FieldDescriptor {
	m := record.ProtoReflect()
	return m.WhichOneof(m.Descriptor().Oneofs().ByName("body"))
}

func seriesOf(record *recordpb.Record) series {
	s := series{node: record.GetNode(), mapName: record.GetDump().GetMap()}
	if body := bodyOf(record); body != nil {
		s.kind = kind(body.Name())
	}
	return s
}

// failed returns the record that stands for a snapshot which could not be taken.
func failed(record *recordpb.Record, err error) *recordpb.Record {
	out := &recordpb.Record{Time: record.GetTime(), Node: record.GetNode(), Error: err.Error()}
	out.ProtoReflect().Mutable(bodyOf(record))
	if dump := out.GetDump(); dump != nil {
		dump.Map = record.GetDump().GetMap()
	}
	return out
}

// putEach records every node's answer or failure.
func putEach[T any](ctx context.Context, t *recording, results client.Results[T], wrap func(T) *recordpb.Record) {
	for _, result := range results {
		record := wrap(result.Value)
		record.Node = result.Node
		switch {
		case result.Err == nil:
			t.put(record)
		case ctx.Err() == nil: // The end of the recording is no failure of the node's.
			t.put(failed(record, result.Err))
		}
	}
}

// takeState records what is cheap to ask for, and the objects if they changed.
func (t *recording) takeState(ctx context.Context) {
	statuses := t.Cluster.Status(ctx)
	putEach(ctx, t, statuses, func(s *nodev1.StatusResponse) *recordpb.Record {
		return &recordpb.Record{Body: &recordpb.Record_Status{Status: s}}
	})
	epochs := map[string]uint32{}
	for _, s := range statuses.Answers() {
		epochs[s.Node] = s.Value.GetEpoch()
	}
	if len(epochs) == 0 {
		return
	}
	// A node that hangs would hold up each of the calls below.
	up, err := t.Cluster.Only(slices.Collect(maps.Keys(epochs))...)
	if err != nil {
		up = t.Cluster
	}
	putEach(ctx, t, up.Epochs(ctx), func(list []*nodev1.Epoch) *recordpb.Record {
		return &recordpb.Record{Body: &recordpb.Record_Epochs{Epochs: &nodev1.ListEpochsResponse{Epochs: list}}}
	})
	putEach(ctx, t, up.RuleHits(ctx), func(list []*nodev1.RuleHits) *recordpb.Record {
		return &recordpb.Record{Body: &recordpb.Record_RuleHits{RuleHits: &nodev1.ListRuleHitsResponse{Rules: list}}}
	})
	if t.epochs != nil && !maps.Equal(epochs, t.epochs) {
		t.takeObjects(ctx)
	}
	t.epochs = epochs
}

// takeObjects records the Pods and the objects where they changed. While no node
// answers, the last ones stay in force.
func (t *recording) takeObjects(ctx context.Context) {
	t.listing.Lock()
	defer t.listing.Unlock()
	putChanged := func(last **recordpb.Record, record *recordpb.Record) {
		if record.Time = (*last).GetTime(); !proto.Equal(*last, record) {
			t.put(record)
			*last = record
		}
	}
	if pods, err := t.Cluster.Pods(ctx); err == nil {
		putChanged(&t.pods, &recordpb.Record{Body: &recordpb.Record_Pods{Pods: &nodev1.ListPodsResponse{Pods: pods}}})
	}
	if model, err := t.Cluster.Model(ctx); err == nil {
		objects := &nodev1.ListObjectsResponse{Objects: wire.EncodeAll(append(model.Objects(), model.Unaddressed()...))}
		putChanged(&t.objects, &recordpb.Record{Body: &recordpb.Record_Objects{Objects: objects}})
	}
}

// takeFlows records who has talked to whom, over all that each node has kept.
func (t *recording) takeFlows(ctx context.Context) {
	putEach(ctx, t, t.Cluster.Flows(ctx, client.FlowQuery{}), func(report *nodev1.FlowReport) *recordpb.Record {
		return &recordpb.Record{Body: &recordpb.Record_Flows{Flows: report}}
	})
}

// takeMaps records the maps of each node that can list them.
func (t *recording) takeMaps(ctx context.Context) {
	lists := t.Cluster.Maps(ctx)
	putEach(ctx, t, lists, func(list []*nodev1.Map) *recordpb.Record {
		return &recordpb.Record{Body: &recordpb.Record_Maps{Maps: &nodev1.ListMapsResponse{Maps: list}}}
	})
	holders := map[string][]string{}
	for _, list := range lists.Answers() {
		for _, m := range list.Value {
			holders[m.GetName()] = append(holders[m.GetName()], list.Node)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(holders)) {
		nodes, err := t.Cluster.Only(holders[name]...)
		if err != nil {
			continue // A node that was away has just told its name. The next round has it.
		}
		putEach(ctx, t, nodes.Dump(ctx, &nodev1.DumpMapRequest{Name: name, Limit: t.Rows}), dumpRecord(name))
	}
}
