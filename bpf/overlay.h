/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The steps that an overlay Pod's packet takes around policy: its route, and its translation. */
#pragma once

#include "fragment.h"
#include "path.h"
#include "rewrite.h"

/* Reports whether what a Pod sends has somewhere to go, and takes the steps of its Service. */
__global bool finds_way(struct __sk_buff *skb, struct packet *p)
{
	const struct nat_entry *to;

	if (!p)
		return false;
	if (p->nat.path == PATH_PLAIN)
		return usable_route(p, p->flow.daddr);
	to = &p->nat.to;
	if (p->nat.service.list)
		step_by(p, REASON_SERVICE_HIT, VERDICT_PASS, p->nat.service.list, NO_RULE);
	if (!is_translated(p))
		return false;
	if (p->nat.service.list && p->nat.path == PATH_NEW)
		step_by(p, REASON_BACKEND_SELECTED, VERDICT_PASS, p->nat.service.list, NO_RULE);
	if (!to->outside)
		return usable_route(p, address_of(to->new_daddr));
	if (!to->new_saddr)
		return false;
	if (!p->nat.service.list)
		return p->nat.path == PATH_KNOWN || !ends_on_node(skb, to->new_saddr, to->new_daddr);
	/* Anyone who writes a shared Service's endpoints could aim them at the tunnel. */
	return p->nat.key.proto != IPPROTO_UDP || !is_tunnel_port(to->new_dport);
}

/* Records a packet that policy has allowed in ct_map. If there is no room, it takes the step that drops it. */
__global bool nat_commit(struct packet *p)
{
	if (!p)
		return false;
	if (p->nat.path == PATH_NEW) {
		/* Without a pair, no reply would pass and nothing would evict the entries. */
		if (!ct_lookup(&p->flow) || !nat_install(p)) {
			step(p, REASON_NAT_FULL, VERDICT_DROP);
			return false;
		}
		if (p->nat.service.affinity_seconds)
			keep_backend(p);
	}
	nat_refresh(p);
	return true;
}

/* Takes the steps that say what the translation changes. */
__global int report_translation(struct packet *p)
{
	enum nat_action action;

	if (!p || p->nat.to.action == NAT_NONE)
		return 0;
	action = p->nat.to.action;
	if (has_quote(&p->headers))
		return step_by(p, REASON_ICMP_TRANSLATED, VERDICT_PASS, 0, NO_RULE);
	if (action == NAT_REVERSE) {
		/* The answers to a probe only leave the Vpc. */
		if (!is_egress(p) || !p->nat.to.outside)
			step(p, REASON_REVERSE_NAT, VERDICT_PASS);
		return 0;
	}
	if (action != NAT_SNAT)
		step(p, REASON_DNAT, VERDICT_PASS);
	if (p->nat.path == PATH_NEW && p->nat.to.new_sport != p->nat.key.sport)
		step(p, REASON_PORT_ALLOCATED, VERDICT_PASS);
	if (action != NAT_DNAT)
		step(p, REASON_SNAT, VERDICT_PASS);
	return 0;
}

/* Sends on what policy has allowed a Pod to send, and returns the action. */
__global int leave_pod(struct __sk_buff *skb, struct packet *p)
{
	if (!p)
		return TC_ACT_SHOT;
	if (p->nat.path == PATH_SERVICE_MISS || p->nat.path == PATH_NO_PORT) {
		step(p, p->nat.path == PATH_NO_PORT ? REASON_NAT_FULL : REASON_SERVICE_MISS, VERDICT_DROP);
		return TC_ACT_SHOT;
	}
	if (p->unroutable)
		return no_route(p);
	if (!is_translated(p))
		return forward(skb, p, usable_route(p, p->flow.daddr));

	if (!nat_commit(p))
		return TC_ACT_SHOT;
	if (!nat_rewrite(skb, p))
		return no_route(p);
	report_translation(p);
	if (p->nat.to.outside)
		return hand_to_node(skb, p);
	return forward(skb, p, usable_route(p, address_of(p->nat.to.new_daddr)));
}

/* Gives a reply the tuple that its Pod knows, in the packet and in p. */
__global bool nat_undo(struct __sk_buff *skb, struct packet *p)
{
	const struct nat_entry *to;
	struct flow *flow;

	if (!p || !nat_rewrite(skb, p))
		return false;
	/* Later fragments look for their ports under the addresses that they arrive with. */
	if (p->visit.more_fragments && !p->visit.fragment_offset)
		frag_record(p);
	to = &p->nat.to;
	p->visit.nat = (struct tuple){p->nat.key.saddr, p->nat.key.daddr, p->nat.key.sport, p->nat.key.dport};
	flow = &p->flow;
	if (has_quote(&p->headers)) {
		flow->saddr = address_of(translated_source(p));
		flow->daddr = address_of(to->new_daddr);
		p->visit.quote.daddr = address_of(to->new_saddr);
		p->visit.quote.sport = to->new_dport;
		p->visit.quote.dport = to->new_sport;
		flow = &p->headers.quoted;
	}
	flow->saddr = address_of(to->new_saddr);
	flow->daddr = address_of(to->new_daddr);
	flow->sport = to->new_sport;
	flow->dport = to->new_dport;
	return true;
}

/* Reports whether a packet may enter an overlay Pod if policy allows it: it is from the Vpc, a reply, or a probe. */
__global bool reaches_pod(struct __sk_buff *skb, struct packet *p)
{
	bool inside;

	if (!p)
		return false;
	inside = came_from_vpc(skb, p->self.vpc_id);
	if (p->self.translates)
		plan_ingress(skb, p, inside);
	if (!is_translated(p))
		return inside;
	return p->nat.to.action == NAT_NONE || nat_undo(skb, p);
}
