/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * The fast path, or lane: plain TCP or UDP on a flow that this epoch has allowed.
 * It costs one hash lookup, and a second to forward in an overlay. Any other
 * packet goes on to apply_policy, with nothing changed.
 */
#pragma once

#include "outcome.h"
#include "rewrite.h"

/* Sends the packet to the full path. The value is free because a lane never drops. */
#define LANE_UNSURE TC_ACT_SHOT

#define IP_VERSION_AND_BARE_HEADER 0x45

struct __attribute__((packed, aligned(2))) plain_ipv4 {
	struct ethhdr eth;
	struct iphdr ip;
	union transport l4;
};

struct __attribute__((packed, aligned(2))) plain_ipv6 {
	struct ethhdr eth;
	struct ipv6hdr ip;
	union transport l4;
};

/* What a lane reads of a packet besides its key. */
struct plain {
	proto_t proto;
	tcp_flags_t flags;
	/* The bytes after the IP header, or more than any header has if it does not say. */
	__u32 payload;
	const void *l4;
};

/* Reads an IPv4 packet that has no options and is no fragment. Returns false for any other, and for a foreign source. */
static __always_inline bool read_plain_ipv4(const struct __sk_buff *skb, const struct lane *lane, enum policy_hook hook,
					    struct ct_key *key, struct plain *packet)
{
	const struct plain_ipv4 *frame = (void *)(long)skb->data;
	__u32 length;

	packet->l4 = (void *)frame + offsetof(struct plain_ipv4, l4);
	if (packet->l4 + UDP_HEADER_SIZE > (void *)(long)skb->data_end || *((__u8 *)frame + ETH_HLEN) != IP_VERSION_AND_BARE_HEADER ||
	    frame->ip.frag_off & bpf_htons(IP_MORE_FRAGMENTS | IP_OFFSET_MASK))
		return false;
	*key = (struct ct_key){
		.scope = lane->vpc_id,
		.endpoint = lane->endpoint,
		.saddr = frame->ip.saddr,
		.daddr = frame->ip.daddr,
		.sport = frame->l4.sport,
		.dport = frame->l4.dport,
		.proto = frame->ip.protocol,
		.hook = hook,
	};
	packet->proto = key->proto;
	/* BIG TCP leaves the length zero, which wraps. */
	length = bpf_ntohs(frame->ip.tot_len) - 1;
	if (length < sizeof(struct iphdr) - 1)
		return false;
	packet->payload = length - (sizeof(struct iphdr) - 1);
	if (hook != POLICY_HOOK_POD_EGRESS)
		return true;
	return key->saddr == lane->addr && (key->proto != IPPROTO_UDP || !is_tunnel_port(key->dport));
}

/* The same for IPv6. An extension header shows as a protocol that takes no lane. */
static __always_inline bool read_plain_ipv6(const struct __sk_buff *skb, const struct lane *lane, enum policy_hook hook,
					    struct flow *key, struct plain *packet)
{
	const struct plain_ipv6 *frame = (void *)(long)skb->data;

	packet->l4 = (void *)frame + offsetof(struct plain_ipv6, l4);
	if (packet->l4 + UDP_HEADER_SIZE > (void *)(long)skb->data_end || frame->ip.version != 6 || lane->overlay)
		return false;
	*key = (struct flow){
		.scope = lane->vpc_id,
		.endpoint = lane->endpoint,
		.saddr = *(const struct address *)((void *)frame + offsetof(struct plain_ipv6, ip.saddr)),
		.daddr = *(const struct address *)((void *)frame + offsetof(struct plain_ipv6, ip.daddr)),
		.sport = frame->l4.sport,
		.dport = frame->l4.dport,
		.proto = frame->ip.nexthdr,
		.hook = hook,
	};
	packet->proto = key->proto;
	packet->payload = bpf_ntohs(frame->ip.payload_len) ?: NO_END;
	return hook != POLICY_HOOK_POD_EGRESS || same_address(key->saddr, lane->addr6);
}

/* Reports whether a packet is whole UDP, or whole TCP that opens no connection, and reads its flags. */
static __always_inline bool is_plain_transport(const struct __sk_buff *skb, struct plain *packet)
{
	packet->flags = 0;
	if (packet->proto != IPPROTO_TCP)
		return packet->proto == IPPROTO_UDP && packet->payload >= UDP_HEADER_SIZE;
	if (packet->l4 + TCP_HEADER_SIZE > (void *)(long)skb->data_end || packet->payload < TCP_HEADER_SIZE)
		return false;
	packet->flags = *(const tcp_flags_t *)(packet->l4 + offsetof(union transport, flags));
	return !is_syn(packet->flags);
}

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
 * The lane of an established connection to a Service of the Pod's own Vpc, for segments that change no state.
 * Like the full path, it needs the Service to exist, and policy to have allowed the very backend that ct_map names.
 * take_family_lane has checked that the lane is the Pod's, and that no trace is armed.
 */
__global int take_service_lane(struct __sk_buff *skb, bool egress)
{
	const volatile epoch_t *epoch = only(policy_epoch_map);
	index_t slot = skb->ifindex % MAX_LANES;
	const struct lane *lane = bpf_map_lookup_elem(&lane_map, &slot);
	struct lane_counters *counters = bpf_map_lookup_elem(&lane_counter_map, &slot);
	struct ct_key key, request;
	struct plain packet;
	const struct vpc_service *service;
	const struct route *route = NULL;
	struct nat_entry *nat;
	struct ct_entry *entry;
	struct volume *passed;
	__s64 change;
	mono_ns_t now;
	ipv4_t backend;
	port_t port;

	if (!epoch || !lane || !counters ||
	    !read_plain_ipv4(skb, lane, egress ? POLICY_HOOK_POD_EGRESS : POLICY_HOOK_POD_INGRESS, &key, &packet) ||
	    !is_plain_transport(skb, &packet) || (packet.flags & (TCP_SYN | TCP_FIN | TCP_RST | TCP_ACK)) != TCP_ACK)
		return LANE_UNSURE;
	nat = bpf_map_lookup_elem(&ct_map, &key);
	if (!nat || nat->outside || nat->state != CT_STATE_ESTABLISHED || nat->action != (egress ? NAT_DNAT : NAT_REVERSE))
		return LANE_UNSURE;
	backend = egress ? nat->new_daddr : key.saddr;
	port = egress ? nat->new_dport : key.sport;
	request = key;
	if (egress) {
		route = bpf_map_lookup_elem(&route_map, &(struct vpc_addr){key.scope, backend});
		if (!route)
			return LANE_UNSURE;
	} else {
		if (!came_from_vpc(skb, key.scope))
			return LANE_UNSURE;
		request = nat_partner(&key, nat);
		key.saddr = request.daddr;
		key.sport = request.dport;
		key.dport = request.sport;
	}
	service = bpf_map_lookup_elem(&vpc_service_map, &(struct vpc_service_key){key.scope, request.daddr, request.dport, IPPROTO_TCP, 0});
	if (!service || service->shared)
		return LANE_UNSURE;
	entry = bpf_map_lookup_elem(&policy_ct_map, &key);
	now = lane_clock(counters);
	if (!entry || !ct_takes_lane(entry, *epoch) || entry->state != CT_STATE_ESTABLISHED ||
	    older_than(entry->last_seen_ns, now, LIFETIME_TCP_CLOSED))
		return LANE_UNSURE;
	if (ipv4_of(entry->real.addr) != backend || entry->real.port != port)
		return LANE_UNSURE;

	/* From here on the packet has changed, and cannot take the full path. */
	change = rewrite_addresses(skb, ETH_HLEN, nat->new_saddr, nat->new_daddr);
	if (change < 0 || !rewrite_transport(skb, offsetof(struct plain_ipv4, l4), IPPROTO_TCP, change, nat) ||
	    (route && redirect(skb, key.scope, route) == TC_ACT_SHOT))
		return TC_ACT_STOLEN;
	nat->last_seen_ns = now;
	nat->flags_seen |= packet.flags;
	ct_count(entry, now, skb->len, packet.flags);
	passed = !route ? &counters->ingress : route->ifindex ? &counters->to_veth : &counters->to_tunnel;
	passed->packets++;
	passed->bytes += skb->len;
	return route ? TC_ACT_REDIRECT : TC_NEXT;
}

/*
 * Returns the packet's action, or LANE_UNSURE. User space counts each packet that
 * passes here as three steps: enter, conntrack hit, and a pass or redirect.
 * ipv6 is a constant, so each family gets code of its own.
 */
static __always_inline int take_family_lane(struct __sk_buff *skb, enum policy_hook hook, bool observe, bool ipv6)
{
	const volatile epoch_t *epoch = only(policy_epoch_map);
	const armed_t *armed = only(trace_armed_map);
	index_t slot = skb->ifindex % MAX_LANES;
	const struct lane *lane = bpf_map_lookup_elem(&lane_map, &slot);
	struct lane_counters *counters = bpf_map_lookup_elem(&lane_counter_map, &slot);
	struct ct_entry *entry;
	struct volume *passed;
	int action = TC_NEXT;
	bool connects = false;
	struct plain packet;
	struct ct_key key;
	struct flow key6;
	mono_ns_t now;

	if (!epoch || !armed || *armed || !lane || !counters || lane->ifindex != skb->ifindex)
		return LANE_UNSURE;
	if (!(ipv6 ? read_plain_ipv6(skb, lane, hook, &key6, &packet) : read_plain_ipv4(skb, lane, hook, &key, &packet)) ||
	    !is_plain_transport(skb, &packet))
		return LANE_UNSURE;

	entry = ipv6 ? bpf_map_lookup_elem(&policy_ct6_map, &key6) : bpf_map_lookup_elem(&policy_ct_map, &key);
	/* In an overlay, a flow with another kind of peer is translated, and its replies find no entry as they arrive. */
	if (!ipv6 && !observe && lane->overlay && (!entry || entry->real.kind > PEER_DIRECT))
		return take_service_lane(skb, hook == POLICY_HOOK_POD_EGRESS);
	if (!entry || !ct_takes_lane(entry, *epoch))
		return LANE_UNSURE;
	/* NAT may have given the tuple to another flow. */
	if ((ipv6 ? key6.proto : key.proto) == IPPROTO_UDP && entry->real.kind != PEER_DIRECT && entry->direction == FLOW_REQUEST)
		return LANE_UNSURE;
	now = lane_clock(counters);
	/* An entry idle for the shortest lifetime may have expired, which only the full path can tell. */
	if (older_than(entry->last_seen_ns, now, LIFETIME_TCP_CLOSED))
		return LANE_UNSURE;
	/* Of the outcomes, only a connection made at the first try is no event. */
	if (__builtin_expect(packet.flags & (TCP_SYN | TCP_RST), 0)) {
		enum outcome shown = segment_outcome(entry, packet.flags, now);

		connects = shown == OUTCOME_CONNECTED && entry->outcome == OUTCOME_WAITING;
		if (shown && !connects)
			return LANE_UNSURE;
	}

	passed = hook == POLICY_HOOK_POD_EGRESS ? &counters->egress : &counters->ingress;
	if (!ipv6 && !observe && lane->overlay && hook == POLICY_HOOK_POD_EGRESS) {
		struct vpc_addr to = {.vpc_id = key.scope, .addr = key.daddr};
		const struct route *route = bpf_map_lookup_elem(&route_map, &to);

		if (!route || redirect(skb, key.scope, route) == TC_ACT_SHOT)
			return LANE_UNSURE;
		action = TC_ACT_REDIRECT;
		passed = route->ifindex ? &counters->to_veth : &counters->to_tunnel;
	} else if (!ipv6 && lane->overlay && !came_from_vpc(skb, key.scope)) {
		return LANE_UNSURE;
	}
	ct_count(entry, now, skb->len, packet.flags);
	passed->packets++;
	passed->bytes += skb->len;

	if (__builtin_expect(connects || may_advance(entry, packet.flags), 0)) {
		/* The flow is put where the full path keeps it, since on the stack it would cost every packet. */
		struct packet *p = only(_packet);

		if (!p)
			return action;
		p->flow = ipv6 ? key6 : flow_of(&key);
		if (connects && outcome_record(&p->flow, entry, OUTCOME_CONNECTED) < OUTCOME_CONNECTED)
			*(hook == POLICY_HOOK_POD_EGRESS ? &counters->connected_egress : &counters->connected_ingress) += 1;
		if (may_advance(entry, packet.flags))
			ct_advance(&p->flow, entry, packet.flags);
	}
	return action;
}

/*
 * The lanes of IPv6. They are not inlined, or the wide key would add to the stack of every call
 * below a hook. Only an overlay redirects, and it has no IPv6, so the observers share them.
 */

__global int take_ipv6_egress_lane(struct __sk_buff *skb)
{
	return take_family_lane(skb, POLICY_HOOK_POD_EGRESS, true, true);
}

__global int take_ipv6_ingress_lane(struct __sk_buff *skb)
{
	return take_family_lane(skb, POLICY_HOOK_POD_INGRESS, true, true);
}

static __always_inline int take_lane(struct __sk_buff *skb, enum policy_hook hook, bool observe)
{
	if (__builtin_expect(skb->protocol == bpf_htons(ETH_P_IP), 1))
		return take_family_lane(skb, hook, observe, false);
	if (skb->protocol != bpf_htons(ETH_P_IPV6))
		return LANE_UNSURE;
	return hook == POLICY_HOOK_POD_EGRESS ? take_ipv6_egress_lane(skb) : take_ipv6_ingress_lane(skb);
}
