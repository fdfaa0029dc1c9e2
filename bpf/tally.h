/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Counts flows into the rows of tally_row.h.
 *
 * A conntrack pair already knows its outcome and its bytes, so no packet of an admitted
 * flow does anything here. Each entry remembers how much of it has been counted. The
 * agent has the rest counted every few seconds, and the hooks do so before a pair goes.
 */
#pragma once

#include "tally_row.h"

/* _tallied holds the bytes in its low bits, and above them a bit for each fact. */
#define TALLIED_BYTE_BITS 56
#define TALLIED_BYTES ((1ULL << TALLIED_BYTE_BITS) - 1)
#define FACT(name) (1ULL << FACT_##name)

/* Returns what is true of a flow now, as bits. */
static __always_inline __u64 facts_of(proto_t proto, const struct ct_entry *request)
{
	/* A flow that was once revoked or audited stays counted as such. */
	__u64 facts = request->_tallied >> TALLIED_BYTE_BITS & (FACT(REVOKED) | FACT(AUDITED));

	facts |= (__u64)(request->revoked & 1) << FACT_REVOKED | (__u64)(request->audited & 1) << FACT_AUDITED;
	/* Outside TCP, silence is no failure: many streams run one way. */
	if (proto != IPPROTO_TCP && request->state == CT_STATE_ESTABLISHED)
		return facts | FACT(OPENED) | FACT(CONNECTED);
	switch (request->outcome) {
	case OUTCOME_NONE:
		/* A connection that was picked up midway only adds its bytes. */
		return proto == IPPROTO_TCP ? facts : facts | FACT(OPENED);
	case OUTCOME_WAITING:
		return facts | FACT(OPENED);
	case OUTCOME_UNANSWERED:
		return facts | FACT(OPENED) | FACT(UNANSWERED);
	case OUTCOME_REFUSED:
		return facts | FACT(OPENED) | FACT(REFUSED);
	case OUTCOME_CONNECTED:
		return facts | FACT(OPENED) | FACT(CONNECTED);
	default:
		return facts | FACT(OPENED) | FACT(CONNECTED) | FACT(RESET);
	}
}

/* Adds the difference between two sets of facts to a row. */
__global int tally_facts(struct tally *row, __u64 was, __u64 is, __u32 handshake_us)
{
	if (!row)
		return 0;
	for (__u32 fact = 0; fact < FACT_DENIED; fact++)
		if ((was ^ is) >> fact & 1)
			__sync_fetch_and_add(&row->flows[fact], (__s32)(is >> fact & 1) * 2 - 1);
	if (is & ~was & FACT(CONNECTED) && handshake_us)
		__sync_fetch_and_add(&row->handshake_us, handshake_us);
	return 0;
}

/* Counts what is new in an entry's pair. */
__global int tally_entry(const struct flow *key, struct ct_entry *entry)
{
	struct ct_entry *request, *reply = entry;
	__u64 sent, received, was;
	struct flow flow;
	struct tally *row;
	bool backwards;

	if (!key || !entry)
		return 0;
	flow = ct_twin_key(key);
	request = ct_lookup(&flow);
	if (!request)
		return 0;
	if (request->direction != FLOW_REQUEST) {
		reply = request;
		request = entry;
		flow = *key;
	}
	sent = facts_of(flow.proto, request) << TALLIED_BYTE_BITS | (request->bytes & TALLIED_BYTES);
	received = reply->bytes & TALLIED_BYTES;
	if (sent == request->_tallied && received == reply->_tallied)
		return 0;

	/* Without its SYN, a connection's server is taken to be the end with the lower port. */
	backwards = flow.proto == IPPROTO_TCP && !(request->flags_seen & TCP_SYN) && request->real.kind <= PEER_DIRECT &&
		    !is_set(request->dialled.addr) && bpf_ntohs(flow.sport) < bpf_ntohs(flow.dport);
	if (backwards)
		flow = ct_twin_key(&flow);
	row = tally_row(&flow, &request->real, &request->dialled);
	if (!row)
		return 0;

	/* The exchanges let two CPUs count one pair at once: their differences add up to the whole. */
	received -= __sync_lock_test_and_set(&reply->_tallied, received);
	was = __sync_lock_test_and_set(&request->_tallied, sent);
	__sync_fetch_and_add(backwards ? &row->sent : &row->received, received);
	__sync_fetch_and_add(backwards ? &row->received : &row->sent, (sent & TALLIED_BYTES) - (was & TALLIED_BYTES));
	/* A server's hook times only its own Pod's answer, and not the way there and back. */
	return tally_facts(row, was >> TALLIED_BYTE_BITS, sent >> TALLIED_BYTE_BITS,
			   flow.hook == POLICY_HOOK_POD_EGRESS ? request->handshake_us : 0);
}

/* Is tally_entry for a caller that has only the key. */
__global int tally_pair(const struct flow *key)
{
	struct ct_entry *entry = key ? ct_lookup(key) : NULL;

	return entry ? tally_entry(key, entry) : 0;
}

/* Counts the flow that a denied packet would have opened, unless an earlier packet of it was counted. */
__global int tally_denial(const struct packet *p)
{
	struct tally *row;

	if (!p || (p->flow.proto == IPPROTO_TCP && !is_syn(p->visit.tcp_flags)))
		return 0;
	if (!is_first_drop(&p->flow, p->visit.tcp_seq, p->now))
		return 0;
	row = tally_row(&p->flow, &p->seen, &p->seen_dialled);
	if (row) {
		__sync_fetch_and_add(&row->flows[FACT_OPENED], 1);
		__sync_fetch_and_add(&row->flows[FACT_DENIED], 1);
	}
	return 0;
}
