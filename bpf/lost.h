/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Remembers the flows that got no pair or lost theirs, so that a denied reply can
 * say why. It keeps only a hash of each, and a newer one may take its slot. That
 * costs an explanation at most: no verdict depends on it.
 */
#pragma once

#include "conntrack.h"
#include "event.h"

/* The loader sets it, and sizes _ct_lost by it. */
const volatile __u32 _ct_lost_slots = 1;

struct lost_flow {
	__u32 fingerprint;
	/* In seconds of the monotonic clock. */
	__u32 until;
};

/* A flood evicts finished exchanges by the thousand, which must not displace the flows that await a reply. */
struct lost_slot {
	struct lost_flow unfinished, finished;
};

MAP(_ct_lost, ARRAY, index_t, struct lost_slot, 1, 0);

static __always_inline struct lost_slot *lost_slot(const struct flow *key, __u32 *fingerprint)
{
	__u64 hash = ct_hash(key, 0);
	index_t slot;

	*fingerprint = hash >> 32;
	slot = (__u32)hash % _ct_lost_slots;
	return bpf_map_lookup_elem(&_ct_lost, &slot);
}

/* Remembers a flow by the key of its replies, for as long as its pair would have waited for one. */
__global int lost_record(const struct flow *request, bool finished, mono_ns_t now)
{
	struct lost_flow flow;
	struct lost_slot *slot;
	struct flow reply;

	if (!request)
		return 0;
	reply = ct_twin_key(request);
	slot = lost_slot(&reply, &flow.fingerprint);
	flow.until = now / NS_PER_SECOND + ct_lifetime(reply.proto, CT_STATE_NEW);
	if (slot)
		*(finished ? &slot->finished : &slot->unfinished) = flow;
	return 0;
}

/* Reports whether the packet is the reply of a flow that lost_record was told of. */
__global bool is_lost_reply(const struct packet *p)
{
	const struct lost_slot *slot;
	__u32 fingerprint, second;

	if (!p || is_syn(p->visit.tcp_flags))
		return false;
	slot = lost_slot(&p->flow, &fingerprint);
	second = p->now / NS_PER_SECOND;
	return slot && ((slot->unfinished.fingerprint == fingerprint && second < slot->unfinished.until) ||
			(slot->finished.fingerprint == fingerprint && second < slot->finished.until));
}

/* Notes the time at which a Pod suffered from a lack of room. Its counters say how often it has. */
__global int lost_stamp(const struct packet *p)
{
	struct counters *c = p ? find_counters(p) : NULL;

	if (c)
		c->_no_room_ns = p->now;
	return 0;
}
