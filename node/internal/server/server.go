//go:build linux

// Package server answers the agent's gRPC API.
package server

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	"github.com/juneau-top/juneau-top/internal/install/version"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
	"github.com/juneau-top/juneau-top/mapview"
	"github.com/juneau-top/juneau-top/node/internal/dns"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/epoch"
	"github.com/juneau-top/juneau-top/node/internal/flowcount"
	"github.com/juneau-top/juneau-top/node/internal/flowlog"
	"github.com/juneau-top/juneau-top/node/internal/neighbour"
	"github.com/juneau-top/juneau-top/node/internal/probe"
	"github.com/juneau-top/juneau-top/node/internal/recorder"
	"github.com/juneau-top/juneau-top/node/internal/source"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

// podsPerMessage keeps a message far below gRPC's limit.
const podsPerMessage = 2048

// Server implements nodev1.NodeServer over the parts of an agent.
type Server struct {
	nodev1.UnimplementedNodeServer

	Node     string
	Datapath *bpf.Datapath
	Enforcer *enforce.Enforcer
	Epochs   *epoch.Log
	Sweeper  *sweep.Sweeper
	Flows    *flowcount.Counter
	Pipeline *pipeline.Pipeline
	Maps     *mapview.View
	Payloads Payloads
	Recorder *recorder.Recorder
	// Sender is nil unless history goes to ClickHouse.
	Sender *clickhouse.Sender
	// Cluster is the name that history gives the node's cluster, if any.
	Cluster string
	// Watcher is nil if the agent has none. Watching is set once it is attached, and
	// WatcherProblem if it misses something.
	Watcher        *bpf.Watcher
	Watching       atomic.Bool
	WatcherProblem atomic.Pointer[nodev1.Problem]
	// DNS is nil if the agent ignores DNS.
	DNS *dns.Watcher
	// FlowLog is nil if the agent keeps none.
	FlowLog *flowlog.Log
	// OTLP is nil if the agent has no collector.
	OTLP *flowlog.Exporter
	// Source returns the revision in force and the problems of the agent's inputs.
	Source func() (string, []source.Problem)
	// Installer is what is known of the CNI plugin's installation.
	Installer neighbour.Installer
	// Engines finds the node's other policy engines.
	Engines neighbour.Engines

	// backendWarnings is the latest result of WatchBackends.
	backendWarnings atomic.Pointer[[]*nodev1.Problem]
}

// Identify implements nodev1.NodeServer.
func (s *Server) Identify(context.Context, *nodev1.IdentifyRequest) (*nodev1.IdentifyResponse, error) {
	return &nodev1.IdentifyResponse{Node: s.Node, Version: version.String(), Time: time.Now().UnixNano(), ExtendedFilters: true, JudgesIpv6: true, EnforcesTiers: true}, nil
}

// Events implements nodev1.NodeServer.
func (s *Server) Events(req *nodev1.EventsRequest, stream grpc.ServerStreamingServer[nodev1.EventBatch]) error {
	if err := s.ready(); err != nil {
		return err
	}
	return s.Pipeline.Events(stream.Context(), req, stream.Send)
}

// Trace implements nodev1.NodeServer.
func (s *Server) Trace(req *nodev1.TraceRequest, stream grpc.ServerStreamingServer[nodev1.EventBatch]) error {
	if err := s.ready(); err != nil {
		return err
	}
	if !req.GetOutcomes() {
		return s.Pipeline.Trace(stream.Context(), req, func(batch *nodev1.EventBatch) error { return stream.Send(withoutOutcomes(batch)) })
	}
	return s.Pipeline.Trace(stream.Context(), req, stream.Send)
}

// ListMaps implements nodev1.NodeServer.
func (s *Server) ListMaps(ctx context.Context, _ *nodev1.ListMapsRequest) (*nodev1.ListMapsResponse, error) {
	return s.Maps.List(ctx)
}

// DumpMap implements nodev1.NodeServer.
func (s *Server) DumpMap(req *nodev1.DumpMapRequest, stream grpc.ServerStreamingServer[nodev1.DumpMapResponse]) error {
	return s.Maps.Dump(stream.Context(), req, stream.Send)
}

// ListEpochs implements nodev1.NodeServer.
func (s *Server) ListEpochs(context.Context, *nodev1.ListEpochsRequest) (*nodev1.ListEpochsResponse, error) {
	if err := s.Epochs.FollowMode(); err != nil {
		return nil, err
	}
	conntrack, err := s.Sweeper.Census(maxCountAge)
	if err != nil {
		return nil, err
	}
	epochs, err := s.Epochs.List(conntrack.ByEpoch)
	return &nodev1.ListEpochsResponse{Epochs: epochs}, err
}

// ListPods implements nodev1.NodeServer.
func (s *Server) ListPods(req *nodev1.ListPodsRequest, stream grpc.ServerStreamingServer[nodev1.ListPodsResponse]) error {
	if err := s.ready(); err != nil {
		return err
	}
	var pods []*policy.Pod
	s.Enforcer.View(func(m *policy.Model) { pods = selectPods(m, req) })
	for chunk := range slices.Chunk(pods, podsPerMessage) {
		var reply nodev1.ListPodsResponse
		s.Enforcer.View(func(m *policy.Model) {
			for _, pod := range chunk {
				reply.Pods = append(reply.Pods, describePod(m, pod))
			}
		})
		if err := stream.Send(&reply); err != nil {
			return err
		}
	}
	if !req.GetHostNetwork() || len(req.GetNames()) == 0 && len(req.GetAddresses()) > 0 {
		return nil
	}
	var onHosts []*nodev1.Pod
	s.Enforcer.View(func(m *policy.Model) { onHosts = describeHostPods(m, req.GetNames()) })
	for chunk := range slices.Chunk(onHosts, podsPerMessage) {
		if err := stream.Send(&nodev1.ListPodsResponse{Pods: chunk}); err != nil {
			return err
		}
	}
	return nil
}

// describeHostPods lists the hostNetwork Pods; given names, only those.
func describeHostPods(m *policy.Model, names []string) (pods []*nodev1.Pod) {
	for _, object := range m.Unaddressed(names...) {
		pod, ok := object.(*policy.HostPod)
		if !ok {
			continue
		}
		p := &nodev1.Pod{
			Name: string(pod.Name), Workload: string(pod.Workload), Node: pod.Node, HostNetwork: true,
			Vpc: policy.DefaultVpc, VpcId: uint32(policy.DefaultVpcID),
		}
		if node := m.Nodes[pod.Node]; node != nil {
			p.Address, p.Addresses = encodeAddresses(node.Addresses)
		}
		pods = append(pods, p)
	}
	return pods
}

func selectPods(m *policy.Model, req *nodev1.ListPodsRequest) []*policy.Pod {
	var pods []*policy.Pod
	for _, name := range req.GetNames() {
		if pod := m.Pods[policy.PodName(name)]; pod != nil {
			pods = append(pods, pod)
		}
	}
	for _, raw := range req.GetAddresses() {
		addr, _ := netip.AddrFromSlice(raw)
		pods = append(pods, m.PodsAt(addr)...)
	}
	if len(req.GetNames())+len(req.GetAddresses()) == 0 {
		pods = slices.Collect(maps.Values(m.Pods))
	}
	slices.SortFunc(pods, func(a, b *policy.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(pods)
}

func describePod(m *policy.Model, pod *policy.Pod) *nodev1.Pod {
	p := &nodev1.Pod{Name: string(pod.Name), Workload: string(pod.Workload), Node: pod.Node, SecurityGroups: pod.Groups}
	p.Address, p.Addresses = encodeAddresses(pod.Addresses)
	p.Terminating, p.LeasedAddress = pod.State == policy.PodTerminating, pod.Leased().AsSlice()
	if vpc := m.VpcOf(pod); vpc != nil {
		p.Vpc, p.VpcId = vpc.Name, uint32(vpc.ID)
	}
	if subnet := m.SubnetOf(pod); subnet != nil {
		p.Subnet = subnet.Name
	}
	return p
}

// encodeAddresses returns the fields address and addresses of a Pod: the first of each family, IPv4 before IPv6.
func encodeAddresses(addrs []netip.Addr) (first []byte, all [][]byte) {
	for _, family := range policy.Families() {
		if addr := family.First(addrs); addr.IsValid() {
			all = append(all, addr.AsSlice())
		}
	}
	if len(all) > 0 {
		first = all[0]
	}
	return first, all
}

// Probe implements nodev1.NodeServer.
func (s *Server) Probe(_ context.Context, req *nodev1.ProbeRequest) (*nodev1.ProbeResponse, error) {
	to, _ := netip.AddrFromSlice(req.GetAddress())
	if !to.IsValid() || req.GetProto() > math.MaxUint8 || req.GetPort() > math.MaxUint16 {
		return nil, status.Error(codes.InvalidArgument, "a probe needs an address of 4 or 16 bytes, a protocol up to 255 and a port up to 65535")
	}
	state := s.Enforcer.State()
	ep := state.Endpoint(policy.PodName(req.GetPod()))
	if ep == nil {
		var known []string
		for _, ep := range state.Endpoints {
			known = append(known, string(ep.Name))
		}
		return nil, status.Errorf(codes.NotFound, "no hooks on %s: %v", s.Node, nearest.Unknown("Pod", req.GetPod(), known))
	}
	p, err := probe.New(ep.Pod, to.Unmap(), policy.Protocol(req.GetProto()), uint16(req.GetPort()))
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if req.GetSize() != 0 {
		mtu, err := veth.PeerMTU(ep.Link.Index)
		if err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
		if err := p.Resize(int(req.GetSize()), mtu); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
	}
	if err := p.Send(s.Datapath, ep.Link); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &nodev1.ProbeResponse{Saddr: p.From.AsSlice(), Sport: uint32(p.SourcePort), IpId: uint32(p.ID), Size: req.GetSize()}, nil
}

// ready fails until the agent knows the objects, without which nothing has a name.
func (s *Server) ready() error {
	if s.Enforcer.State().Synced {
		return nil
	}
	return status.Errorf(codes.Unavailable, "the agent on %s has not read its objects yet: see juneau-top status", s.Node)
}
