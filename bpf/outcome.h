/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * What became of a tracked flow: connected, refused, unanswered or reset. Packets
 * show most of that. The agent has ct_overdue report the flows that only fall silent.
 */
#pragma once

#include "conntrack.h"
#include "event.h"

/* Reports whether the Pod whose hook made this entry opened the flow. */
static __always_inline bool is_client(const struct flow *key, const struct ct_entry *entry)
{
	return (key->hook == POLICY_HOOK_POD_EGRESS) == (entry->direction == FLOW_REQUEST);
}

/*
 * Reports whether a reset breaks a connection, and is not just a way to end one.
 * Clients such as the kubelet and load balancers hang up with a reset. One from the
 * client's side counts only after a silence, when something on the way has forgotten the flow.
 */
static __always_inline bool breaks_connection(const struct ct_entry *entry, mono_ns_t now)
{
	/* This leaves out a reset after a FIN, and one in answer to the SYN-ACK, as a probe's Pod sends. */
	if (entry->state != CT_STATE_ESTABLISHED)
		return false;
	/* A connection that was picked up midway may have its client and server swapped. */
	if (!(entry->flags_seen & TCP_SYN))
		return false;
	return entry->direction == FLOW_REPLY ||
	       (entry->real.kind != PEER_OWN_NODE && older_than(entry->last_seen_ns, now, SILENCE_SECONDS));
}

/* Returns the new outcome that a segment shows, or OUTCOME_NONE. The entry must not have counted the segment yet. */
static __always_inline enum outcome segment_outcome(const struct ct_entry *entry, tcp_flags_t flags, mono_ns_t now)
{
	bool opening = entry->outcome != OUTCOME_NONE && entry->outcome < OUTCOME_CONNECTED;
	enum outcome shown = OUTCOME_NONE;

	if (opening && entry->direction == FLOW_REPLY)
		shown = flags & TCP_RST ? OUTCOME_REFUSED : flags & TCP_SYN ? OUTCOME_CONNECTED : OUTCOME_NONE;
	else if (opening && is_syn(flags))
		shown = OUTCOME_UNANSWERED;
	else if (flags & TCP_RST && breaks_connection(entry, now))
		shown = OUTCOME_RESET;
	return shown > entry->outcome ? shown : OUTCOME_NONE;
}

/* Reports whether the packet, an ICMP error that belongs to an entry, refuses that entry's flow. */
static __always_inline bool error_refuses(const struct packet *p, const struct ct_entry *entry)
{
	/* An error about a reply says only that the client has stopped waiting. */
	if (entry->direction != FLOW_REPLY || (p->headers.quoted.proto == IPPROTO_TCP && entry->outcome == OUTCOME_NONE))
		return false;
	if (icmp_is(&p->flow, ICMP_TIME_EXCEEDED, ICMPV6_TIME_EXCEEDED))
		return p->visit.icmp_code == ICMP_TTL_EXCEEDED;
	return icmp_is(&p->flow, ICMP_UNREACHABLE, ICMPV6_UNREACHABLE) && !icmp_is_too_big(&p->flow, p->visit.icmp_code);
}

static __always_inline void count_handshake(struct outcomes *totals, __u32 us)
{
	__u64 bucket = 0;

	for (__u32 bound = FIRST_HANDSHAKE_BOUND_US; bucket < HANDSHAKE_BUCKETS - 1 && us > bound; bound *= HANDSHAKE_BOUND_FACTOR)
		bucket++;
	barrier_var(bucket);
	if (bucket < HANDSHAKE_BUCKETS)
		totals->handshakes[bucket]++;
	totals->handshake_us += us;
}

/*
 * Gives a pair an outcome, and counts it for the node. Every outcome of every flow
 * passes through here exactly once. Returns the outcome that the pair had, which is
 * not below next if another CPU came first.
 */
__global enum outcome outcome_record(const struct flow *key, struct ct_entry *entry, enum outcome next)
{
	struct outcomes *totals = only(_outcomes);
	struct outcome_counts *counts;
	struct ct_entry *twin;
	enum outcome was;
	__u32 *shared;

	if (!key || !entry || !totals)
		return next;
	twin = ct_twin(key);
	if (!twin)
		return next;

	/* The request's entry decides between CPUs. The second try is for an answer that races with ct_overdue. */
	shared = (__u32 *)(entry->direction == FLOW_REQUEST ? &entry->outcome : &twin->outcome);
	was = *(volatile __u32 *)shared;
	for (int tries = 2;; tries--) {
		enum outcome found;

		if (was >= next || !tries)
			return next;
		found = __sync_val_compare_and_swap(shared, was, next);
		if (found == was)
			break;
		was = found;
	}
	*(entry->direction == FLOW_REQUEST ? &twin->outcome : &entry->outcome) = next;

	if (was == OUTCOME_WAITING)
		count_waiting(totals, entry->created_ns, -1);
	counts = is_client(key, entry) ? &totals->client : &totals->server;
	switch (next) {
	case OUTCOME_CONNECTED:
		entry->handshake_us = twin->handshake_us = (bpf_ktime_get_ns() - entry->created_ns + 999) / 1000;
		counts->connected++;
		counts->late += was != OUTCOME_WAITING;
		if (is_client(key, entry))
			count_handshake(totals, entry->handshake_us);
		break;
	case OUTCOME_REFUSED:
		counts->refused++;
		break;
	case OUTCOME_UNANSWERED:
		counts->unanswered++;
		break;
	default:
		counts->reset++;
	}
	return was;
}

static __always_inline enum reason outcome_reason(enum outcome outcome)
{
	switch (outcome) {
	case OUTCOME_CONNECTED:
		return REASON_CONNECTED;
	case OUTCOME_REFUSED:
		return REASON_REFUSED;
	case OUTCOME_UNANSWERED:
		return REASON_UNANSWERED;
	default:
		return REASON_RESET;
	}
}

/* Records an outcome, and adds its step to the visit unless the pair had it already. */
__global int outcome_step(struct packet *p, const struct flow *key, struct ct_entry *entry, enum outcome next)
{
	enum outcome was;
	__u64 last;

	if (!p || !key || !entry || p->unroutable)
		return 0;
	was = outcome_record(key, entry, next);
	if (was >= next)
		return 0;
	step(p, outcome_reason(next), VERDICT_PASS);
	if (next == OUTCOME_CONNECTED)
		p->visit.handshake_us = entry->handshake_us;

	/*
	 * A failure is an event, and so is the connection that takes one back. The
	 * client's hook reports it, or the server's if the client is no Pod.
	 */
	last = p->visit.step_count - 1;
	barrier_var(last);
	if (last < MAX_STEPS)
		p->visit.steps[last].is_event =
			(next != OUTCOME_CONNECTED || was != OUTCOME_WAITING) && (is_client(key, entry) || !entry->_peer);
	return 0;
}

/* Adds the step for what a packet shows of its own flow, if anything. */
static __always_inline void outcome_observe(struct packet *p, struct ct_entry *entry)
{
	enum outcome shown;

	if (!(p->visit.tcp_flags & (TCP_SYN | TCP_RST)))
		return;
	shown = segment_outcome(entry, p->visit.tcp_flags, p->now);
	if (shown)
		outcome_step(p, &p->flow, entry, shown);
}
