/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The transport protocols, and what the two families' ICMP have in common. */
#pragma once

#include "ip.h"

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

#define TCP_HEADER_SIZE 20
#define UDP_HEADER_SIZE 8

/* linux/icmp.h would pull in the C library. */
#define ICMP_ECHO_REPLY 0
#define ICMP_UNREACHABLE 3
#define ICMP_ECHO 8
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12
#define ICMP_TIMESTAMP 13
#define ICMP_TIMESTAMP_REPLY 14
/* A code of ICMP_UNREACHABLE, and one of "time exceeded" in both families. */
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMP_TTL_EXCEEDED 0

#define ICMPV6_UNREACHABLE 1
#define ICMPV6_TOO_BIG 2
#define ICMPV6_TIME_EXCEEDED 3
#define ICMPV6_PARAMETER_PROBLEM 4
#define ICMPV6_ECHO 128
#define ICMPV6_ECHO_REPLY 129
#define ICMPV6_LISTENER_QUERY 130
#define ICMPV6_LISTENER_DONE 132
#define ICMPV6_ROUTER_ADVERTISEMENT 134
#define ICMPV6_REDIRECT 137
#define ICMPV6_LISTENER_REPORT_V2 143

/* The start of a transport header. An ICMP error quotes only the first 8 bytes. */
union transport {
	struct {
		__be16 sport, dport;
		__be32 seq, ack;
		__u8 offset, flags;
	};
	struct {
		__u8 type, code;
		/* An MTU of ICMPv6 has 32 bits, of which these are the low ones. */
		__be16 checksum, id, mtu;
	} icmp;
	__u32 words[4];
};

static __always_inline bool has_ports(proto_t proto)
{
	return proto == IPPROTO_TCP || proto == IPPROTO_UDP || proto == IPPROTO_SCTP;
}

/* Reports whether a segment opens a connection. */
static __always_inline bool is_syn(tcp_flags_t flags)
{
	return (flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

/* The other family's ICMP is a protocol like any other. */
static __always_inline bool is_icmp(const struct flow *flow)
{
	return flow->proto == (is_ipv4(flow->daddr) ? IPPROTO_ICMP : IPPROTO_ICMPV6);
}

static __always_inline bool is_icmpv6(const struct flow *flow)
{
	return flow->proto == IPPROTO_ICMPV6 && !is_ipv4(flow->daddr);
}

/* The fixed part of a header that policy reads, or zero. */
static __always_inline __u32 transport_size(const struct flow *flow)
{
	switch (flow->proto) {
	case IPPROTO_TCP:
		return TCP_HEADER_SIZE;
	case IPPROTO_SCTP:
		return 12;
	}
	return flow->proto == IPPROTO_UDP || is_icmp(flow) ? UDP_HEADER_SIZE : 0;
}

/* The functions below take a flow of ICMP. */

/* The other type of a query and its answer, or the type itself. */
static __always_inline __u8 icmp_counterpart(const struct flow *flow)
{
	__u8 type = flow->icmp_type;

	if (flow->proto == IPPROTO_ICMPV6)
		return (type | 1) == ICMPV6_ECHO_REPLY ? type ^ 1 : type;
	if (type == ICMP_ECHO || type == ICMP_ECHO_REPLY)
		return ICMP_ECHO + ICMP_ECHO_REPLY - type;
	if (type == ICMP_TIMESTAMP || type == ICMP_TIMESTAMP_REPLY)
		return ICMP_TIMESTAMP + ICMP_TIMESTAMP_REPLY - type;
	return type;
}

/* Reports whether the type is the one given for the flow's family. */
static __always_inline bool icmp_is(const struct flow *flow, __u8 ipv4_type, __u8 ipv6_type)
{
	return flow->icmp_type == (flow->proto == IPPROTO_ICMP ? ipv4_type : ipv6_type);
}

static __always_inline bool icmp_is_query(const struct flow *flow)
{
	return icmp_is(flow, ICMP_ECHO, ICMPV6_ECHO) || icmp_is(flow, ICMP_TIMESTAMP, ICMPV6_ECHO);
}

static __always_inline bool icmp_is_error(const struct flow *flow)
{
	__u8 type = flow->icmp_type;

	if (flow->proto == IPPROTO_ICMPV6)
		return type >= ICMPV6_UNREACHABLE && type <= ICMPV6_PARAMETER_PROBLEM;
	return type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETER_PROBLEM;
}

static __always_inline bool icmp_is_too_big(const struct flow *flow, __u8 code)
{
	return icmp_is(flow, ICMP_UNREACHABLE, ICMPV6_TOO_BIG) && (flow->proto == IPPROTO_ICMPV6 || code == ICMP_FRAGMENTATION_NEEDED);
}

/* Reports whether the message is one of neighbour discovery, or of multicast listener discovery. */
static __always_inline bool icmp_is_discovery(const struct flow *flow)
{
	__u8 type = flow->icmp_type;

	return flow->proto == IPPROTO_ICMPV6 &&
	       ((type >= ICMPV6_LISTENER_QUERY && type <= ICMPV6_REDIRECT) || type == ICMPV6_LISTENER_REPORT_V2);
}

/* Turns a flow of any protocol into that of its answers, at the same hook. */
static __always_inline void flow_reverse(struct flow *flow)
{
	struct address addr = flow->saddr;
	port_t port = flow->sport;

	flow->saddr = flow->daddr;
	flow->daddr = addr;
	flow->sport = flow->dport;
	flow->dport = port;
	if (is_icmp(flow))
		flow->icmp_type = icmp_counterpart(flow);
}
