/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The few members of the kernel's own types that the programs read. CO-RE finds their offsets. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "address.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hlist_node {
	struct hlist_node *next;
};

struct hlist_head {
	struct hlist_node *first;
};

struct net {
	__u64 net_cookie;
	struct hlist_head *dev_index_head;
};

typedef struct {
	struct net *net;
} possible_net_t;

struct net_device {
	unsigned long priv_flags;
	possible_net_t nd_net;
	char name[16];
	int ifindex;
	unsigned int mtu;
	struct hlist_node index_hlist;
};

struct dst_entry {
	struct net_device *dev;
	unsigned long _metrics;
	unsigned short flags;
	short error;
};

struct rtable {
	__u16 rt_type;
	__u32 rt_pmtu : 31;
};

struct sock_common {
	possible_net_t skc_net;
};

struct sock {
	struct sock_common __sk_common;
	__u32 sk_ack_backlog, sk_max_ack_backlog;
};

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned int len;
	int skb_iif;
	__u16 tc_index;
	/* A struct nf_conn, with an enum ip_conntrack_info in its low bits. */
	unsigned long _nfct;
	/* A struct dst_entry, with a flag in its lowest bit. */
	unsigned long _skb_refdst;
	__u8 pkt_type : 3;
	__be16 protocol;
	/* These three count from head. */
	__u16 network_header;
	unsigned int tail, end;
	unsigned char *head, *data;
};

struct skb_shared_info {
	unsigned short gso_size;
};

struct trace_event_raw_kfree_skb {
	void *rx_sk;
};

union nf_inet_addr {
	__be32 ip;
};

struct nf_conntrack_tuple {
	struct {
		union nf_inet_addr u3;
		union {
			__be16 all;
		} u;
	} src, dst;
};

struct nf_conn {
	struct {
		struct nf_conntrack_tuple tuple;
	} tuplehash[2];
};

#pragma clang attribute pop

struct bpf_nf_ctx {
	const void *state;
	struct sk_buff *skb;
};

#define IFF_EBRIDGE 2

#define NF_DROP 0
#define NF_ACCEPT 1

#define NFCT_INFO_MASK 7UL
#define IP_CT_ESTABLISHED 0
#define IP_CT_NEW 2
#define IP_CT_ESTABLISHED_REPLY 3
#define IP_CT_DIR_ORIGINAL 0
#define IP_CT_DIR_REPLY 1

/* Reads an address of netfilter's, in the family of a flow. One that is zero stays zero. */
static __always_inline struct address read_nat_addr(const union nf_inet_addr *from, const struct flow *flow)
{
	struct address addr;

	bpf_probe_read_kernel(&addr, sizeof(addr), from);
	return is_ipv4(flow->daddr) && (ipv4_t)addr.halves[0] ? address_of(addr.halves[0]) : addr;
}

#define nat_addr(ct, dir, end, flow) read_nat_addr(&(ct)->tuplehash[dir].tuple.end.u3, flow)
#define nat_port(ct, dir, end) BPF_CORE_READ(ct, tuplehash[dir].tuple.end.u.all)
