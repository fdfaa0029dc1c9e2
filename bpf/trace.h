/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Matches a packet against the armed traces, before any event exists. */
#pragma once

#include "conntrack.h"

enum trace_match {
	TRACE_NONE,
	TRACE_FORWARD,
	TRACE_BACKWARD,
};

/* Reports whether an address is a trace's end, which may have one of each family, or none to match any. */
static __always_inline bool addr_matches(ipv4_t want, struct address want6, const struct address *addr)
{
	if (!want && !is_set(want6))
		return true;
	return is_set(*addr) && (same_address(address_of(want), *addr) || same_address(want6, *addr));
}

/* Matches a flow whose addresses are replaced by these. */
__global enum trace_match flow_matches(const struct trace_filter *f, const struct flow *flow, const struct address *saddr,
				       const struct address *daddr, bool ports_known)
{
	bool any_port;

	if (!f || !flow || !saddr || !daddr)
		return TRACE_NONE;
	if (f->family && f->family != (is_ipv4(flow->daddr) ? 4 : 6))
		return TRACE_NONE;
	/* As in a rule, ICMP stands for ICMPv6 too. */
	if (f->has_proto && f->proto != flow->proto && !(f->proto == IPPROTO_ICMP && is_icmpv6(flow)))
		return TRACE_NONE;
	/* A packet without ports may belong to the flow, and its drop is worth seeing. */
	any_port = !f->has_port || !ports_known;
	if (addr_matches(f->saddr, f->saddr6, saddr) && addr_matches(f->daddr, f->daddr6, daddr) &&
	    (any_port || f->port == flow->dport))
		return TRACE_FORWARD;
	if (addr_matches(f->saddr, f->saddr6, daddr) && addr_matches(f->daddr, f->daddr6, saddr) &&
	    (any_port || f->port == flow->sport))
		return TRACE_BACKWARD;
	return TRACE_NONE;
}

/* Matches a packet by the tuple that it has beyond its hook. The Pod's own end stays as it is, unless both_ends is set. */
static __noinline enum trace_match translation_matches(const struct trace_filter *f, const struct packet *p, bool both_ends)
{
	const struct tuple *nat = &p->visit.nat;
	struct flow flow = has_quote(&p->headers) ? p->headers.quoted : p->flow;

	if (both_ends || is_egress(p)) {
		flow.daddr = address_of(nat->daddr);
		flow.dport = nat->dport;
	}
	if (both_ends || !is_egress(p)) {
		flow.saddr = address_of(nat->saddr);
		flow.sport = nat->sport;
	}
	return flow_matches(f, &flow, &flow.saddr, &flow.daddr, true);
}

/* Matches a packet as if its Pod's leased address were the Pod's own, whether or not the packet gets that far. */
static __noinline enum trace_match lease_matches(const struct trace_filter *f, const struct packet *p)
{
	const struct flow *flow = has_quote(&p->headers) ? &p->headers.quoted : &p->flow;
	struct address own = address_of(p->self.leased);

	return flow_matches(f, flow, is_egress(p) ? &own : &flow->saddr, is_egress(p) ? &flow->daddr : &own, p->parsed == PARSED_PORTS);
}

/* Reports whether a trace names a Pod, or names nobody. */
static __always_inline bool traces_pod(const struct trace_filter *f, const struct endpoint *pod)
{
	struct address source = either_address(f->saddr, f->saddr6), destination = either_address(f->daddr, f->daddr6);

	return !(is_set(source) || is_set(destination)) || is_own_address(pod, source) || is_own_address(pod, destination);
}

__global enum trace_match trace_slot_matches(const struct packet *p, __u32 slot)
{
	const struct trace_filter *f = bpf_map_lookup_elem(&trace_filter_map, &slot);
	const struct flow *flow, *quoted;
	enum trace_match match;
	struct address own;
	bool ports_known;

	if (!p || !f)
		return TRACE_NONE;
	/* A packet that crosses the edge of its Vpc is in Vpc default on the far side of the hook. */
	if (f->vpc_id && f->vpc_id != p->flow.scope)
		return f->vpc_id == DEFAULT_VPC && p->visit.nat.daddr && p->nat.to.outside ? translation_matches(f, p, true) : TRACE_NONE;
	flow = &p->flow;
	quoted = &p->headers.quoted;

	/* A frame without addresses belongs to every trace of its Pod. So does IPv6 that an overlay Pod has no address for. */
	if (!is_set(flow->daddr) || (p->self.overlay && !is_ipv4(flow->daddr)))
		return traces_pod(f, &p->self);

	ports_known = p->parsed == PARSED_PORTS;
	match = flow_matches(f, flow, &flow->saddr, &flow->daddr, ports_known);
	/* A trace of a Pod shows what it sends under another address too. */
	own = own_address(&p->self, flow->daddr);
	if (!match && is_egress(p))
		match = flow_matches(f, flow, &own, &flow->daddr, ports_known);
	if (!match && p->seen.kind == PEER_MASQUERADED)
		match = flow_matches(f, flow, &p->seen.addr, &flow->daddr, ports_known);
	if (!match && is_egress(p) && p->visit.real.kind == PEER_MASQUERADED)
		match = flow_matches(f, flow, &flow->saddr, &p->visit.real.addr, ports_known);
	if (!match && p->visit.nat.daddr)
		match = translation_matches(f, p, false);
	if (!match && !f->vpc_id && f->saddr && p->flow.endpoint && f->saddr == p->self.leased)
		match = lease_matches(f, p);
	if (!match && has_quote(&p->headers))
		match = flow_matches(f, quoted, &quoted->saddr, &quoted->daddr, true);
	return match;
}

/* Sets the visit's traces, and starts its clock if there are any. */
__global int trace_select(struct packet *p, armed_t armed)
{
	const struct ct_entry *entry;

	if (!p)
		return 0;
	/* Only its entry tells where the reply of a masqueraded flow is really going. */
	entry = is_egress(p) ? ct_lookup(&p->flow) : NULL;
	if (entry)
		p->visit.real = entry->real;

	for (__u32 slot = 0; slot < MAX_TRACES; slot++) {
		enum trace_match match;

		if (!(armed >> slot & 1))
			continue;
		match = trace_slot_matches(p, slot);
		if (match)
			p->visit.traces |= 1U << slot;
		/* At the Pod hooks, conntrack gives the direction instead. */
		if (match == TRACE_BACKWARD && p->visit.hook == POLICY_HOOK_VXLAN_INGRESS)
			p->visit.direction = FLOW_REPLY;
	}
	if (p->visit.traces)
		p->visit.time_ns = bpf_ktime_get_ns();
	return 0;
}
