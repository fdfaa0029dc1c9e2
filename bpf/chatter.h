/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Recognises what a kernel sends by itself on a link with a link-local IPv6 address:
 * router solicitations, checks for a duplicate address, and multicast listener
 * messages. No router forwards them, and none can take a neighbour's address.
 */
#pragma once

#include <linux/ipv6.h>

#include "parse.h"

#define NEXT_HEADER_HOP_BY_HOP 0
#define NEXT_HEADER_ICMPV6 58

#define ICMPV6_LISTENER_QUERY 130
#define ICMPV6_LISTENER_DONE 132
#define ICMPV6_ROUTER_SOLICITATION 133
#define ICMPV6_NEIGHBOUR_SOLICITATION 135
#define ICMPV6_LISTENER_REPORT_V2 143

#define LINK_LOCAL_MULTICAST 0xff02

/* Not inlined, or its buffer would add to the stack of every call below a hook. */
static __noinline bool is_ipv6_chatter(struct __sk_buff *skb)
{
	struct {
		struct ipv6hdr ip;
		/* An ICMPv6 header, or a hop-by-hop header of 8 bytes and then one. */
		__u8 next[16];
	} frame = {};
	const __be32 *source = frame.ip.saddr.in6_u.u6_addr32;
	__u8 type;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &frame, sizeof(frame.ip) + 8) ||
	    frame.ip.daddr.in6_u.u6_addr16[0] != bpf_htons(LINK_LOCAL_MULTICAST))
		return false;
	if (frame.ip.nexthdr == NEXT_HEADER_ICMPV6) {
		type = frame.next[0];
		return type == ICMPV6_ROUTER_SOLICITATION ||
		       (type == ICMPV6_NEIGHBOUR_SOLICITATION && !(source[0] | source[1] | source[2] | source[3]));
	}
	if (frame.ip.nexthdr != NEXT_HEADER_HOP_BY_HOP || frame.next[0] != NEXT_HEADER_ICMPV6 || frame.next[1] ||
	    bpf_skb_load_bytes(skb, ETH_HLEN, &frame, sizeof(frame)))
		return false;
	type = frame.next[8];
	return (type >= ICMPV6_LISTENER_QUERY && type <= ICMPV6_LISTENER_DONE) || type == ICMPV6_LISTENER_REPORT_V2;
}

static __always_inline bool is_chatter(struct __sk_buff *skb)
{
	return skb->protocol == bpf_htons(ETH_P_IPV6) && is_ipv6_chatter(skb);
}
