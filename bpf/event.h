/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Collects a visit's steps, then counts them and sends them as one record. A
 * record per step would pay for the ring buffer's lock several times a packet.
 */
#pragma once

#include <stddef.h>

#include "packet.h"

static __always_inline __u32 reason_slot(enum reason reason)
{
	return (reason / 100U - 1) * 16 + reason % 100U;
}

static __always_inline void step_by(struct packet *p, enum reason reason, enum verdict verdict, set_id_t set,
				    __u16 rule)
{
	__u32 n = p->visit.step_count;
	struct step *s;

	if (n >= MAX_STEPS)
		return;
	p->visit.step_count = n + 1;

	s = &p->visit.steps[n];
	s->set = set;
	s->reason = reason;
	s->rule = rule;
	s->verdict = verdict;
	s->is_event = verdict == VERDICT_DROP || verdict == VERDICT_AUDIT || reason == REASON_CT_INSTALL ||
		      reason == REASON_CT_FULL;
	s->elapsed_ns = p->visit.traces ? bpf_ktime_get_ns() - p->visit.time_ns : 0;
}

/* A step that no policy object had a part in. */
static __always_inline void step(struct packet *p, enum reason reason, enum verdict verdict)
{
	step_by(p, reason, verdict, 0, NO_RULE);
}

/* A step that follows from the latest decision. */
static __always_inline void step_decided(struct packet *p, enum reason reason, enum verdict verdict)
{
	step_by(p, reason, verdict, p->decision.set, p->decision.rule);
}

/*
 * Each hook of each Pod has its own allowance, and drops have theirs, so that
 * a flood hides neither another Pod's events nor the drops behind it.
 */
static __always_inline bool within_rate(struct counters *c, const struct packet *p, bool passed)
{
	const struct config *config = only(config_map);
	__u64 second = p->now / NS_PER_SECOND;
	__u32 *sent = passed ? &c->_sent[1] : &c->_sent[0];

	if (c->_second != second) {
		c->_second = second;
		c->_sent[0] = c->_sent[1] = 0;
	}
	if (!config || *sent >= config->event_rate)
		return false;
	*sent += 1;
	return true;
}

/* Counts step i. Returns 1 if it is an event that the rate limit lets through. */
__global int count_step(struct packet *p, struct counters *c, __u64 i)
{
	struct losses *lost;
	struct step *s;
	__u32 slot;

	if (!p || !c || i >= MAX_STEPS)
		return 0;
	s = &p->visit.steps[i];
	slot = reason_slot(s->reason);
	barrier_var(slot); /* or clang checks a copy, and the verifier loses the bound */
	if (slot >= REASON_SLOTS)
		return 0;

	c->steps[slot]++;
	if (s->verdict == VERDICT_DROP)
		c->drops[slot]++;
	if (s->verdict == VERDICT_AUDIT)
		c->audits[slot]++;
	if (!s->is_event)
		return 0;
	if (within_rate(c, p, s->reason == REASON_CT_INSTALL))
		return 1;

	s->is_event = false;
	lost = only(event_loss_map);
	if (lost)
		lost->rate_limited++;
	return 0;
}

__global int emit(struct packet *p, __u32 events)
{
	struct losses *lost;
	struct visit *v;
	__u64 steps;

	if (!p)
		return 0;
	v = &p->visit;
	v->endpoint = p->flow.endpoint;
	v->vpc_id = p->flow.scope;
	v->saddr = p->flow.saddr;
	v->daddr = p->flow.daddr;
	v->sport = p->flow.sport;
	v->dport = p->flow.dport;
	v->proto = p->flow.proto;
	v->icmp_type = p->flow.icmp_type;
	if (!v->traces)
		v->time_ns = bpf_ktime_get_ns();

	steps = v->step_count;
	barrier_var(steps);
	if (steps > MAX_STEPS)
		return 0;
	if (!bpf_ringbuf_output(&event_ring, v, offsetof(struct visit, steps) + steps * sizeof(struct step), 0))
		return 0;

	lost = only(event_loss_map);
	if (!lost)
		return 0;
	lost->ring_full += events;
	for (__u32 slot = 0; slot < MAX_TRACES; slot++)
		lost->traces[slot] += steps * (v->traces >> slot & 1);
	return 0;
}

/* Ends a visit. */
__global int report(struct packet *p)
{
	struct counter_key key = {};
	struct counters *c;
	__u32 events = 0;

	if (!p)
		return 0;
	key.endpoint = p->flow.endpoint;
	key.hook = p->visit.hook;
	/* The agent adds the counters before it attaches a hook. */
	c = bpf_map_lookup_elem(&counter_map, &key);
	if (!c)
		return 0;

	c->bytes += p->visit.length;
	for (__u32 i = 0; i < MAX_STEPS && i < p->visit.step_count; i++)
		events += count_step(p, c, i);
	if (events || p->visit.traces)
		emit(p, events);
	return 0;
}
