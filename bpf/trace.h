/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Matches a packet against the armed traces, before any event exists. */
#pragma once

#include "conntrack.h"

enum trace_match {
	TRACE_NONE,
	TRACE_FORWARD,
	TRACE_BACKWARD,
};

static __always_inline bool addr_matches(ipv4_t want, ipv4_t addr)
{
	return !want || want == addr;
}

static __always_inline enum trace_match flow_matches(const struct trace_filter *f, const struct ct_key *flow,
						     ipv4_t saddr, ipv4_t daddr, bool ports_known)
{
	/* A packet without ports may belong to the flow, and its drop is worth seeing. */
	bool any_port = !f->has_port || !ports_known;

	if (f->has_proto && f->proto != flow->proto)
		return TRACE_NONE;
	if (addr_matches(f->saddr, saddr) && addr_matches(f->daddr, daddr) && (any_port || f->port == flow->dport))
		return TRACE_FORWARD;
	if (addr_matches(f->saddr, daddr) && addr_matches(f->daddr, saddr) && (any_port || f->port == flow->sport))
		return TRACE_BACKWARD;
	return TRACE_NONE;
}

__global enum trace_match trace_slot_matches(const struct packet *p, __u32 slot)
{
	const struct trace_filter *f = bpf_map_lookup_elem(&trace_filter_map, &slot);
	enum trace_match match;
	bool ports_known;

	if (!p || !f || (f->vpc_id && f->vpc_id != p->flow.scope))
		return TRACE_NONE;

	/* Such a frame has no addresses, so it belongs to every trace of its Pod. */
	if (p->parsed == PARSED_NOT_IPV4)
		return (!f->saddr && !f->daddr) || f->saddr == p->self.addr || f->daddr == p->self.addr;

	ports_known = p->parsed == PARSED_PORTS;
	match = flow_matches(f, &p->flow, p->flow.saddr, p->flow.daddr, ports_known);
	/* A trace of a Pod shows what it sends under another address too. */
	if (!match && is_egress(p))
		match = flow_matches(f, &p->flow, p->self.addr, p->flow.daddr, ports_known);
	if (!match && p->seen.kind == PEER_MASQUERADED)
		match = flow_matches(f, &p->flow, p->seen.addr, p->flow.daddr, ports_known);
	if (!match && is_egress(p) && p->visit.real.kind == PEER_MASQUERADED)
		match = flow_matches(f, &p->flow, p->flow.saddr, p->visit.real.addr, ports_known);
	if (!match && p->has_quote)
		match = flow_matches(f, &p->quoted, p->quoted.saddr, p->quoted.daddr, true);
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
