/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Carries the ports of a first fragment over to the later ones. */
#pragma once

#include "event.h"
#include "parse.h"

static __always_inline struct frag_key frag_key(const struct packet *p)
{
	return (struct frag_key){
		.vpc_id = p->flow.scope,
		.saddr = ipv4_of(p->flow.saddr),
		.daddr = ipv4_of(p->flow.daddr),
		.id = p->headers.ip.id,
		.proto = p->flow.proto,
	};
}

static __always_inline struct frag6_key frag6_key(const struct packet *p)
{
	return (struct frag6_key){
		.vpc_id = p->flow.scope,
		.saddr = p->flow.saddr,
		.daddr = p->flow.daddr,
		.id = p->headers.ip.id,
		.proto = p->headers.ip.fragment_proto,
	};
}

/* Gives a later fragment its ports. It changes no map, so it may precede the source check. */
__global int frag_recover(struct packet *p)
{
	struct frag_entry *first;

	/* A fragment that overlaps the transport header would rewrite what was judged (RFC 1858). */
	if (!p || p->visit.fragment_offset < transport_size(&p->flow))
		return 0;

	if (is_ipv4(p->flow.daddr))
		first = bpf_map_lookup_elem(&ipv4_frag_map, (struct frag_key[]){frag_key(p)});
	else
		first = bpf_map_lookup_elem(&ipv6_frag_map, (struct frag6_key[]){frag6_key(p)});
	if (!first || older_than(first->last_seen_ns, p->now, LIFETIME_FRAGMENT))
		return 0;

	if (!is_ipv4(p->flow.daddr))
		p->flow.proto = first->_proto;
	p->flow.sport = first->sport;
	p->flow.dport = first->dport;
	p->flow.icmp_type = first->icmp_type;
	p->parsed = PARSED_PORTS;
	return 0;
}

/* Records the ports of a first fragment, and reports whether it could. */
__global bool frag_record(const struct packet *p)
{
	struct frag_entry first;

	if (!p)
		return false;
	first = (struct frag_entry){
		.last_seen_ns = p->now,
		.sport = p->flow.sport,
		.dport = p->flow.dport,
		.icmp_type = p->flow.icmp_type,
		._proto = p->flow.proto,
	};
	if (is_ipv4(p->flow.daddr))
		return !bpf_map_update_elem(&ipv4_frag_map, (struct frag_key[]){frag_key(p)}, &first, BPF_ANY);
	return !bpf_map_update_elem(&ipv6_frag_map, (struct frag6_key[]){frag6_key(p)}, &first, BPF_ANY);
}

/* Takes the step of a fragment whose ports are known. */
static __always_inline void frag_track(struct packet *p)
{
	if (p->visit.fragment_offset)
		step(p, REASON_FRAG_RECOVERED, VERDICT_PASS);
	else if (p->visit.more_fragments && frag_record(p))
		step(p, REASON_FRAG_RECORDED, VERDICT_PASS);
}
