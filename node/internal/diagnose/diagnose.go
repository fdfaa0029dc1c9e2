//go:build linux

// Package diagnose adds what the node knows to a fault that the programs report. The
// kernel says only that no socket took a packet, or that netfilter dropped it.
package diagnose

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/neighbour"
	"github.com/juneau-top/juneau-top/trace/pipeline"
)

const (
	// freshFor is how long an answer is reused, since a fault may repeat thousands of times a second.
	freshFor = time.Second
	// maxAnswers bounds the work of that time, as during a port scan. Later faults keep the kernel's own cause.
	maxAnswers = 1024
	// maxSearches does the same for searches of all a Pod's ports, which take some milliseconds each.
	maxSearches = 8
	// namedPorts is how many of a Pod's ports a note lists.
	namedPorts = 4
)

// Diagnoser implements pipeline.Config.Diagnose. It is safe for concurrent use.
type Diagnoser struct {
	Datapath *bpf.Datapath
	Enforcer *enforce.Enforcer
	Engines  *neighbour.Engines
	Log      *slog.Logger

	mu       sync.Mutex
	since    time.Time
	answers  map[pipeline.Fault]pipeline.Decision
	searches int
}

// Diagnose returns a fault's cause, and a note if there is more to say.
func (d *Diagnoser) Diagnose(f pipeline.Fault) pipeline.Decision {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.since) > freshFor {
		d.since, d.answers, d.searches = time.Now(), map[pipeline.Fault]pipeline.Decision{}, 0
	}
	answer, known := d.answers[f]
	if known {
		return answer
	}
	if len(d.answers) >= maxAnswers {
		return pipeline.Decision{Cause: f.Cause}
	}
	answer, err := d.examine(f)
	if err != nil {
		d.Log.Warn("look at a Pod's sockets", "pod", f.Pod, "error", err)
		answer = pipeline.Decision{Cause: f.Cause}
	}
	d.answers[f] = answer
	return answer
}

func (d *Diagnoser) examine(f pipeline.Fault) (pipeline.Decision, error) {
	found := pipeline.Decision{Cause: f.Cause}
	if f.Where == nodev1.Place_PLACE_POD {
		if f.Cause == nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING {
			return d.closedPort(f)
		}
		return found, nil
	}
	if service := d.emptyService(f); service != "" {
		found = pipeline.Decision{Cause: nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS, Note: "That is " + service}
	} else if f.Cause == nodev1.EventCause_EVENT_CAUSE_FIREWALL || f.Cause == nodev1.EventCause_EVENT_CAUSE_OTHER_PROGRAM {
		found.Note = d.otherEngines()
	}
	return found, nil
}

// emptyService names the Service that a fault's flow was for, if its port has no backend.
func (d *Diagnoser) emptyService(f pipeline.Fault) (name string) {
	d.Enforcer.View(func(m *policy.Model) {
		target, _ := m.Target(policy.Query{Peer: f.To.Addr(), Protocol: policy.Protocol(f.Protocol), Port: f.To.Port()})
		if target.Declared && len(target.Backends) == 0 {
			name = policy.Describe(target.Service.Ref())
			if vpc := target.Service.Vpc(); vpc != policy.DefaultVpc {
				name += ", which serves only the Pods of Vpc " + vpc
			}
		}
	})
	return name
}

func (d *Diagnoser) otherEngines() string {
	switch engines := d.Engines.List(); len(engines) {
	case 0:
		return ""
	case 1:
		return engines[0].GetName() + " also enforces policy there"
	default:
		return text.Join(engines, " and ", (*nodev1.PolicyEngine).GetName) + " also enforce policy there"
	}
}

// closedPort tells a server of the other family, one on the loopback address, and a wrong targetPort, from no server at all.
func (d *Diagnoser) closedPort(f pipeline.Fault) (pipeline.Decision, error) {
	closed := pipeline.Decision{Cause: f.Cause}
	ep, protocol, port := d.Enforcer.State().Endpoint(policy.PodName(f.Pod)), policy.Protocol(f.Protocol), f.To.Port()
	if ep == nil || protocol != policy.TCP && protocol != policy.UDP {
		return closed, nil
	}
	pod := sockets{d.Datapath.FindListener, ep.Link, protocol}
	// The order matters, since a server on a family's every address takes its loopback address too.
	for _, c := range []struct {
		cause nodev1.EventCause
		addrs []netip.Addr
	}{
		{f.Cause, []netip.Addr{f.To.Addr()}}, // The server has started since the drop.
		{nodev1.EventCause_EVENT_CAUSE_OTHER_FAMILY, []netip.Addr{otherAddress(ep.Pod, f.To.Addr())}},
		{nodev1.EventCause_EVENT_CAUSE_LOOPBACK_ONLY, []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}},
	} {
		if open, err := pod.takes(port, c.addrs...); open || err != nil {
			return pipeline.Decision{Cause: c.cause}, err
		}
	}
	if d.searches++; d.searches > maxSearches {
		return closed, nil
	}
	others, err := pod.list(f.To.Addr(), namedPorts)
	if len(others) == 0 {
		return closed, err
	}
	listens := text.Join(others, ", ", func(p uint16) string { return fmt.Sprint(protocol, "/", p) })
	if len(others) == namedPorts {
		listens = "ports such as " + listens
	}
	// Where the Pod declares the port, its server has more likely not started yet.
	declared := slices.ContainsFunc(ep.Pod.Ports, func(p policy.NamedPort) bool { return p.Protocol == protocol && p.Port == port })
	if services := d.servicesTo(ep.Name, protocol, f.To); len(services) > 0 && !declared {
		return pipeline.Decision{
			Cause: nodev1.EventCause_EVENT_CAUSE_TARGET_PORT,
			Note:  strings.Join(services, " and ") + " leads there, and the Pod listens on " + listens,
		}, nil
	}
	closed.Note = "The Pod listens on " + listens
	return closed, nil
}

// otherAddress returns a Pod's address in the family that addr is not of. If it has none, that
// is the unspecified address, which only a socket on every address takes.
func otherAddress(pod *policy.Pod, addr netip.Addr) netip.Addr {
	if addr.Is4() {
		return cmp.Or(policy.IPv6.First(pod.Addresses), netip.IPv6Unspecified())
	}
	return cmp.Or(policy.IPv4.First(pod.Addresses), netip.IPv4Unspecified())
}

// servicesTo names the Services that have a port of a Pod as a backend.
func (d *Diagnoser) servicesTo(pod policy.PodName, protocol policy.Protocol, backend netip.AddrPort) (names []string) {
	d.Enforcer.View(func(m *policy.Model) {
		for _, slice := range m.Slices {
			serves := func(p policy.NamedPort) bool { return p.Protocol == protocol && p.Port == backend.Port() }
			if slice.Namespace == pod.Namespace() && slices.ContainsFunc(slice.Ports, serves) && slices.Contains(slice.Ready, backend.Addr()) {
				names = append(names, policy.Describe(slice.ServiceRef()))
			}
		}
	})
	slices.Sort(names)
	return slices.Compact(names)
}
