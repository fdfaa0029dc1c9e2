package event

import (
	"cmp"
	"strconv"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/text"
)

// fault explains trouble that is not our policy's: a drop by the kernel, or a flow that
// was admitted and then failed. [expand] replaces the {placeholders}.
type fault struct {
	// brief stands for it in a narrow column.
	brief string
	// sentence says what happened and where, without a full stop.
	sentence string
	// advice is the next step, in whole sentences.
	advice string
}

const (
	backendMissReason = 207
	refusedReason     = 722
	unansweredReason  = 723
	dnsReason         = 725
)

// kernelFaults explains the causes of a kernel drop.
var kernelFaults = map[nodev1.EventCause]fault{
	nodev1.EventCause_EVENT_CAUSE_FIREWALL: {
		"netfilter", "Dropped by netfilter {place}{passage}",
		"A firewall rule did this, and not juneau's policy. Look {place} for a rule whose counter grows, with 'nft list ruleset' or '{iptables}-save -c'. Netfilter also drops new flows while its own conntrack table is full, which dmesg reports.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_ROUTE: {
		"no route", "No route to {daddr} {place}",
		"The route is missing, or is a blackhole. Run 'ip route get {daddr}' {place}. Routes to Pods come from the CNI, so look at its agent there.",
	},
	nodev1.EventCause_EVENT_CAUSE_TOO_BIG: {
		"too big", "Too big {place}: {size} bytes{mtu}",
		"Small packets pass, so connections open and then stall. Give the Pods an MTU that every link on the way can carry, less any tunnel's header, and let {ICMP} '{too big}' through. 'trace --size' tries a size.",
	},
	nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING: {
		"not listening", "Refused: nothing listens on {port} {place}",
		"The packet arrived, and policy is not at fault. Check the port that the client dials, and that the server has started.",
	},
	nodev1.EventCause_EVENT_CAUSE_LOOPBACK_ONLY: {
		"loopback only", "Refused: the server {place} listens on {port} on ::1 or 127.0.0.1 only",
		"Only the Pod itself can reach that address. Make the server listen on {any address}.",
	},
	nodev1.EventCause_EVENT_CAUSE_OTHER_FAMILY: {
		"other family", "Refused: the server {place} listens on {port} over {other family} only",
		"The client came over {family}. Make the server listen on both 0.0.0.0 and [::], or give its Service only {other family} in ipFamilies.",
	},
	nodev1.EventCause_EVENT_CAUSE_TARGET_PORT: {
		"wrong targetPort", "Refused: nothing listens on {port} {place}, which is a Service's targetPort",
		"Set the Service's targetPort to the port on which the server listens, unless that server has yet to start.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS: noBackends,
	nodev1.EventCause_EVENT_CAUSE_ACCEPT_QUEUE_FULL: {
		"accept queue full", "Dropped {place}: the accept queue of {port} is full",
		"The server listens, but takes connections more slowly than they come. Look at its load and its CPU limit, and then at its backlog and net.core.somaxconn.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_NEIGHBOUR: {
		"no neighbour", "Dropped {place}: the next hop to {daddr} does not answer {ARP}",
		"The Pod or node at that address is gone or cut off, or the route is stale. Run 'ip route get {daddr}' and 'ip neigh' {place}.",
	},
	nodev1.EventCause_EVENT_CAUSE_REVERSE_PATH: {
		"reverse path", "Dropped {place} by the reverse path filter: the route back to {saddr} does not lead out of {interface}",
		"That route is missing, or traffic takes different ways there and back. Run 'ip route get {saddr}' {place}, and see the sysctl rp_filter.",
	},
	nodev1.EventCause_EVENT_CAUSE_BUFFER_FULL: {
		"buffer full", "Dropped {place}: the socket's receive buffer is full",
		"The program reads more slowly than packets come. Look at its load and its CPU limit, and then at its SO_RCVBUF.",
	},
	nodev1.EventCause_EVENT_CAUSE_QUEUE_FULL: {
		"queue full", "Dropped {place}: a queue of {interface} is full",
		"More is sent than the link, its traffic shaping or the CPU can take. Run 'tc -s qdisc' {place}, and look for a bandwidth annotation on the Pod.",
	},
	nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED: {
		"ttl exceeded", "Dropped {place}: its {TTL} ran out",
		"Unless this is a traceroute, the routes to {daddr} form a loop. Run 'ip route get {daddr}' on each node on the way.",
	},
	nodev1.EventCause_EVENT_CAUSE_OTHER_PROGRAM: {
		"tc program", "Dropped {place} by another tc program or filter on {interface}",
		"It is not one of juneau's. 'bpftool net' and 'tc filter show' list the others {place}.",
	},
	nodev1.EventCause_EVENT_CAUSE_MALFORMED: {
		"malformed", "Dropped {place}: a header or checksum is wrong ({reason})",
		"Look at the sender. If only traffic through a tunnel suffers, try turning that device's checksum offload off.",
	},
}

var (
	otherKernelFault = fault{
		"", "Dropped by the kernel {place}{passage}: {reason}{function}",
		"This is the kernel's own name for it, which include/net/dropreason-core.h of Linux describes. Juneau's policy is not at fault.",
	}
	noBackends = fault{
		"no ready backend", "Refused: no ready backend behind {target}",
		"kube-proxy rejects a Service that has no endpoints. Check its selector, its port and its Pods' readiness.",
	}
)

// refusals explains the causes of a refused flow. Without a cause, the answer was a TCP reset.
var refusals = map[nodev1.EventCause]fault{
	0: {
		"refused", "Refused: {target} answered with a reset",
		"Nothing listens there, or a firewall on the way rejects with a reset. If the server is a Pod, its node's kernel drop says which.",
	},
	nodev1.EventCause_EVENT_CAUSE_NOT_LISTENING: {
		"refused", "Refused: {target} answered that the port is closed",
		"Nothing listens there, or a firewall of that host rejects the flow. If the server is a Pod, its node's kernel drop says which.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS: noBackends,
	nodev1.EventCause_EVENT_CAUSE_TOO_BIG: {
		"too big", "Too big for {sender}, which says so with {ICMP}, on the way to {target}{mtu}",
		"A TCP sender that gets this error sends smaller packets from then on. If it keeps coming, lower the Pods' MTU.",
	},
	nodev1.EventCause_EVENT_CAUSE_MALFORMED: {
		"malformed", "Rejected by {sender} with {ICMP} 'parameter problem', on the way to {target}",
		"It found fault with the packet's IP header. Look at the sender's IP options or extension headers.",
	},
	nodev1.EventCause_EVENT_CAUSE_REJECTED: {
		"rejected", "Rejected by {sender} with {ICMP} '{icmp}', on the way to {target}",
		"A firewall rule there rejects the flow, and not juneau's policy. Look for it with 'nft list ruleset' or '{iptables}-save -c'.",
	},
	nodev1.EventCause_EVENT_CAUSE_UNREACHABLE: {
		"unreachable", "Refused: {sender} cannot reach {target}, and says so with {ICMP} '{icmp}'",
		"It has no route, or the next hop does not answer. The Pod at that address may be gone.",
	},
	nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED: {
		"ttl exceeded", "Refused: the {TTL} ran out at {sender}, on the way to {target}",
		kernelFaults[nodev1.EventCause_EVENT_CAUSE_TTL_EXCEEDED].advice,
	},
}

var (
	unanswered = fault{
		"unanswered", "Unanswered: no answer from {target} came back",
		"Policy let the request pass here. A trace shows how far it gets, and where its answer ends.",
	}
	reset = fault{
		"reset", "Reset: {sender} broke off a connection on {service}",
		"The connection had been made. A program closed it with data unread or crashed, or something on the way forgot it, such as a NAT after a long idle time.",
	}
)

// lookupFaults explains the causes of a failed DNS lookup.
var lookupFaults = map[nodev1.EventCause]fault{
	nodev1.EventCause_EVENT_CAUSE_NXDOMAIN: {
		"no such name", "Lookup of {name} failed: {server} knows no such name (NXDOMAIN)",
		"Check the spelling. A Service of another namespace needs NAME.NAMESPACE, and a headless Service has a name only while it has a ready Pod.",
	},
	nodev1.EventCause_EVENT_CAUSE_SERVFAIL: {
		"server failure", "Lookup of {name} failed: {server} could not answer it (SERVFAIL)",
		"The DNS server was reached. Read its log: it may not reach the API server or the servers that it forwards to, or the name's own servers may be at fault.",
	},
	nodev1.EventCause_EVENT_CAUSE_DNS_REFUSED: {
		"query refused", "Lookup of {name} failed: {server} refused the query",
		"The DNS server was reached, and does not serve this name, this client or this kind of query. Check its zones and access rules, and the Pod's dnsPolicy.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_ADDRESS: {
		"no address", "Lookup of {name} failed: {server} knows the name, but no address for it",
		"The name has no {type} record, or is an alias of one that has none. Check its records, or the externalName of its Service.",
	},
	nodev1.EventCause_EVENT_CAUSE_NO_ANSWER: {
		"no answer", "Lookup of {name} got no answer from {server}",
		"Policy let the query pass here. Check that the DNS server is up and that its own policy admits this Pod. A trace of port 53 shows how far the query gets.",
	},
	nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED: {
		"lookup dropped", "Lookup of {name} got no answer from {server}",
		"The Pod cannot look up names there until its egress to the DNS server is allowed, on port 53 of both UDP and TCP. The drop has an event of its own.",
	},
}

var otherLookupFault = fault{"dns failed", "Lookup of {name} at {server} failed", "Read the DNS server's log."}

// IsFault reports whether an event tells of trouble other than a verdict of our policy.
func IsFault(e *nodev1.Event) bool {
	kind := ReasonOf(e).Kind
	return kind == Kernel || kind == Fail
}

// IsAdmission reports whether an event only says that a flow was let in.
func IsAdmission(e *nodev1.Event) bool {
	return ReasonOf(e).Kind.Admits() && e.GetVerdict() != nodev1.Verdict_VERDICT_DROP && e.GetVerdict() != nodev1.Verdict_VERDICT_AUDIT
}

func faultOf(e *nodev1.Event) fault {
	switch {
	case ReasonOf(e).Kind == Kernel:
		return cmp.Or(kernelFaults[e.GetCause()], otherKernelFault)
	case e.GetReason() == refusedReason:
		return cmp.Or(refusals[e.GetCause()], refusals[0])
	case e.GetReason() == unansweredReason:
		return unanswered
	case e.GetReason() == dnsReason:
		return cmp.Or(lookupFaults[e.GetCause()], otherLookupFault)
	}
	return reset
}

// FaultBrief stands for an event that [IsFault] in a word or two, and the name of a failed lookup. It is safe for a terminal.
func FaultBrief(e *nodev1.Event) string {
	return text.Safe(cmp.Or(faultOf(e).brief, e.GetKernelReason()) + prefixed(": ", e.GetDnsName()))
}

// FaultSentence says what happened to an event that [IsFault], and where. It is safe for a terminal:
//
//	Dropped by netfilter on worker-2, while forwarding. Calico also enforces policy there.
func FaultSentence(node string, e *nodev1.Event) string {
	s := expand(faultOf(e).sentence, node, e) + "."
	if note := strings.TrimSuffix(e.GetNote(), "."); note != "" {
		s += " " + note + "."
	}
	return text.Line(s)
}

// KernelFacts gives a kernel drop in the kernel's own words. It is safe for a terminal.
func KernelFacts(e *nodev1.Event) string {
	return text.Line("The kernel calls it " + e.GetKernelReason() + prefixed(", in ", e.GetKernelFunction()) + prefixed(", at ", e.GetInterface()) + ".")
}

// NotesOn is [Notes] for an event that [IsFault], with the name of its node.
func NotesOn(node string, e *nodev1.Event) []string {
	return []string{text.Line(expand(faultOf(e).advice, node, e))}
}

// Refuses reports whether a drop, by the kernel or by a hook, is one that tells the client of a refusal.
func Refuses(e *nodev1.Event) bool {
	return e.GetReason() == backendMissReason || IsFault(e) && strings.HasPrefix(faultOf(e).sentence, "Refused")
}

func (f fault) clause(node string, e *nodev1.Event) string {
	s := expand(f.sentence, node, e)
	return strings.ToLower(s[:1]) + s[1:]
}

// expand replaces the placeholders of a fault's text. node may be empty.
func expand(s, node string, e *nodev1.Event) string {
	packet, opened := flow.OfPacket(e), flow.Of(e)
	return strings.NewReplacer(append(familyTerms(e),
		"{place}", Whereabouts(node, e), "{passage}", prefixed(", while ", PassageName(e.GetPassage())),
		"{interface}", cmp.Or(e.GetInterface(), "its interface"), "{reason}", e.GetKernelReason(), "{function}", prefixed(", in ", e.GetKernelFunction()),
		"{saddr}", packet.From.Addr.String(), "{daddr}", packet.To.Addr.String(), "{port}", packet.Service(),
		"{sender}", sender(e), "{target}", target(opened),
		"{service}", opened.Service(), "{size}", strconv.FormatUint(uint64(IPSize(e)), 10), "{mtu}", mtu(e), "{icmp}", ICMPErrorOf(e).name(),
		"{name}", e.GetDnsName(), "{type}", cmp.Or(e.GetDnsType(), "A"), "{server}", cmp.Or(e.GetService(), e.GetDstPod(), packet.To.Addr.String()),
	)...).Replace(s)
}

// target names where a flow goes: by its Pod, else by the Service that was dialled, else as an External or by its address.
func target(f flow.Flow) string {
	return cmp.Or(string(f.To.Pod), prefixed("Service ", f.Via), f.To.ExternalName(), f.To.Addr.String()) + " " + f.Service()
}

// Whereabouts says where the kernel dropped a packet, as in "on worker-2" or "in shop/db".
func Whereabouts(node string, e *nodev1.Event) string {
	if e.GetWhere() != nodev1.Place_PLACE_POD {
		return "on " + cmp.Or(node, "the node")
	}
	if e.GetPassage() == nodev1.Passage_PASSAGE_SENDING {
		return "in " + cmp.Or(e.GetSrcPod(), "the Pod")
	}
	return "in " + cmp.Or(e.GetDstPod(), "the Pod")
}

func prefixed(prefix, s string) string {
	if s == "" {
		return ""
	}
	return prefix + s
}

func mtu(e *nodev1.Event) string {
	if e.GetMtu() == 0 {
		return ""
	}
	return ", and the MTU" + prefixed(" of ", e.GetInterface()) + " is " + strconv.FormatUint(uint64(e.GetMtu()), 10)
}

// IPSize returns the size of an event's packet as an MTU counts it: without the Ethernet header.
func IPSize(e *nodev1.Event) uint32 {
	const ethernetHeader = 14
	return max(e.GetLength(), ethernetHeader) - ethernetHeader
}

// sender names who sent a packet. NAT gives a Service's address to every ICMP error about its flows.
func sender(e *nodev1.Event) string {
	from := flow.OfPacket(e).From
	if quoted, ok := flow.Quoted(e); ok && e.GetService() != "" && quoted.To.Addr == from.Addr {
		return "a host whose address NAT hides"
	}
	return from.String()
}
