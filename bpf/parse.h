/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Reads a hook's packet into its flow and its visit. */
#pragma once

#include "packet.h"

static __always_inline enum parsed parse_from(enum source source, void *from, __u32 length, struct packet *p)
{
	enum parsed parsed = read_headers(source, from, length, p->visit.ether_type, &p->flow, &p->headers);
	const struct headers *h = &p->headers;
	struct visit *v = &p->visit;

	barrier();
	if (v->ether_type == ETH_P_IP)
		v->ip_id = h->ip.id;
	else
		v->fragment_id = h->ip.id;
	v->digest = h->digest;
	v->fragment_offset = h->ip.fragment_offset;
	v->more_fragments = h->ip.more_fragments;
	v->tcp_seq = h->tcp_seq;
	v->tcp_flags = h->tcp_flags;
	v->icmp_code = h->icmp_code;
	v->quote = h->quote;
	return parsed;
}

__global enum parsed parse(struct __sk_buff *skb, struct packet *p)
{
	return p ? parse_from(SOURCE_FRAME, skb, skb->len, p) : PARSED_NOT_IP;
}
