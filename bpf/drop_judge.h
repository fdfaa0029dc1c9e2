/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Tells a drop from a harmless free, and finds what its reason leaves unsaid. */
#pragma once

#include "drop_place.h"

#define RTAX_MTU 2
#define DST_METRICS_FLAGS 3UL
#define VLAN_HLEN 4
#define FIRST_EPHEMERAL_PORT 32768

/* Reports whether a packet that met no socket tried to open a flow. Any other is a leftover of one that has ended. */
static __always_inline bool is_first_packet(const struct freed *f)
{
	const struct kernel_drop *d = &f->sum.first;

	if (d->flow.proto == IPPROTO_TCP)
		return is_syn(d->tcp_flags);
	if (d->flow.proto != IPPROTO_UDP)
		return false;
	if (f->tracked)
		return d->direction == FLOW_REQUEST;
	return bpf_ntohs(d->flow.dport) < FIRST_EPHEMERAL_PORT || bpf_ntohs(d->flow.sport) >= FIRST_EPHEMERAL_PORT;
}

/* Notes the MTU of the packet's route, and makes the route's device the one that is named. */
static __always_inline void note_route_mtu(struct freed *f)
{
	const struct dst_entry *route = ip_route(f);
	struct kernel_drop *d = &f->sum.first;
	const struct net_device *dev;
	const __u32 *metrics;
	__u32 mtu = 0;

	if (!route)
		return;
	f->dev = dev = BPF_CORE_READ(route, dev);
	metrics = (void *)(BPF_CORE_READ(route, _metrics) & ~DST_METRICS_FLAGS);
	/* Forwarding ignores what the node has learned of the path. */
	if (d->kind.passage == PASSAGE_SENDING && is_ipv4(d->flow.daddr))
		mtu = BPF_CORE_READ_BITFIELD_PROBED((const struct rtable *)route, rt_pmtu);
	if (!mtu)
		bpf_probe_read_kernel(&mtu, sizeof(mtu), &metrics[RTAX_MTU - 1]);
	d->mtu = mtu ?: BPF_CORE_READ(dev, mtu);
}

static __always_inline bool awaits_segmentation(const struct sk_buff *skb)
{
	const struct skb_shared_info *shared = (const void *)BPF_CORE_READ(skb, head) + skb->end;

	return BPF_CORE_READ(shared, gso_size);
}

/*
 * Reports whether a forwarded IPv6 packet is too big for its route, and notes the MTU. Unless
 * that MTU is locked, the kernel checks it only on the way out, and gives no reason there.
 */
static __always_inline bool exceeds_route_mtu(const struct sk_buff *skb, struct freed *f)
{
	struct kernel_drop *d = &f->sum.first;
	const struct net_device *dev = f->dev;

	if (is_ipv4(d->flow.daddr) || d->kind.passage != PASSAGE_FORWARDING || awaits_segmentation(skb))
		return false;
	note_route_mtu(f);
	if (d->mtu && d->length > d->mtu + ETH_HLEN)
		return true;
	f->dev = dev;
	d->mtu = 0;
	return false;
}

/* Reports whether a veth refused a frame for its size, and notes the MTU. The kernel gives no reason for that. */
static __always_inline bool exceeds_peer_mtu(const struct sk_buff *skb, struct freed *f)
{
	const unsigned char *head = BPF_CORE_READ(skb, head);
	const struct net_device *peer = veth_peer(f->dev);
	__u32 mtu;

	/* Only a frame on its way out starts at its Ethernet header, and one that awaits segmentation always fits. */
	if (!peer || BPF_CORE_READ(skb, data) + ETH_HLEN != head + skb->network_header || awaits_segmentation(skb))
		return false;
	mtu = BPF_CORE_READ(peer, mtu);
	if (skb->len <= mtu + ETH_HLEN + VLAN_HLEN)
		return false;
	f->sum.first.mtu = mtu;
	return true;
}

/*
 * Most frees without a reason are harmless, above all on older kernels. One counts
 * only if the packet shows why, or if the node had already chosen where to forward it.
 */
static __always_inline bool is_unexplained_drop(const struct sk_buff *skb, struct freed *f)
{
	const struct dst_entry *route = ip_route(f);
	struct drop_kind *kind = &f->sum.first.kind;

	if (route && BPF_CORE_READ(route, error))
		kind->finding = DROP_FINDING_NO_ROUTE;
	else if (exceeds_peer_mtu(skb, f))
		kind->finding = DROP_FINDING_PEER_MTU;
	else if (exceeds_route_mtu(skb, f))
		kind->finding = DROP_FINDING_ROUTE_MTU;
	/* When a hook drops one of the fragments that the node is making, the kernel frees those after it. */
	return kind->finding || (kind->passage == PASSAGE_FORWARDING && (route || f->overlay) && !f->sum.first.fragment_offset);
}

/* Reports whether freeing an identified packet loses it. */
static __always_inline bool is_drop(const struct sk_buff *skb, struct freed *f, enum drop_class class)
{
	struct kernel_drop *d = &f->sum.first;

	switch (class) {
	case DROP_CLASS_UNSPECIFIED:
		return is_unexplained_drop(skb, f);
	case DROP_CLASS_NO_SOCKET:
		return d->kind.tunnelled || is_first_packet(f);
	case DROP_CLASS_SOCKET:
		/* Other protocols reach raw sockets, which get copies. */
		return d->kind.tunnelled || d->flow.proto == IPPROTO_TCP || d->flow.proto == IPPROTO_UDP;
	case DROP_CLASS_OTHER_HOST:
		/* In a Pod, the packet has its IP address and another's MAC address. On the node it is a bridge's copy. */
		return d->kind.place == PLACE_POD && !f->for_another;
	case DROP_CLASS_TOO_BIG:
		note_route_mtu(f);
		return true;
	case DROP_CLASS_IP_HEADER:
		if (f->headers.ip.hop_limit <= 1 && d->kind.passage == PASSAGE_FORWARDING)
			d->kind.finding = DROP_FINDING_TTL;
		return true;
	default:
		return true;
	}
}
