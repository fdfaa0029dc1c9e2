/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* What a program knows about the current packet. */
#pragma once

#include "headers.h"

#define NS_PER_SECOND 1000000000LL

/* What a layer decided, and why. */
struct decision {
	set_id_t set;
	enum reason reason;
	__u16 rule;
};

/* What rules are matched against: a flow as its initiator opened it. */
struct query {
	class_id_t class_id;
	struct address peer;
	port_t port;
	proto_t proto;
	flag_t egress;
	/* Rules may name ports of the peer. Those of the Pod itself are resolved by the agent. */
	flag_t named_ports;
	/* The layer was already asked without the audited objects, so a pass is not reported or counted. */
	flag_t again;
	/* The peer is not known, so only a rule for every address matches. */
	flag_t any_peer;
};

/* What becomes of an overlay Pod's packet besides policy. */
enum __attribute__((packed)) nat_path {
	/* It stays as it is, and needs a route within the Vpc. */
	PATH_PLAIN,
	/* It is translated by an entry of ct_map, or by one that it gets once policy allows it. */
	PATH_KNOWN,
	PATH_NEW,
	/* It leads nowhere. */
	PATH_SERVICE_MISS,
	PATH_NO_BACKEND,
	PATH_NO_PORT,
};

struct translation {
	/* That of the packet as it arrived, or of the flow that an ICMP error quotes. */
	struct ct_key key;
	struct nat_entry to;
	/* The Service that it goes to, or zero. */
	struct vpc_service service;
	enum nat_path path;
};

/* The most pairs that one new flow evicts. */
#define MAX_VICTIMS 2

/* A search for room in conntrack. Were it on the stack, Linux 6.18 would verify the search once for each of its values. */
struct reclaim {
	/* The table's use, in halves of a band and in bands. */
	__u32 half_bands, reached;
	__u32 freed;
};

struct packet {
	/* From the coarse clock, which costs a fraction of the exact one. */
	mono_ns_t now;
	/* A copy, since the agent may replace the map's element at any time. */
	struct endpoint self;
	ifindex_t ifindex;
	/* The peer, once a flow is being judged. */
	struct member peer;
	/* The Service that it goes to, or zero. */
	struct service service;
	/* The flow being judged, and the copy for Kubernetes's layers, which may be aimed at a backend. */
	struct query query, netpol_query;
	/* The latest decision, and the last one that an enforced layer made. */
	struct decision decision, enforced;
	struct flow flow;
	/* Room for another flow's key within one function, which the stack lacks. */
	struct flow spare;
	/* The real peer that this packet shows. visit.real is the one that is judged, which may be an entry's. */
	struct real_peer seen;
	/* Likewise for visit.dialled. */
	struct dialled seen_dialled;
	struct headers headers;
	struct translation nat;
	/* The latest judgement let the packet pass with an audit verdict. */
	flag_t audited;
	/* The packet has no route, so it drops even if policy allows it, and must leave conntrack alone. */
	flag_t unroutable;
	/* The program only observes, so every drop is reported as an audit verdict. */
	flag_t observing;
	/* Its verdict is left for after_nat. */
	flag_t deferred;
	enum parsed parsed;
	struct reclaim reclaim;
	/* The pairs that make room for its flow. */
	__u32 victim_count;
	struct flow victims[MAX_VICTIMS];
	struct visit visit;
};

/*
 * A packet lives in a map, not on the stack. It would not fit there, and the
 * verifier does not track a map's contents, so paths that differ only in them
 * are verified once. TC programs run with bottom halves off and do not nest.
 * The netfilter program and ct_overdue have elements of their own, since TC programs may interrupt them.
 * Names that start with an underscore are neither pinned nor listed.
 */
MAP(_packet, PERCPU_ARRAY, index_t, struct packet, 3, 0);

/* The elements of _packet. */
enum scratch {
	SCRATCH_TC,
	SCRATCH_NETFILTER,
	SCRATCH_OVERDUE,
};

/*
 * Global functions are verified once, apart from their callers. In return they
 * must check their pointers for NULL and return a scalar. Calls nest at most
 * eight deep and share 512 bytes of stack, which Linux 6.1 hands out in steps of
 * 32. A test holds both to a budget. To save stack, keep state in struct packet,
 * and do not inline a function with large locals into one that makes deep calls.
 */
#define __global __attribute__((noinline))

static __always_inline bool is_egress(const struct packet *p)
{
	return p->visit.hook == POLICY_HOOK_POD_EGRESS;
}

static __always_inline bool is_translated(const struct packet *p)
{
	return p->nat.path == PATH_KNOWN || p->nat.path == PATH_NEW;
}

/* Reports whether the packet comes back along a translated flow. Nobody could open a flow that way. */
static __always_inline bool is_translated_reply(const struct packet *p)
{
	return is_translated(p) && p->nat.to.action == NAT_REVERSE;
}

/* Reports whether a direction has a tier or NetworkPolicy. */
static __always_inline bool has_kubernetes_layer(const struct stance *layers)
{
	return layers->admin | layers->netpol | layers->baseline;
}

static __always_inline bool older_than(mono_ns_t then, mono_ns_t now, __u32 seconds)
{
	/* Signed, because another CPU may have read the clock after this one. */
	return (__s64)(now - then) > seconds * NS_PER_SECOND;
}
