//go:build linux

package server

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
	"github.com/juneau-top/juneau-top/node/internal/neighbour"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

const (
	// tunnelOverhead is the outer IPv4, UDP and VXLAN headers, and the inner Ethernet one.
	tunnelOverhead = 50
	// answerTime is kept back from a caller's deadline, so that it hears the cause.
	answerTime = 500 * time.Millisecond
)

// Sandboxes implements nodev1.SandboxServer.
type Sandboxes struct {
	nodev1.UnimplementedSandboxServer

	Enforcer *enforce.Enforcer
	// Resync asks for a Sync with the links as they are now.
	Resync func()
	// Installer hears the installer's reports, and of every run of the plugin.
	Installer *neighbour.Installer
	// Probes routes the kubelet's probes to an overlay Pod before it starts.
	Probes *kubelet.Probes
}

// ReportInstall implements nodev1.SandboxServer.
func (s *Sandboxes) ReportInstall(_ context.Context, req *nodev1.ReportInstallRequest) (*nodev1.ReportInstallResponse, error) {
	return &nodev1.ReportInstallResponse{}, s.Installer.Report(req.GetProblem(), time.Now())
}

// Plan implements nodev1.SandboxServer.
func (s *Sandboxes) Plan(ctx context.Context, req *nodev1.PlanRequest) (*nodev1.PlanResponse, error) {
	plan, err := s.plan(ctx, policy.PodName(req.GetPod()), req.GetUid())
	if err != nil || plan.Subnet == nil {
		return &nodev1.PlanResponse{}, err
	}
	mtu, err := veth.MTU(plan.Tunnel)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "find the tunnel's MTU: %v", err)
	}
	return &nodev1.PlanResponse{Overlay: &nodev1.Overlay{
		Address: plan.Sandbox.Address.AsSlice(), PrefixLength: uint32(plan.Subnet.CIDR.Bits()),
		Gateway: plan.Subnet.Gateway().AsSlice(), Mtu: uint32(mtu - tunnelOverhead),
	}}, nil
}

func (s *Sandboxes) plan(ctx context.Context, pod policy.PodName, uid string) (plan enforce.Plan, err error) {
	err = s.await(ctx, func(*enforce.State) (lack error) {
		if plan, lack = s.Enforcer.Plan(pod, uid); lack == nil && plan.Subnet != nil {
			return s.Probes.Admit(plan.Pod)
		}
		return lack
	})
	return plan, err
}

// Attach implements nodev1.SandboxServer.
func (s *Sandboxes) Attach(ctx context.Context, req *nodev1.AttachRequest) (*nodev1.AttachResponse, error) {
	s.Installer.PluginRan()
	pod, index := policy.PodName(req.GetPod()), int(req.GetIfindex())
	var addrs []netip.Addr
	for _, raw := range append([][]byte{req.GetAddress()}, req.GetAddresses()...) {
		if addr, ok := netip.AddrFromSlice(raw); ok {
			addrs = append(addrs, addr.Unmap())
		}
	}
	if len(addrs) == 0 {
		return nil, status.Errorf(codes.InvalidArgument, "Pod %s has no IP address", pod)
	}
	plan, err := s.plan(ctx, pod, req.GetUid())
	if err != nil {
		return nil, err
	}
	if plan.Subnet == nil {
		plan.Sandbox.SetAddresses(addrs)
	} else if !slices.Contains(addrs, plan.Sandbox.Address) {
		return nil, status.Errorf(codes.Unavailable, "Pod %s was set up with %s, and Subnet %s gives it %s", pod, addrs[0], plan.Subnet.Name, plan.Sandbox.Address)
	}
	if err := s.checkAddress(index, pod, plan); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if plan.Subnet != nil {
		if err := veth.RecordLease(index); err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
	}
	if err := veth.Mark(index, pod, plan.Sandbox); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	s.Resync()
	return &nodev1.AttachResponse{}, s.await(ctx, func(state *enforce.State) error {
		ep, err := enforced(state, pod, index)
		if err == nil && !ep.Link.Marked(pod, plan.Sandbox) {
			return fmt.Errorf("the agent has not taken up %s yet", ep.Link.Name)
		}
		if err == nil && plan.Subnet != nil {
			// The overlay delivers to the far end's MAC address.
			return cmp.Or(ep.Link.Err, s.Probes.Route(plan.Pod))
		}
		return err
	})
}

// checkAddress returns an error if Calico would confuse a starting Pod with another owner of its address.
func (s *Sandboxes) checkAddress(index int, pod policy.PodName, plan enforce.Plan) error {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return fmt.Errorf("find interface %d: %w", index, err)
	}
	if plan.Sandbox.Address.Is4() && neighbour.RoutedByPodIP(link.Attrs().Name) {
		s.Enforcer.View(func(m *policy.Model) { err = neighbour.CheckAddress(m, pod, plan.Sandbox.Address, plan.Subnet != nil) })
	}
	return err
}

// Check implements nodev1.SandboxServer.
func (s *Sandboxes) Check(_ context.Context, req *nodev1.CheckRequest) (*nodev1.CheckResponse, error) {
	state := s.Enforcer.State()
	if !state.Synced {
		return nil, status.Error(codes.Unavailable, "the agent has not read its objects yet")
	}
	if _, err := enforced(state, policy.PodName(req.GetPod()), int(req.GetIfindex())); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &nodev1.CheckResponse{}, nil
}

// enforced returns the endpoint on an interface, or why the Pod's policy is not in force there.
func enforced(state *enforce.State, pod policy.PodName, index int) (*enforce.Endpoint, error) {
	for _, ep := range state.Endpoints {
		if ep.Link.Index == index && ep.Name == pod && ep.Pod != nil && ep.ID != 0 && ep.Link.Bypass == "" {
			return ep, nil
		}
	}
	for _, p := range state.Problems {
		if p.Object == pod.Ref() && !p.Warning {
			return nil, fmt.Errorf("%s: %s", pod, p.Message)
		}
	}
	return nil, fmt.Errorf("interface %d does not have the hooks of Pod %s", index, pod)
}

// await asks after every Sync, until nothing is lacking or the caller's time is nearly up.
func (s *Sandboxes) await(ctx context.Context, lacking func(*enforce.State) error) error {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-answerTime))
		defer cancel()
	}
	for {
		state := s.Enforcer.State()
		lack := lacking(state)
		if lack == nil {
			return nil
		}
		select {
		case <-state.Superseded():
		case <-ctx.Done():
			return status.Error(codes.Unavailable, lack.Error())
		}
	}
}

// UnheldSandboxes implements nodev1.SandboxServer for an agent that only observes.
// Every Pod starts at once, with the address that the cluster's CNI gave it.
type UnheldSandboxes struct {
	nodev1.UnimplementedSandboxServer
}

// Plan implements nodev1.SandboxServer.
func (UnheldSandboxes) Plan(context.Context, *nodev1.PlanRequest) (*nodev1.PlanResponse, error) {
	return &nodev1.PlanResponse{}, nil
}

// Attach implements nodev1.SandboxServer.
func (UnheldSandboxes) Attach(context.Context, *nodev1.AttachRequest) (*nodev1.AttachResponse, error) {
	return &nodev1.AttachResponse{}, nil
}

// Check implements nodev1.SandboxServer.
func (UnheldSandboxes) Check(context.Context, *nodev1.CheckRequest) (*nodev1.CheckResponse, error) {
	return &nodev1.CheckResponse{}, nil
}
