/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Reads a packet's headers, and those that an ICMP error quotes. The hooks and the drop watcher share it. */
#pragma once

#include <stddef.h>

#include "transport.h"

/* What the headers say besides the flow. */
struct headers {
	struct ip_header ip, quoted_ip;
	/* For an ICMP error: the flow that it quotes, reversed to run its way. */
	struct flow quoted;
	/* The quoted packet as it was sent. Its address is zero if there is none. */
	struct quote quote;
	/* Where the last header ends, with its options. */
	__u32 end;
	__u32 tcp_seq, digest;
	tcp_flags_t tcp_flags;
	__u8 icmp_code;
};

static __always_inline bool has_quote(const struct headers *h)
{
	return is_set(h->quote.daddr);
}

static __always_inline void flow_set_addresses(struct flow *flow, const struct ip_header *ip)
{
	flow->saddr = ip->saddr;
	flow->daddr = ip->daddr;
	flow->proto = ip->proto;
	flow->sport = flow->dport = flow->icmp_type = 0;
}

static __always_inline void flow_set_ports(struct flow *flow, const union transport *l4)
{
	if (has_ports(flow->proto)) {
		flow->sport = l4->sport;
		flow->dport = l4->dport;
		return;
	}
	flow->icmp_type = l4->icmp.type;
	if (icmp_counterpart(flow) != flow->icmp_type)
		flow->sport = flow->dport = l4->icmp.id;
}

static __always_inline __u32 tcp_header_size(__u8 offset)
{
	return offset >> 4 > TCP_HEADER_SIZE / 4 ? (offset >> 4) * 4 : TCP_HEADER_SIZE;
}

/* Reads the packet that an ICMP error quotes, which begins where the headers so far end. */
static __always_inline void read_quote(enum source source, void *from, const struct flow *flow, struct headers *h)
{
	enum parsed parsed = read_ip(source, from, h->end, is_ipv4(flow->daddr) ? ETH_P_IP : ETH_P_IPV6, &h->quoted_ip);
	const struct ip_header *ip = &h->quoted_ip;
	union transport l4 = {};
	__u32 size;

	if (parsed == PARSED_NOT_IP)
		return;
	h->end = ip->next;
	if (parsed != PARSED_PORTS)
		return;
	barrier();
	h->quoted = *flow;
	flow_set_addresses(&h->quoted, ip);
	size = transport_size(&h->quoted);
	if (ip->proto == IPPROTO_TCP && load(source, from, ip->next + offsetof(union transport, offset), &l4.offset, 1))
		size = tcp_header_size(l4.offset);
	h->end = at_most(ip->next + size, ip->end);

	/* An error goes to the sender of what it quotes, or a flow would be a way in for others. */
	if (!same_address(ip->saddr, flow->daddr))
		return;
	if (size) {
		if (!load(source, from, ip->next, &l4, 8))
			return;
		flow_set_ports(&h->quoted, &l4);
	}
	h->quote.daddr = ip->daddr;
	h->quote.sport = h->quoted.sport;
	h->quote.dport = h->quoted.dport;
	h->quote.proto = ip->proto;
	flow_reverse(&h->quoted);
}

/*
 * IPv6 has no id by which to recognise a packet at another hook. This stands in for it:
 * a digest of the transport header's first 16 bytes, without those that NAT rewrites.
 */
static __always_inline __u32 packet_digest(enum source source, void *from, const struct ip_header *ip, union transport *l4)
{
	const __u32 prime = 0x9e3779b1;
	__u64 more = at_most(ip->end - ip->next - UDP_HEADER_SIZE, 8) - 1;

	if (ip->proto != IPPROTO_TCP && more < 8) {
		barrier_var(more); /* or clang drops the mask, which shows the verifier that the size is not zero */
		load(source, from, ip->next + UDP_HEADER_SIZE, &l4->words[2], (more & 7) + 1);
	}
	if (ip->proto == IPPROTO_UDP)
		l4->words[1] &= 0xffff; /* the length, without the checksum */
	else if (ip->proto == IPPROTO_SCTP)
		l4->words[2] = 0; /* the checksum */
	else if (ip->proto != IPPROTO_TCP)
		l4->icmp.id = 0;
	return ((l4->words[1] * prime + l4->words[2]) * prime + l4->words[3]) * prime;
}

/* Reads the transport header of a packet that is whole, or a first fragment. */
static __always_inline bool read_transport(enum source source, void *from, __u32 length, struct flow *flow, struct headers *h)
{
	__u32 size = transport_size(flow), offset = h->ip.next;
	union transport l4 = {};

	h->end = offset + size;
	if (!size)
		return true;
	if (h->end > at_most(h->ip.end, length))
		return false;
	if (flow->proto == IPPROTO_TCP) {
		if (!load(source, from, offset, &l4, sizeof(l4)))
			return false;
		h->tcp_seq = bpf_ntohl(l4.seq);
		h->tcp_flags = l4.flags;
		h->end = offset + tcp_header_size(l4.offset);
	} else if (!load(source, from, offset, &l4, 8)) {
		return false;
	}
	flow_set_ports(flow, &l4);
	if (!has_ports(flow->proto)) {
		h->icmp_code = l4.icmp.code;
		if (icmp_is_too_big(flow, l4.icmp.code))
			h->quote.mtu = bpf_ntohs(l4.icmp.mtu);
	}
	if (!is_ipv4(flow->daddr))
		h->digest = packet_digest(source, from, &h->ip, &l4);
	return true;
}

/* Fills in a flow's addresses, protocol and ports from a packet of length bytes. A later fragment stops at its addresses. */
static __always_inline enum parsed read_headers(enum source source, void *from, __u32 length, __u16 ether_type,
						struct flow *flow, struct headers *h)
{
	__u32 start = source == SOURCE_FRAME ? ETH_HLEN : 0;
	enum parsed parsed = read_ip(source, from, start, ether_type, &h->ip);

	h->quote = (struct quote){};
	h->tcp_seq = h->digest = h->tcp_flags = h->icmp_code = 0;
	if (parsed == PARSED_NOT_IP) {
		h->ip = (struct ip_header){};
		h->end = start;
		return parsed;
	}
	barrier(); /* the verifier forgets what is in memory, so the families' paths join again */
	flow_set_addresses(flow, &h->ip);
	h->end = h->ip.next;
	if (parsed == PARSED_PORTS && !read_transport(source, from, length, flow, h))
		parsed = PARSED_ADDRESSES;
	barrier();
	if (parsed == PARSED_PORTS && is_icmp(flow) && icmp_is_error(flow))
		read_quote(source, from, flow, h);
	h->end = at_most(h->end, h->ip.end);
	return parsed;
}
