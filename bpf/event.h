/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Collects a visit's steps, then counts them and sends them as one record. A
 * record per step would pay for the ring buffer's lock several times a packet.
 */
#pragma once

#include <stddef.h>

#include "packet.h"

/* The most steps in a record. No visit takes as many today, so a test lowers it. */
const volatile __u32 _step_limit = MAX_STEPS;

/* Returns NULL for a hook that the agent has not attached, since it adds the counters first. */
static __always_inline struct counters *find_counters(const struct packet *p)
{
	struct counter_key key = {.endpoint = p->flow.endpoint, .hook = p->visit.hook};

	return bpf_map_lookup_elem(&counter_map, &key);
}

/*
 * Applies the rate limit to one event. Each hook of each Pod has one allowance
 * for admissions and one for drops, so a flood hides no other Pod's events and no drops.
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
	const index_t *found;
	struct losses *lost;
	index_t reason, slot;
	struct step *s;

	if (!p || !c || i >= MAX_STEPS)
		return 0;
	s = &p->visit.steps[i];
	reason = s->reason;
	found = bpf_map_lookup_elem(&_reason_slot, &reason);
	if (!found)
		return 0;
	slot = *found;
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

/*
 * Frees a place in a full record. The oldest step that is neither the first nor
 * an event is counted and removed, so the record keeps its events and its end.
 */
__global int make_room(struct packet *p)
{
	bool removed = false;
	struct counters *c;

	if (!p)
		return 0;
	c = find_counters(p);
	for (__u32 i = 1; i < MAX_STEPS && i < _step_limit; i++) {
		if (removed) {
			p->visit.steps[i - 1] = p->visit.steps[i];
		} else if (!p->visit.steps[i].is_event || i == _step_limit - 1) {
			if (c)
				count_step(p, c, i);
			removed = true;
		}
	}
	p->visit.step_count--;
	return 0;
}

/* Adds a step to the visit. set and rule name what decided it. */
__global int step_by(struct packet *p, enum reason reason, enum verdict verdict, set_id_t set, __u16 rule)
{
	struct step *s;
	__u32 n;

	if (!p)
		return 0;
	if (__builtin_expect(p->visit.step_count >= _step_limit, false))
		make_room(p);
	n = p->visit.step_count;
	if (n >= MAX_STEPS) /* for the verifier */
		return 0;
	p->visit.step_count = n + 1;

	s = &p->visit.steps[n];
	s->set = set;
	s->reason = reason;
	s->rule = rule;
	s->verdict = verdict == VERDICT_DROP && p->observing ? VERDICT_AUDIT : verdict;
	s->is_event = verdict == VERDICT_DROP || verdict == VERDICT_AUDIT || reason == REASON_CT_INSTALL ||
		      reason == REASON_CT_FULL;
	s->elapsed_ns = p->visit.traces ? bpf_ktime_get_ns() - p->visit.time_ns : 0;
	return 0;
}

/* Adds a step that no policy object had a part in. */
static __always_inline void step(struct packet *p, enum reason reason, enum verdict verdict)
{
	step_by(p, reason, verdict, 0, NO_RULE);
}

/* Adds a step that follows from the latest decision. */
static __always_inline void step_decided(struct packet *p, enum reason reason, enum verdict verdict)
{
	step_by(p, reason, verdict, p->decision.set, p->decision.rule);
}

/* Sends the visit to the ring buffer, or counts its events and traced steps as lost. */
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
	v->src = p->flow.saddr;
	v->dst = p->flow.daddr;
	if (is_ipv4(v->dst)) {
		v->saddr = ipv4_of(v->src);
		v->daddr = ipv4_of(v->dst);
	}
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

/* Ends a visit: counts its steps, and sends it if it has an event or is traced. */
__global int report(struct packet *p)
{
	struct counters *c;
	__u32 events = 0;

	if (!p)
		return 0;
	c = find_counters(p);
	if (!c)
		return 0;

	c->bytes += p->visit.length;
	for (__u32 i = 0; i < MAX_STEPS && i < p->visit.step_count; i++)
		events += count_step(p, c, i);
	if (events || p->visit.traces)
		emit(p, events);
	return 0;
}
