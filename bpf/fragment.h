/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Carries the ports of a first fragment over to the later ones. */
#pragma once

#include "event.h"
#include "parse.h"

static __always_inline struct frag_key frag_key(const struct packet *p)
{
	return (struct frag_key){
		.vpc_id = p->flow.scope,
		.saddr = p->flow.saddr,
		.daddr = p->flow.daddr,
		.id = p->visit.ip_id,
		.proto = p->flow.proto,
	};
}

/* Gives a later fragment its ports. It changes no map, so it may precede the source check. */
static __always_inline void frag_recover(struct packet *p)
{
	struct frag_key key = frag_key(p);
	struct frag_entry *first;

	/* It would rewrite the header that was judged (RFC 1858). */
	if (p->visit.fragment_offset < transport_size(p->flow.proto))
		return;

	first = bpf_map_lookup_elem(&ipv4_frag_map, &key);
	if (!first || older_than(first->last_seen_ns, p->now, LIFETIME_FRAGMENT))
		return;

	p->flow.sport = first->sport;
	p->flow.dport = first->dport;
	p->flow.icmp_type = first->icmp_type;
	p->parsed = PARSED_PORTS;
}

/* Records a first fragment, and reports a later one that has its ports. */
static __always_inline void frag_track(struct packet *p)
{
	if (p->visit.fragment_offset) {
		step(p, REASON_FRAG_RECOVERED, VERDICT_PASS);
	} else if (p->visit.more_fragments) {
		struct frag_key key = frag_key(p);
		struct frag_entry first = {
			.last_seen_ns = p->now,
			.sport = p->flow.sport,
			.dport = p->flow.dport,
			.icmp_type = p->flow.icmp_type,
		};

		if (!bpf_map_update_elem(&ipv4_frag_map, &key, &first, BPF_ANY))
			step(p, REASON_FRAG_RECORDED, VERDICT_PASS);
	}
}
