/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The IPv6 messages that keep a link working: neighbour discovery, which does the job of ARP, and multicast listener discovery. */
#pragma once

#include "owner.h"
#include "parse.h"

#define LINK_LOCAL_MULTICAST 0x02ff /* ff02::/16, on a little-endian machine */

/* A receiver takes neighbour discovery only with this hop limit, which shows that no router has forwarded it. */
#define DISCOVERY_HOP_LIMIT 255

static __always_inline bool is_router_message(const struct flow *flow)
{
	return flow->icmp_type == ICMPV6_ROUTER_ADVERTISEMENT || flow->icmp_type == ICMPV6_REDIRECT;
}

/* Does the work of is_discovery, which spares the packets of other protocols this call. */
__global bool is_icmpv6_discovery(const struct packet *p)
{
	const struct flow *flow;
	bool local_source;

	if (!p || p->parsed != PARSED_PORTS || p->headers.ip.has_fragment_header)
		return false;
	flow = &p->flow;
	if (!is_icmpv6(flow) || !icmp_is_discovery(flow))
		return false;
	local_source = !is_set(flow->saddr) || is_link_local(flow->saddr);
	if (flow->icmp_type <= ICMPV6_LISTENER_DONE || flow->icmp_type == ICMPV6_LISTENER_REPORT_V2)
		return local_source && p->headers.ip.hop_limit == 1;
	if (p->headers.ip.hop_limit != DISCOVERY_HOP_LIMIT)
		return false;
	if (!is_egress(p))
		return true;
	if (is_router_message(flow))
		return false;
	/* Unlike ARP it can be routed, which would be a way out past any policy. So it must be for the link or the node. */
	if (local_source || is_link_local(flow->daddr) || (__u16)flow->daddr.halves[0] == LINK_LOCAL_MULTICAST || is_own_node(&flow->daddr))
		return true;
	/* The Pod's /64 is its link on a bridge. Elsewhere it is routed, so the source is checked. */
	return flow->daddr.halves[0] == p->self.addr6.halves[0] && (p->self.router || same_address(flow->saddr, p->self.addr6));
}

/* Reports whether a parsed packet passes unjudged and unreported, as ARP does. */
static __always_inline bool is_discovery(const struct packet *p)
{
	return p->flow.proto == IPPROTO_ICMPV6 && is_icmpv6_discovery(p);
}

/* Reports whether a packet is a router advertisement or a redirect, or may hide one behind its extension headers. */
static __always_inline bool poses_as_router(const struct packet *p)
{
	if (p->parsed == PARSED_PORTS)
		return is_icmpv6(&p->flow) && is_router_message(&p->flow);
	return is_link_local(p->flow.saddr) && p->headers.ip.hop_limit == DISCOVERY_HOP_LIMIT && !p->visit.fragment_offset;
}
