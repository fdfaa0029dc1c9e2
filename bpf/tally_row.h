/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * The rows that say who talks to whom. The hooks and the drop watcher add to them,
 * and the agent takes them away every few seconds. None of these maps is pinned.
 */
#pragma once

#include "conntrack.h"

/* What may be true of a flow. Each is a count in a row, and a bit in a conntrack entry's _tallied. */
enum fact {
	FACT_OPENED,
	FACT_CONNECTED,
	FACT_REFUSED,
	FACT_UNANSWERED,
	FACT_RESET,
	FACT_REVOKED,
	FACT_AUDITED,
	/* These two are counted when they happen, since the flow may have no entry. */
	FACT_DENIED,
	FACT_KERNEL_DROPPED,
	FACTS,
};

/* The flows between a Pod and one peer, on one port. */
struct tally_key {
	endpoint_id_t endpoint;
	vpc_id_t scope;
	/* The client before any masquerade, and what it dialled. */
	struct address client, server;
	/* Zero unless the hook saw where NAT sent the flow. In a server's row, that is the Pod itself. */
	struct address backend;
	port_t backend_port;
	port_t port;
	proto_t proto;
	/* The endpoint is the client. */
	flag_t outgoing;
	/* The client is the node itself. */
	flag_t from_node;
	/* The row sums what had no room, and only endpoint and outgoing apply. */
	flag_t overflow;
	__u32 generation;
	__u32 _pad;
};

struct tally {
	/* From the client, and to it. */
	__s64 sent, received;
	__u64 handshake_us;
	/* Negative where a late answer takes back a failure that an earlier row had counted. */
	__s32 flows[FACTS];
	/* In an overflow row: how many other rows its Pod has begun in that role. */
	__u32 rows;
};

/* The agent starts a new generation, and then takes the rows of the old one, which nothing adds to any more. */
struct tally_round {
	__u32 generation, rows;
};

#define TALLY_ROWS 32768
/* A Pod gets this many rows in each role. It gets more, up to the second number, while half of the map is free. */
#define TALLY_ROWS_ASSURED 16
#define TALLY_ROWS_MOST 4096

MAP(_tallies, HASH, struct tally_key, struct tally, TALLY_ROWS, 0);
MAP(_tally_round, ARRAY, index_t, struct tally_round, 1, 0);

#define DROPPED_SETS 16384
#define DROPPED_WAYS 4

struct dropped_flow {
	__u32 fingerprint;
	/* In seconds of the monotonic clock. */
	__u32 until;
};

struct dropped_set {
	struct dropped_flow ways[DROPPED_WAYS];
};

/* The flows that were dropped lately, by hash. An LRU map would cost a flood a lock for each packet. */
MAP(_dropped_flows, ARRAY, index_t, struct dropped_set, DROPPED_SETS, 0);

/*
 * Reports whether this is a flow's first drop. salt tells apart connections that reuse
 * a tuple. A flow is forgotten once it has been silent for as long as conntrack would wait.
 */
static __noinline bool is_first_drop(const struct flow *request, __u32 salt, mono_ns_t now)
{
	__u64 hash = ct_hash(request, salt);
	__u32 second = now / NS_PER_SECOND, fingerprint = hash >> 32;
	index_t slot = hash % DROPPED_SETS;
	struct dropped_set *set = bpf_map_lookup_elem(&_dropped_flows, &slot);
	struct dropped_flow *way;
	bool first = true;

	if (!set)
		return false;
	way = &set->ways[0];
	for (__u32 i = 0; i < DROPPED_WAYS; i++) {
		if (set->ways[i].fingerprint == fingerprint) {
			way = &set->ways[i];
			first = way->until <= second;
			break;
		}
		if (set->ways[i].until < way->until)
			way = &set->ways[i];
	}
	*way = (struct dropped_flow){fingerprint, second + ct_lifetime(request->proto, CT_STATE_NEW)};
	return first;
}

/* Fills in the key of the row for a flow, given as its request's conntrack key and what NAT hides of it. */
__global int tally_key_of(struct tally_key *key, const struct flow *request, const struct real_peer *real,
			  const struct dialled *dialled)
{
	if (!key || !request || !real || !dialled)
		return 0;
	*key = (struct tally_key){
		.endpoint = request->endpoint,
		.scope = request->scope,
		.client = real->kind == PEER_MASQUERADED ? real->addr : request->saddr,
		.server = request->daddr,
		.port = has_ports(request->proto) ? request->dport : 0,
		.proto = request->proto,
		.outgoing = request->hook == POLICY_HOOK_POD_EGRESS,
		.from_node = real->kind == PEER_OWN_NODE,
	};
	if (real->kind == PEER_BACKEND || real->kind == PEER_VPC_BACKEND) {
		key->backend = real->addr;
		key->backend_port = real->port;
	} else if (is_set(dialled->addr)) {
		key->backend = key->server;
		key->backend_port = key->port;
		key->server = dialled->addr;
		key->port = dialled->port;
	}
	return 0;
}

static __always_inline struct tally *tally_begin(const struct tally_key *key)
{
	static const struct tally empty;

	bpf_map_update_elem(&_tallies, key, &empty, BPF_NOEXIST);
	return bpf_map_lookup_elem(&_tallies, key);
}

/* Returns the row of a flow that is given as for tally_key_of, or its Pod's overflow row if the Pod has had its share. */
static __noinline struct tally *tally_row(const struct flow *request, const struct real_peer *real, const struct dialled *dialled)
{
	struct tally_round *round = only(_tally_round);
	struct tally *row, *overflow;
	struct tally_key key = {};
	__u32 generation;

	if (!round)
		return NULL;
	tally_key_of(&key, request, real, dialled);
	key.generation = generation = round->generation;
	row = bpf_map_lookup_elem(&_tallies, &key);
	if (row)
		return row;

	/* One key serves both rows in turn, to save stack. */
	key = (struct tally_key){.endpoint = key.endpoint, .outgoing = key.outgoing, .overflow = true, .generation = generation};
	overflow = bpf_map_lookup_elem(&_tallies, &key) ?: tally_begin(&key);
	if (!overflow || overflow->rows >= (round->rows < TALLY_ROWS / 2 ? TALLY_ROWS_MOST : TALLY_ROWS_ASSURED))
		return overflow;
	__sync_fetch_and_add(&overflow->rows, 1);
	__sync_fetch_and_add(&round->rows, 1);
	tally_key_of(&key, request, real, dialled);
	key.generation = generation;
	return tally_begin(&key) ?: overflow;
}
