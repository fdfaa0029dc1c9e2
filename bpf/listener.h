/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Asks which ports a Pod listens on. The agent cannot enter a Pod's namespace, but a program can look into it. */
#pragma once

#include "parse.h"

/* A run holds off the CPU's packets, so it looks at no more ports than this. */
#define MAX_SEARCH_PORTS 1024

struct listener_search {
	struct address addr;
	/* The id by which the node's namespace knows the Pod's. */
	__u32 namespace_id;
	__u16 first_port, last_port;
	proto_t proto;
	__u8 _pad[7];
};

struct listener_walk {
	struct __sk_buff *skb;
	struct listener_search search;
	__u32 found;
};

static long try_port(__u32 i, struct listener_walk *w)
{
	const struct listener_search *s = &w->search;
	struct bpf_sock_tuple tuple = {};
	__u32 port = s->first_port + i;
	struct bpf_sock *sk;

	if (port > s->last_port)
		return 1;
	/* The verifier wants the tuple's size as a constant. */
	if (is_ipv4(s->addr)) {
		tuple.ipv4.daddr = ipv4_of(s->addr);
		tuple.ipv4.dport = bpf_htons(port);
		sk = s->proto == IPPROTO_TCP ? bpf_sk_lookup_tcp(w->skb, &tuple, sizeof(tuple.ipv4), s->namespace_id, 0) :
					       bpf_sk_lookup_udp(w->skb, &tuple, sizeof(tuple.ipv4), s->namespace_id, 0);
	} else {
		__builtin_memcpy(tuple.ipv6.daddr, &s->addr, sizeof(s->addr));
		tuple.ipv6.dport = bpf_htons(port);
		sk = s->proto == IPPROTO_TCP ? bpf_sk_lookup_tcp(w->skb, &tuple, sizeof(tuple.ipv6), s->namespace_id, 0) :
					       bpf_sk_lookup_udp(w->skb, &tuple, sizeof(tuple.ipv6), s->namespace_id, 0);
	}
	if (!sk)
		return 0;
	bpf_sk_release(sk);
	w->found = port;
	return 1;
}

/* Returns the first port of the search on which a socket takes new flows, or zero. */
static __always_inline int first_listener(struct __sk_buff *skb)
{
	struct listener_walk walk = {.skb = skb};

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &walk.search, sizeof(walk.search)))
		return 0;
	bpf_loop(MAX_SEARCH_PORTS, try_port, &walk, 0);
	return walk.found;
}
