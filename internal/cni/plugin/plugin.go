//go:build linux

// Package plugin is the chained CNI plugin that holds a Pod's start until the
// agent enforces its policy, and gives an overlay Pod its Vpc address.
package plugin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

const (
	// agentTimeout is well within the two minutes that the kubelet gives the runtime.
	agentTimeout = 30 * time.Second
	// restartGrace keeps STATUS from failing while the agent restarts: the node
	// would turn NotReady, which takes its running Pods out of their Services.
	restartGrace = 15 * time.Second
)

// Funcs returns the commands of the CNI specification. They take the calling
// thread's network namespace for the node's.
func Funcs(stdout, stderr io.Writer) skel.CNIFuncs {
	p := plugin{stdout: stdout, stderr: stderr, timeout: agentTimeout, grace: restartGrace}
	return skel.CNIFuncs{
		Add:    p.add,
		Del:    p.del,
		Check:  p.check,
		Status: p.status,
		// All that ADD leaves behind goes with the veth.
		GC: func(*skel.CmdArgs) error { return nil },
	}
}

type plugin struct {
	stdout, stderr io.Writer
	timeout, grace time.Duration
}

func (p plugin) add(args *skel.CmdArgs) error {
	req, err := parseRequest(args)
	if err != nil {
		return err
	}
	if req.pod == "" {
		fmt.Fprintf(p.stderr, "juneau-cni: container %s is not a Kubernetes Pod: no policy applies to it\n", args.ContainerID)
	} else if err := p.attach(req, args); err != nil {
		return err
	}
	result, err := req.result.GetAsVersion(req.version)
	if err != nil {
		return fmt.Errorf("convert the result to CNI %s: %w", req.version, err)
	}
	return result.PrintTo(p.stdout)
}

// attach brings req.result up to date with what it changes.
func (p plugin) attach(req request, args *skel.CmdArgs) error {
	box, err := openSandbox(args.Netns, args.IfName)
	if err != nil {
		return err
	}
	defer box.close()
	veth, err := box.hostVeth()
	if err != nil {
		return err
	}
	agent, err := dial(req.socket)
	if err != nil {
		return err
	}
	defer agent.close()
	ctx, cancel := context.WithTimeout(context.Background(), p.timeout)
	defer cancel()

	plan, err := agent.Plan(ctx, &nodev1.PlanRequest{Pod: req.pod, Uid: req.uid})
	if err != nil {
		return agent.failure("start Pod "+req.pod, err)
	}
	if plan.GetOverlay() != nil {
		o, err := parseOverlay(plan.GetOverlay())
		if err == nil {
			err = o.apply(box, veth)
		}
		if err != nil {
			return fmt.Errorf("move Pod %s into its Vpc: %w", req.pod, err)
		}
		o.rewrite(req.result, args)
	}
	addresses, err := box.podAddresses(reportedAddresses(req.result, args.IfName))
	if err != nil {
		return err
	}
	attach := &nodev1.AttachRequest{Pod: req.pod, Uid: req.uid, Ifindex: uint32(veth.Attrs().Index)}
	for _, addr := range addresses {
		attach.Addresses = append(attach.Addresses, addr.AsSlice())
	}
	if len(addresses) > 0 {
		attach.Address = attach.Addresses[0]
	}
	_, err = agent.Attach(ctx, attach)
	return agent.failure("start Pod "+req.pod, err)
}

// del never fails, since that would keep the plugins before this one from
// freeing what they hold. The agent sees the veth go by itself.
func (p plugin) del(args *skel.CmdArgs) error {
	box, err := openSandbox(args.Netns, args.IfName)
	if err != nil {
		return nil
	}
	defer box.close()
	if err := leaveOverlay(box); err != nil {
		fmt.Fprintf(p.stderr, "juneau-cni: give %s its first addresses back: %v\n", args.IfName, err)
	}
	return nil
}

func (p plugin) check(args *skel.CmdArgs) error {
	req, err := parseRequest(args)
	if err != nil || req.pod == "" {
		return err
	}
	box, err := openSandbox(args.Netns, args.IfName)
	if err != nil {
		return err
	}
	defer box.close()
	veth, err := box.hostVeth()
	if err != nil {
		return err
	}
	held, err := box.addresses()
	if err != nil {
		return err
	}
	for _, address := range reportedAddresses(req.result, args.IfName) {
		if !slices.Contains(held, address) {
			return fmt.Errorf("%s of Pod %s has lost its address %s", args.IfName, req.pod, address)
		}
	}
	agent, err := dial(req.socket)
	if err != nil {
		return err
	}
	defer agent.close()
	ctx, cancel := context.WithTimeout(context.Background(), p.timeout)
	defer cancel()
	_, err = agent.Check(ctx, &nodev1.CheckRequest{Pod: req.pod, Ifindex: uint32(veth.Attrs().Index)})
	return agent.failure("check Pod "+req.pod, err)
}

// errNotAvailable is STATUS's code for: ADD would fail, running Pods are unharmed.
const errNotAvailable = 50

func (p plugin) status(args *skel.CmdArgs) error {
	conf, err := parseConfig(args.StdinData)
	if err != nil {
		return err
	}
	agent, err := dial(conf.Socket)
	if err != nil {
		return err
	}
	defer agent.close()
	ctx, cancel := context.WithTimeout(context.Background(), p.grace)
	defer cancel()
	if !agent.await(ctx) {
		return types.NewError(errNotAvailable, agent.absence(), "")
	}
	return nil
}
