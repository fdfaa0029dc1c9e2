package recording

import (
	"context"
	"io"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/client/recording/recordpb"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// agent is a client.Conn that answers from one node's snapshots, so that a
// recording goes through the same client code as live nodes.
type agent struct {
	node  string
	tape  *tape
	clock *Clock
}

func (a *agent) answer(request any) ([]proto.Message, error) {
	switch request := request.(type) {
	case *nodev1.IdentifyRequest:
		// Recorded times need no correction, which the client's own time tells it.
		return []proto.Message{&nodev1.IdentifyResponse{Node: a.node, Time: time.Now().UnixNano(), ExtendedFilters: true, JudgesIpv6: true}}, nil
	case *nodev1.StatusRequest:
		record, err := a.snapshot(series{kind: kindStatus, node: a.node})
		return []proto.Message{record.GetStatus()}, err
	case *nodev1.ListEpochsRequest:
		record, err := a.snapshot(series{kind: kindEpochs, node: a.node})
		return []proto.Message{record.GetEpochs()}, err
	case *nodev1.ListRuleHitsRequest:
		record, err := a.snapshot(series{kind: kindRuleHits, node: a.node})
		return []proto.Message{record.GetRuleHits()}, err
	case *nodev1.ListMapsRequest:
		record, err := a.snapshot(series{kind: kindMaps, node: a.node})
		return []proto.Message{record.GetMaps()}, err
	case *nodev1.ListPodsRequest:
		record, err := a.snapshot(series{kind: kindPods})
		return []proto.Message{&nodev1.ListPodsResponse{Pods: selectPods(record.GetPods().GetPods(), request)}}, err
	case *nodev1.ListObjectsRequest:
		record, err := a.snapshot(series{kind: kindObjects})
		model := policy.NewModel(wire.DecodeAll(record.GetObjects().GetObjects())...)
		return []proto.Message{&nodev1.ListObjectsResponse{Objects: wire.EncodeAll(wire.Requested(model, request))}}, err
	case *nodev1.ListFlowsRequest:
		// A snapshot cannot be narrowed to another period, and says which one it covers.
		record, err := a.snapshot(series{kind: kindFlows, node: a.node})
		return []proto.Message{record.GetFlows()}, err
	case *nodev1.DumpMapRequest:
		return a.dump(request)
	}
	return nil, status.Error(codes.Unimplemented, "a recording does not hold this")
}

func (a *agent) snapshot(s series) (*recordpb.Record, error) {
	switch record := a.tape.snapshot(s, a.clock.Now().UnixNano()); {
	case record == nil:
		return nil, status.Errorf(codes.NotFound, "the recording has no snapshot of %s", s)
	case record.GetError() != "":
		return nil, status.Error(codes.Unavailable, record.GetError())
	default:
		return record, nil
	}
}

func selectPods(pods []*nodev1.Pod, request *nodev1.ListPodsRequest) []*nodev1.Pod {
	if !request.GetHostNetwork() {
		pods = slices.DeleteFunc(pods, (*nodev1.Pod).GetHostNetwork)
	}
	if len(request.GetNames())+len(request.GetAddresses()) == 0 {
		return pods
	}
	return slices.DeleteFunc(pods, func(pod *nodev1.Pod) bool {
		owns := func(address []byte) bool {
			addr, _ := netip.AddrFromSlice(address)
			return slices.Contains(client.Addresses(pod), addr)
		}
		return !slices.Contains(request.GetNames(), pod.GetName()) && !slices.ContainsFunc(request.GetAddresses(), owns)
	})
}

func (a *agent) dump(request *nodev1.DumpMapRequest) ([]proto.Message, error) {
	list, err := a.snapshot(series{kind: kindMaps, node: a.node})
	if err != nil {
		return nil, err
	}
	known := text.Names(list.GetMaps().GetMaps(), (*nodev1.Map).GetName)
	if !slices.Contains(known, request.GetName()) {
		return nil, status.Error(codes.InvalidArgument, nearest.Unknown("map", request.GetName(), known).Error())
	}
	record, err := a.snapshot(series{kind: kindDump, node: a.node, mapName: request.GetName()})
	if err != nil {
		return nil, err
	}
	parts, err := answerDump(a.node, record.GetDump().GetParts(), request)
	replies := make([]proto.Message, len(parts))
	for i, part := range parts {
		replies[i] = part
	}
	return replies, err
}

// Invoke implements client.Conn.
func (a *agent) Invoke(ctx context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	c := &call{ctx: ctx}
	c.replies, c.err = a.answer(request)
	return c.RecvMsg(reply)
}

// NewStream implements client.Conn.
func (a *agent) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return &call{ctx: ctx, agent: a}, nil
}

// Close implements client.Conn.
func (*agent) Close() error { return nil }

// call is a grpc.ClientStream whose replies are all known once it has its request.
type call struct {
	ctx     context.Context
	agent   *agent
	replies []proto.Message
	err     error
}

func (c *call) SendMsg(request any) error {
	c.replies, c.err = c.agent.answer(request)
	return nil
}

func (c *call) RecvMsg(reply any) error {
	into, ok := reply.(proto.Message)
	switch {
	case c.err != nil:
		return c.err
	case !ok:
		return status.Errorf(codes.Internal, "%T is no protobuf message", reply)
	case len(c.replies) == 0:
		return io.EOF
	}
	proto.Merge(into, c.replies[0])
	c.replies = c.replies[1:]
	return nil
}

func (c *call) Context() context.Context   { return c.ctx }
func (*call) Header() (metadata.MD, error) { return metadata.MD{}, nil }
func (*call) Trailer() metadata.MD         { return nil }
func (*call) CloseSend() error             { return nil }

// dumpRecord returns the function that makes a record of a table of the named map.
func dumpRecord(name string) func(*maptable.Table) *recordpb.Record {
	return func(table *maptable.Table) *recordpb.Record {
		dump := &recordpb.Dump{Map: name}
		if table != nil {
			dump.Parts = selectRows(table, nil, 0)
		}
		return &recordpb.Record{Body: &recordpb.Record_Dump{Dump: dump}}
	}
}

// answerDump filters a snapshot as its node would have filtered the map.
func answerDump(node string, parts maptable.Parts, request *nodev1.DumpMapRequest) (maptable.Parts, error) {
	table, err := maptable.Read(node, &parts)
	if err != nil {
		return nil, status.Error(codes.DataLoss, err.Error())
	}
	wanted, err := filter.Parse(table.Columns, request.GetFilters()...)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return selectRows(table, wanted, request.GetLimit()), nil
}

// selectRows encodes the rows that match. The result is cut if the table was,
// since rows that it lacks may have matched too.
func selectRows(table *maptable.Table, wanted *filter.Filter, limit uint32) maptable.Parts {
	var parts maptable.Parts
	out := maptable.NewWriter(&nodev1.DumpHeader{
		Map: table.Map, Epoch: table.Epoch, Time: table.Time.UnixNano(), MonotonicNs: uint64(table.Monotonic),
	}, parts.Send)
	summary := &nodev1.DumpSummary{Total: uint32(table.Total), Cut: table.Cut}
	for i := range table.Rows {
		if !wanted.Match(&table.Rows[i]) {
			continue
		}
		if summary.Matched++; limit != 0 && summary.Matched > limit {
			summary.Cut = true
		} else {
			_ = out.Write(&table.Rows[i]) // Parts.Send never fails.
		}
	}
	if int(summary.Matched) == len(table.Rows) && len(table.Rows) > 0 {
		summary.Matched = uint32(table.Matched)
	}
	_ = out.Close(summary)
	return parts
}
