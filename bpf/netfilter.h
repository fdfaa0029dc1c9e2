/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The few members of the kernel's own types that the programs read. CO-RE finds their offsets. */
#pragma once

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct net;

typedef struct {
	struct net *net;
} possible_net_t;

struct net_device {
	unsigned long priv_flags;
	possible_net_t nd_net;
};

struct sock_common {
	possible_net_t skc_net;
};

struct sock {
	struct sock_common __sk_common;
};

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned int len;
	int skb_iif;
	__u16 tc_index;
	/* A struct nf_conn, with an enum ip_conntrack_info in its low bits. */
	unsigned long _nfct;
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
#define IP_CT_DIR_ORIGINAL 0
