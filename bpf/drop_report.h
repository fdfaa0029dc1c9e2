/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Counts a drop and sends it. The first of a flow is sent at once and begins a
 * sum, to which the next ones only add. The agent has the sums sent on a timer.
 */
#pragma once

#include <asm-generic/errno-base.h>

#include "capture.h"
#include "drop_read.h"
#include "trace.h"

/* The most sums that a Pod begins in a second, so that a few Pods cannot fill _drop_sums. */
#define MAX_SUMS_A_SECOND 300

/* In pending, it marks a sum that is being deleted. */
#define SUM_CLOSED (1ULL << 63)

/* As a Pod uses up its allowance, its sums take in more. A flood of many flows thus leaves room for other peers. */
enum breadth {
	BREADTH_FLOW,
	BREADTH_ANY_CLIENT_PORT,
	BREADTH_ANY_PORT,
	BREADTH_ANY_PEER,
};

static __always_inline void count_drop(const struct kernel_drop *d)
{
	struct drop_count_key key = {.endpoint = d->flow.endpoint, .kind = d->kind};
	__u64 zero = 0, *count = bpf_map_lookup_elem(&_drop_counts, &key);

	if (!count) {
		bpf_map_update_elem(&_drop_counts, &key, &zero, BPF_NOEXIST);
		count = bpf_map_lookup_elem(&_drop_counts, &key);
	}
	if (count)
		__sync_fetch_and_add(count, 1);
}

/* Reports whether a trace selects the packet, with each end under either of its addresses. */
__global bool drop_matches(const struct freed *f, __u32 slot)
{
	const struct trace_filter *filter = bpf_map_lookup_elem(&trace_filter_map, &slot);
	const struct flow *shown, *other;

	if (!f || !filter)
		return false;
	shown = &f->sum.first.flow;
	other = &f->translated;
	if (filter->vpc_id && filter->vpc_id != shown->scope)
		return false;
	/* The port belongs to the responder's address. */
	if (f->sum.first.direction == FLOW_REPLY)
		return flow_matches(filter, shown, &shown->saddr, &shown->daddr, f->has_ports) ||
		       flow_matches(filter, shown, &shown->saddr, &other->daddr, f->has_ports) ||
		       flow_matches(filter, other, &other->saddr, &shown->daddr, f->has_ports) ||
		       flow_matches(filter, other, &other->saddr, &other->daddr, f->has_ports);
	return flow_matches(filter, shown, &shown->saddr, &shown->daddr, f->has_ports) ||
	       flow_matches(filter, shown, &other->saddr, &shown->daddr, f->has_ports) ||
	       flow_matches(filter, other, &shown->saddr, &other->daddr, f->has_ports) ||
	       flow_matches(filter, other, &other->saddr, &other->daddr, f->has_ports);
}

__global int select_drop_traces(struct freed *f, armed_t armed)
{
	if (!f)
		return 0;
	for (__u32 slot = 0; slot < MAX_TRACES; slot++)
		if (armed >> slot & 1 && drop_matches(f, slot))
			f->sum.first.traces |= 1U << slot;
	return 0;
}

/* Adds what only a record needs. The kernel names the function, since the agent may not read its symbols' addresses. */
static __always_inline void describe(struct freed *f)
{
	static const char symbol[] = "%ps";
	struct kernel_drop *d = &f->sum.first;
	const struct net_device *dev = f->dev;
	__u64 location = f->location;

	d->time_ns = bpf_ktime_get_ns();
	d->count = 1;
	if (d->kind.tunnelled && d->mtu > TUNNEL_OVERHEAD)
		d->mtu -= TUNNEL_OVERHEAD;
	bpf_core_read_str(d->interface, sizeof(d->interface), &dev->name);
	bpf_snprintf((char *)d->function, sizeof(d->function), symbol, &location, sizeof(location));
}

/* Takes one from the Pod's allowance, of which each breadth may use a third more than the one before. */
__global bool may_begin_sum(endpoint_id_t endpoint, __u32 breadth)
{
	index_t slot = endpoint % MAX_LANES;
	struct drop_allowance *allowance = bpf_map_lookup_elem(&_drop_allowances, &slot);
	const struct config *config = only(config_map);
	__u32 second = bpf_ktime_get_ns() / NS_PER_SECOND, rate;

	if (!allowance || !config)
		return false;
	if (allowance->second != second)
		*allowance = (struct drop_allowance){.second = second};
	rate = config->event_rate < MAX_SUMS_A_SECOND ? config->event_rate : MAX_SUMS_A_SECOND;
	if (allowance->used * BREADTH_ANY_PEER >= rate * (breadth + 1))
		return false;
	allowance->used++;
	return true;
}

/* Adds the drop to a sum, or else returns false with the key of the sum that it may begin. */
static __always_inline bool add_to_sum(const struct kernel_drop *d, struct drop_sum_key *key)
{
	for (__u32 breadth = BREADTH_FLOW; breadth <= BREADTH_ANY_PEER; breadth++) {
		struct drop_sum *sum;

		if (breadth == BREADTH_ANY_CLIENT_PORT && d->direction == FLOW_REPLY)
			key->flow.dport = 0;
		else if (breadth == BREADTH_ANY_CLIENT_PORT)
			key->flow.sport = 0;
		else if (breadth == BREADTH_ANY_PORT)
			key->flow.sport = key->flow.dport = 0;
		else if (breadth == BREADTH_ANY_PEER)
			key->flow = (struct flow){.endpoint = d->flow.endpoint};

		sum = bpf_map_lookup_elem(&_drop_sums, key);
		if (sum)
			return !(__sync_fetch_and_add(&sum->pending, 1) & SUM_CLOSED);
		if (breadth < BREADTH_ANY_PEER && may_begin_sum(d->flow.endpoint, breadth))
			break;
	}
	return false;
}

/* Counts a record that did not fit the ring buffer. */
__global int lose_drop(__u32 events, __u32 traces)
{
	struct losses *lost = only(event_loss_map);

	if (!lost)
		return 0;
	lost->ring_full += events;
	for (__u32 slot = 0; slot < MAX_TRACES; slot++)
		lost->traces[slot] += traces >> slot & 1;
	return 0;
}

/* Captures a traced drop. Only the buffer's linear part can be read, which may end before the payload does. */
__global int capture_drop(struct freed *f, index_t scratch)
{
	const struct kernel_drop *d;
	struct capture_key key;

	if (!f)
		return 0;
	d = &f->sum.first;
	key = (struct capture_key){.time_ns = d->time_ns, .length = d->length, .ip_id = d->ip_id, .hook = POLICY_HOOK_KERNEL};
	capture(SOURCE_MEMORY, scratch, &f->packet, at_most(f->packet.size, d->length - ETH_HLEN), f->headers.end, d->traces, key);
	return 0;
}

__global int report_drop(index_t scratch)
{
	struct freed *f = bpf_map_lookup_elem(&_freed, &scratch);
	const armed_t *armed = only(trace_armed_map);
	struct losses *lost = only(event_loss_map);
	struct drop_sum_key key;
	struct kernel_drop *d;

	if (!f || !armed || !lost)
		return 0;
	d = &f->sum.first;
	count_drop(d);
	if (*armed)
		select_drop_traces(f, *armed);
	key = (struct drop_sum_key){.flow = d->flow, .kind = d->kind};
	d->is_event = !add_to_sum(d, &key);
	if (!d->is_event && !d->traces)
		return 0;

	describe(f);
	if (d->traces)
		capture_drop(f, scratch);
	/* Without room for a sum, each packet is an event for as long as the allowance lasts. */
	if (d->is_event && bpf_map_update_elem(&_drop_sums, &key, &f->sum, BPF_NOEXIST) == -E2BIG && !key.flow.hook) {
		d->is_event = false;
		lost->rate_limited++;
	}
	if ((d->is_event || d->traces) && bpf_ringbuf_output(&_drop_ring, d, sizeof(*d), 0))
		lose_drop(d->is_event, d->traces);
	return 0;
}

/* Sends what a sum has gathered, or deletes it if that is nothing. A full ring leaves it for the next time. */
static long flush_sum(void *map, const struct drop_sum_key *key, struct drop_sum *sum, void *unused __attribute__((unused)))
{
	struct kernel_drop *d;

	if (!__sync_val_compare_and_swap(&sum->pending, 0, SUM_CLOSED)) {
		bpf_map_delete_elem(map, key);
		return 0;
	}
	d = bpf_ringbuf_reserve(&_drop_ring, sizeof(*d), 0);
	if (!d)
		return 0;
	*d = sum->first;
	d->time_ns = bpf_ktime_get_ns();
	d->count = __sync_lock_test_and_set(&sum->pending, 0);
	d->traces = 0;
	bpf_ringbuf_submit(d, 0);
	return 0;
}
