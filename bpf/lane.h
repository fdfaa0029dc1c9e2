/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * The fast path, or lane: plain TCP or UDP on a flow that this epoch has allowed.
 * It costs one hash lookup, and a second to forward in an overlay. Any other
 * packet goes on to apply_policy, with nothing changed.
 */
#pragma once

#include "forward.h"
#include "outcome.h"

/* Sends the packet to the full path. The value is free because a lane never drops. */
#define LANE_UNSURE TC_ACT_SHOT

#define IP_VERSION_AND_BARE_HEADER 0x45

struct __attribute__((packed, aligned(2))) plain_frame {
	struct ethhdr eth;
	struct iphdr ip;
	union transport l4;
};

/* Returns the coarse clock, cached for each jiffy, since reading the jiffies costs no call. */
static __always_inline mono_ns_t lane_clock(struct lane_counters *counters)
{
	__u64 jiffies = bpf_jiffies64();

	if (counters->_jiffies != jiffies) {
		counters->_jiffies = jiffies;
		counters->_now = bpf_ktime_get_coarse_ns();
	}
	return counters->_now;
}

/*
 * Returns the packet's action, or LANE_UNSURE. User space counts each packet that
 * passes here as three steps: enter, conntrack hit, and a pass or redirect.
 */
static __always_inline int take_lane(struct __sk_buff *skb, enum policy_hook hook, bool observe)
{
	const struct plain_frame *frame = (void *)(long)skb->data;
	const void *l4 = (void *)frame + offsetof(struct plain_frame, l4), *end = (void *)(long)skb->data_end;
	const volatile epoch_t *epoch = only(policy_epoch_map);
	const armed_t *armed = only(trace_armed_map);
	index_t slot = skb->ifindex % MAX_LANES;
	const struct lane *lane = bpf_map_lookup_elem(&lane_map, &slot);
	struct lane_counters *counters = bpf_map_lookup_elem(&lane_counter_map, &slot);
	struct ct_entry *entry;
	struct volume *passed;
	int action = TC_NEXT;
	bool connects = false;
	tcp_flags_t flags = 0;
	struct ct_key key;
	mono_ns_t now;

	if (!epoch || !armed || *armed || !lane || !counters || lane->ifindex != skb->ifindex)
		return LANE_UNSURE;
	if (skb->protocol != bpf_htons(ETH_P_IP) || l4 + transport_size(IPPROTO_UDP) > end)
		return LANE_UNSURE;
	if (*((__u8 *)frame + ETH_HLEN) != IP_VERSION_AND_BARE_HEADER ||
	    frame->ip.frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_OFFSET_MASK))
		return LANE_UNSURE;

	key = (struct ct_key){
		.scope = lane->vpc_id,
		.endpoint = lane->endpoint,
		.saddr = frame->ip.saddr,
		.daddr = frame->ip.daddr,
		.sport = frame->l4.sport,
		.dport = frame->l4.dport,
		.proto = frame->ip.protocol,
		.hook = hook,
	};
	if (key.proto == IPPROTO_TCP) {
		if (l4 + transport_size(IPPROTO_TCP) > end)
			return LANE_UNSURE;
		flags = frame->l4.flags;
	} else if (key.proto != IPPROTO_UDP || (hook == POLICY_HOOK_POD_EGRESS && is_tunnel_port(key.dport))) {
		return LANE_UNSURE;
	}
	/* BIG TCP leaves the length zero, which wraps. */
	if (is_syn(flags) ||
	    (__u32)bpf_ntohs(frame->ip.tot_len) - 1 < sizeof(struct iphdr) + transport_size(key.proto) - 1)
		return LANE_UNSURE;
	if (hook == POLICY_HOOK_POD_EGRESS && key.saddr != lane->addr)
		return LANE_UNSURE;

	entry = bpf_map_lookup_elem(&policy_ct_map, &key);
	if (!entry || !ct_takes_lane(entry, *epoch))
		return LANE_UNSURE;
	/* NAT may have given the tuple to another flow. */
	if (key.proto == IPPROTO_UDP && entry->real.kind != PEER_DIRECT && entry->direction == FLOW_REQUEST)
		return LANE_UNSURE;
	now = lane_clock(counters);
	/* An entry idle for the shortest lifetime may have expired, which only the full path can tell. */
	if (older_than(entry->last_seen_ns, now, LIFETIME_TCP_CLOSED))
		return LANE_UNSURE;
	/* Of the outcomes, only a connection made at the first try is no event. */
	if (__builtin_expect(flags & (TCP_SYN | TCP_RST), 0)) {
		enum outcome shown = segment_outcome(entry, flags, now);

		connects = shown == OUTCOME_CONNECTED && entry->outcome == OUTCOME_WAITING;
		if (shown && !connects)
			return LANE_UNSURE;
	}

	passed = hook == POLICY_HOOK_POD_EGRESS ? &counters->egress : &counters->ingress;
	if (!observe && lane->overlay && hook == POLICY_HOOK_POD_EGRESS) {
		struct vpc_addr to = {.vpc_id = key.scope, .addr = key.daddr};
		const struct route *route = bpf_map_lookup_elem(&route_map, &to);

		if (!route || redirect(skb, key.scope, route) == TC_ACT_SHOT)
			return LANE_UNSURE;
		action = TC_ACT_REDIRECT;
		passed = route->ifindex ? &counters->to_veth : &counters->to_tunnel;
	} else if (lane->overlay && !came_from_vpc(skb, key.scope)) {
		return LANE_UNSURE;
	}
	if (connects && outcome_record(&key, entry, OUTCOME_CONNECTED) < OUTCOME_CONNECTED)
		*(hook == POLICY_HOOK_POD_EGRESS ? &counters->connected_egress : &counters->connected_ingress) += 1;
	ct_pass(&key, entry, now, skb->len, flags);
	passed->packets++;
	passed->bytes += skb->len;
	return action;
}
