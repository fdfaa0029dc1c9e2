package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/cli/report"
	"github.com/juneau-top/juneau-top/internal/cli/watch"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui"
)

type traceFlags struct {
	from, to    endFlags
	proto       string
	family      policy.Family
	port, size  int
	observeOnly bool
	ui          bool
	timeout     time.Duration
	expect      string
	outputFile  string
	format      *output.Format
	pcap        pcapFlags
}

// endFlags names one end of a trace, by Pod, address or Service, or by a name of any kind.
type endFlags struct{ pod, ip, service, name string }

func newTraceCommand(t *target) *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace [END | pod NAMESPACE/NAME | ip ADDRESS]",
		Short: "Follow packets through every hook, and say what decided their fate",
		Long: `Send one probe from a Pod, and print its steps, those of its reply, and what
became of the connection.
With --observe-only, send nothing and print every matching packet, both ways,
until the timeout; whatever is left out matches anything.

An END is deploy/NAME, sts/, ds/, job/, cronjob/, svc/, node/ or pod/NAME in the
namespace of -n, KIND/NAMESPACE/NAME, an address, or a selector such as app=db.
It may also be external/NAMESPACE/NAME or remote/CLUSTER/NAMESPACE/NAME. No probe
can come from those, so a trace from one watches.
The trace follows an END while its Pods come and go. A destination's address may
have its port, as in [2001:db8::1]:443.

The family is IPv4 where both ends have it. A trace of Pods with the other end
left out shows both families.

The end after "trace" is the source. With a --from flag it is the destination.`,
		Example: `  juneau-top trace deploy/web --to svc/api -n shop
  juneau-top trace deploy/web --to app=db -n shop --observe-only --timeout 0
  juneau-top trace pod shop/batch --to-pod shop/db --proto tcp --port 5432
  juneau-top trace pod shop/web --to-pod shop/api --port 8080 --expect connect
  juneau-top trace pod shop/web --to-pod shop/api --size 1450
  juneau-top trace deploy/web --to svc/api -n shop --family ipv6
  juneau-top trace --to-pod shop/db --observe-only --timeout 1m -o json`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, t, args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.from.name, "from", "", "source `end`, such as deploy/web or app=web")
	flags.StringVar(&f.to.name, "to", "", "destination `end`, such as svc/api, sts/db or node/worker-1")
	flags.StringVar(&f.from.pod, "from-pod", "", "source Pod, as `NAMESPACE/NAME`")
	flags.StringVar(&f.from.ip, "from-ip", "", "source `address`")
	flags.StringVar(&f.to.pod, "to-pod", "", "destination Pod, as `NAMESPACE/NAME`")
	flags.StringVar(&f.to.ip, "to-ip", "", "destination `address`")
	flags.StringVar(&f.to.service, "to-service", "", "destination Service, as `NAMESPACE/NAME`; one with a single port needs no --port")
	flags.StringVar(&f.proto, "proto", "", "`protocol`, by name or number (a probe uses tcp with --port, else icmp)")
	flags.Var(&f.family, "family", "version of IP (default: IPv4 where both ends have it)")
	flags.IntVar(&f.port, "port", 0, "destination `port`")
	flags.BoolVar(&f.observeOnly, "observe-only", false, "send no probe; show the packets that pass by")
	flags.DurationVar(&f.timeout, "timeout", 10*time.Second, "stop after this long; 0 for never")
	flags.StringVar(&f.expect, "expect", "", "exit with status 3 unless the `verdict` is this one: allow, drop, or connect for a probe that is accepted and answered")
	flags.IntVar(&f.size, "size", 0, "probe with an IP packet of this many `bytes`, which may not be fragmented")
	flags.StringVar(&f.outputFile, "output-file", "", "write the output to this `file` instead of stdout")
	flags.BoolVar(&f.ui, "ui", false, "open the trace in the console")
	f.pcap.add(flags)
	f.format = output.AddFlag(cmd, output.Tree, output.JSON, output.YAML)
	return cmd
}

// exclusiveTraceFlags are the pairs of flags that rule each other out.
var exclusiveTraceFlags = [][2]string{
	{"from-pod", "from-ip"}, {"to-pod", "to-ip"}, {"to-pod", "to-service"}, {"to-ip", "to-service"}, {"size", "observe-only"},
	{"from", "from-pod"}, {"from", "from-ip"}, {"to", "to-pod"}, {"to", "to-ip"}, {"to", "to-service"},
	{"ui", "output"}, {"ui", "output-file"}, {"ui", "expect"}, {"ui", "pcap"},
}

func (f *traceFlags) run(cmd *cobra.Command, t *target, args []string) error {
	for _, pair := range exclusiveTraceFlags {
		if cmd.Flags().Changed(pair[0]) && cmd.Flags().Changed(pair[1]) {
			return usagef("--%s does not go with --%s: pass only one", pair[0], pair[1])
		}
	}
	if cmd.Flags().Changed("size") && (f.size < 1 || f.size > client.MaxProbeSize) {
		return usagef("--size %d: use a number of bytes up to the Pod's MTU, such as 1500", f.size)
	}
	selector, err := f.parse(args, t, cmd.Flags().Changed("port"))
	if err != nil {
		return usageError(err)
	}
	if selector.Capture, err = f.pcap.parse(cmd, f.outputFile); err != nil {
		return usageError(err)
	}
	ctx := cmd.Context()
	cluster, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if selector, err = f.resolve(cmd, cluster, selector); err != nil {
		return err
	}
	if selector, err = f.inScope(cmd, t, cluster, selector); err != nil {
		return err
	}
	notes := selector.Notes()
	if !f.observeOnly && !f.ui {
		var picks []string
		if selector, picks, err = selector.Picked(); err != nil {
			return err
		}
		notes = append(notes, picks...)
	}
	if other := selector.OtherFamily(); other != 0 && f.family == 0 && !f.ui {
		notes = append(notes, fmt.Sprintf("this trace is of %s: for %s, pass --family %s", selector.Family, other, strings.ToLower(other.String())))
	}
	for _, note := range notes {
		notice(cmd, "%s", note)
	}
	if selector.Isolated() {
		from, to := selector.FromPod, selector.ToPod
		notice(cmd, "%s is in Vpc %s and %s in Vpc %s: no packet crosses between Vpcs", from.GetName(), from.GetVpc(), to.GetName(), to.GetVpc())
	}
	if f.ui {
		return openConsole(ctx, cluster, tui.Options{Trace: &selector, Probe: !f.observeOnly})
	}
	if f.observeOnly {
		defer cluster.Watch(ctx)()
	}
	return f.print(cmd, cluster, selector)
}

func (f *traceFlags) print(cmd *cobra.Command, cluster watch.Source, selector client.Selector) (err error) {
	w, capture := cmd.OutOrStdout(), f.pcap.writer(cmd)
	if f.pcap.toStdout() {
		w = cmd.ErrOrStderr()
	}
	if f.outputFile != "" {
		file, createErr := os.Create(f.outputFile)
		if createErr != nil {
			return fmt.Errorf("--output-file: %w", createErr)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		w = file
	}
	result, err := watch.Trace{
		Selector: selector, Probe: !f.observeOnly, Timeout: f.timeout,
		Out: report.NewTrace(w, *f.format), Notify: notifier(cmd), Pcap: capture,
	}.Run(cmd.Context(), cluster)
	if err == nil {
		f.pcap.report(cmd, capture)
	}
	switch {
	case err != nil:
		return err
	case f.observeOnly:
		notice(cmd, "%v", result.Tally)
		if result.Outcome != "" {
			notice(cmd, "%s", result.Outcome)
		}
	case *f.format != output.Tree || f.outputFile != "":
		notice(cmd, "%s", result.Sentence)
		notice(cmd, "%s", result.Outcome)
	}
	if err = watch.Expectation(f.expect).Check(result); errors.Is(err, watch.ErrUnexpected) {
		return statusError{err, exitUnexpected}
	}
	return err
}

// parse checks all that can be checked without a cluster, and returns a selector
// that is yet to be resolved.
func (f *traceFlags) parse(args []string, t *target, hasPort bool) (s client.Selector, err error) {
	if err := f.takeArguments(args); err != nil {
		return s, err
	}
	for _, to := range []*string{&f.to.name, &f.to.ip} {
		if socket, err := netip.ParseAddrPort(*to); err == nil {
			if hasPort && f.port != int(socket.Port()) {
				return s, fmt.Errorf("%s has another port than --port %d: pass only one", *to, f.port)
			}
			*to, f.port, hasPort = socket.Addr().String(), int(socket.Port()), true
		}
	}
	if s.From, s.FromGroup, err = f.from.end(t.namespace); err != nil {
		return s, err
	}
	if s.To, s.ToGroup, err = f.to.end(t.namespace); err != nil {
		return s, err
	}
	if s.FromGroup, err = f.scopedSource(s.FromGroup, t); err != nil {
		return s, err
	}
	f.to.service = inNamespace(f.to.service, t.namespace)
	if s.Protocol, err = f.protocol(); err != nil {
		return s, err
	}
	switch expect := watch.Expectation(f.expect); {
	case expect != "" && expect != watch.Allow && expect != watch.Drop && expect != watch.Connect:
		return s, fmt.Errorf("--expect %q: use %s, %s or %s", f.expect, watch.Allow, watch.Drop, watch.Connect)
	case expect == watch.Connect && f.observeOnly:
		return s, errors.New("--expect connect tests a probe, and --observe-only sends none: pass only one")
	case f.timeout < 0:
		return s, fmt.Errorf("--timeout %v is negative", f.timeout)
	case hasPort && (f.port < 1 || f.port > 65535):
		return s, fmt.Errorf("--port %d: use a number from 1 to 65535", f.port)
	case hasPort && s.Protocol != policy.AnyProtocol && !s.Protocol.HasPorts():
		return s, fmt.Errorf("--port goes with tcp, udp or sctp: %s has no ports", s.Protocol)
	case f.observeOnly, s.FromGroup.External():
	case f.from == endFlags{} && s.FromGroup == nil:
		return s, errors.New("a probe needs a source: use 'trace deploy/NAME' or 'trace pod NAMESPACE/NAME', or pass --observe-only")
	case f.to == endFlags{}:
		return s, errors.New("a probe needs a destination: pass --to, --to-pod, --to-ip or --to-service, or --observe-only")
	case f.mayNameService():
	default:
		err = f.checkProbe(s.Protocol)
	}
	s.To.Port, s.ProbeSize, s.Family = uint16(f.port), uint32(f.size), f.family
	return s, err
}

// mayNameService reports whether the destination may be a Service, which has ports to choose from.
func (f *traceFlags) mayNameService() bool { return f.to.service != "" || f.to.name != "" }

func (f *traceFlags) checkProbe(proto policy.Protocol) error {
	switch {
	case proto == policy.AnyProtocol:
		return errors.New("a probe needs one protocol: pass another --proto, or --observe-only")
	case proto.HasPorts() && f.port == 0:
		return fmt.Errorf("a probe over %s needs --port", proto)
	}
	return nil
}

// scopedSource applies -l to the source, and makes the Pods of -n the source of a trace that names no end.
func (f *traceFlags) scopedSource(source *client.Group, t *target) (*client.Group, error) {
	name := reach.Name{Ref: policy.Ref{Namespace: t.namespace}}
	switch unnamed := (endFlags{}); {
	case t.selector == "" && (t.namespace == "" || f.from != unnamed || f.to != unnamed || !f.observeOnly):
		return source, nil
	case source != nil:
		name = source.Name
	case f.from != unnamed:
		return nil, errors.New("-l picks the source's Pods, and the source is one Pod or address already: pass only one")
	}
	name, err := name.Narrowed(t.selector)
	return client.Named(name), err
}

// inScope applies -n to a resolved selector that has no end in that namespace: the end that is left out becomes its Pods.
func (f *traceFlags) inScope(cmd *cobra.Command, t *target, cluster *client.Cluster, s client.Selector) (client.Selector, error) {
	pods := client.Named(reach.Name{Ref: policy.Ref{Namespace: t.namespace}})
	switch unnamed := (endFlags{}); {
	case t.namespace == "" || slices.Contains(s.Namespaces(), t.namespace):
		return s, nil
	case f.from == unnamed:
		s.FromGroup = pods
	case f.to == unnamed:
		s.ToGroup = pods
	default:
		t.warnOutside(cmd)
		return s, nil
	}
	return cluster.Resolve(cmd.Context(), s)
}

func (f *traceFlags) takeArguments(args []string) error {
	var named endFlags
	switch {
	case len(args) == 0:
		return nil
	case len(args) == 1 && args[0] != "pod" && args[0] != "ip" && args[0] != "":
		named.name = args[0]
	case len(args) == 2 && args[0] == "pod":
		named.pod = args[1]
	case len(args) == 2 && args[0] == "ip":
		named.ip = args[1]
	default:
		return errors.New("use 'trace pod NAMESPACE/NAME', 'trace ip ADDRESS' or 'trace KIND/NAME', and --to for the destination")
	}
	switch (endFlags{}) {
	case f.from:
		f.from = named
	case f.to:
		f.to = named
	default:
		return fmt.Errorf("%s is a third end: the flags already name a source and a destination", args[len(args)-1])
	}
	return nil
}

func (f *traceFlags) protocol() (policy.Protocol, error) {
	switch {
	case f.proto != "":
		return policy.ParseProtocol(f.proto)
	case f.observeOnly, f.mayNameService():
		return policy.AnyProtocol, nil
	}
	return f.probeProtocol(), nil
}

// probeProtocol is that of a probe without --proto.
func (f *traceFlags) probeProtocol() policy.Protocol {
	if f.port != 0 {
		return policy.TCP
	}
	return policy.ICMP
}

func (e endFlags) end(namespace string) (flow.End, *client.Group, error) {
	address := cmp.Or(e.name, e.ip)
	if _, err := netip.ParseAddrPort(address); err == nil {
		return flow.End{}, nil, fmt.Errorf("%s: a trace cannot choose the source's port, so give only the address", address)
	}
	switch addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(address, "["), "]")); {
	case addr.Zone() != "":
		return flow.End{}, nil, fmt.Errorf("%q has a zone: give only the address", address)
	case err == nil:
		return flow.End{Addr: addr.Unmap()}, nil, nil
	case e.ip != "":
		return flow.End{}, nil, fmt.Errorf("%q is not an IP address", e.ip)
	case e.name != "":
		name, err := reach.ParseName(e.name, namespace)
		return flow.End{}, client.Named(name), err
	}
	return flow.End{Pod: policy.PodName(inNamespace(e.pod, namespace))}, nil, nil
}

// inNamespace puts a bare name into the namespace of -n, if there is one.
func inNamespace(name, namespace string) string {
	if name == "" || namespace == "" || strings.Contains(name, "/") {
		return name
	}
	return namespace + "/" + name
}

// watchInstead turns a probe from an External into a trace that only observes.
func (f *traceFlags) watchInstead(cmd *cobra.Command, s client.Selector) (client.Selector, error) {
	why := client.ExternalSourceError(s.Source())
	switch {
	case f.size != 0:
		return s, usagef("%w: leave out --size", why)
	case watch.Expectation(f.expect) == watch.Connect:
		return s, usagef("%w: use --expect %s or %s, which judge its own packets", why, watch.Allow, watch.Drop)
	case f.proto == "":
		s.Protocol = policy.AnyProtocol
	}
	notice(cmd, "%v: watching for its own packets", why)
	f.observeOnly = true
	return s, nil
}

func (f *traceFlags) resolve(cmd *cobra.Command, cluster *client.Cluster, s client.Selector) (client.Selector, error) {
	ctx := cmd.Context()
	// The source Pod is looked up first, so that its node gets the questions that follow.
	s, err := cluster.Resolve(ctx, s)
	if err == nil && f.to.service != "" {
		if s.ToService, err = cluster.Service(ctx, f.to.service); err == nil {
			s, err = cluster.Resolve(ctx, s)
		}
	}
	if err != nil || f.observeOnly {
		return s, err
	}
	if s.FromGroup.External() {
		return f.watchInstead(cmd, s)
	}
	if f.mayNameService() && s.ToService != nil {
		if s, err = choosePort(s); err != nil {
			return s, err
		}
	} else if f.mayNameService() {
		if f.proto == "" {
			s.Protocol = f.probeProtocol()
		}
		if err := f.checkProbe(s.Protocol); err != nil {
			return s, usageError(err)
		}
	}
	if err = s.CanProbe(); err != nil && s.FromPod == nil && s.FromGroup == nil {
		return s, fmt.Errorf("%w: name the Pod, or pass --observe-only", err)
	}
	return s, err
}

// choosePort fills in what a probe to a Service leaves out. A port that the
// Service does not declare is kept: the trace then shows how it is dropped.
func choosePort(s client.Selector) (client.Selector, error) {
	service := s.ToService
	switch ports := service.Select(s.Protocol, s.To.Port); {
	case len(ports) == 1:
		s.Protocol, s.To.Port = ports[0].Protocol, ports[0].Port
	case s.To.Port != 0 && s.Protocol == policy.AnyProtocol:
		s.Protocol = policy.TCP
	case len(service.Ports) == 0 && s.To.Port == 0:
		return s, usagef("%s declares no port: pass --port", s.Destination())
	case s.To.Port == 0 && (s.Protocol == policy.AnyProtocol || s.Protocol.HasPorts()):
		declared := text.Join(service.Ports, ", ", func(p client.ServicePort) string { return fmt.Sprintf("%s/%d", p.Protocol, p.Port) })
		return s, usagef("%s has %s: choose with --port and --proto", s.Destination(), declared)
	}
	return s, nil
}
