/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Finds a flow's real peer where the node's NAT hides it: the source before a
 * masquerade, and the backend behind a Service's address.
 *
 * Both come from the netfilter conntrack entry that the packet carries. The kfunc
 * that looks one up lives in a module, which only CAP_SYS_ADMIN may link against.
 */
#pragma once

#include "conntrack.h"
#include "netfilter.h"
#include "owner.h"

/* The loader clears it where the kernel does not describe its types, or forbids reading them. */
const volatile bool _reads_nat = true;

/* In tc_index, it marks a packet that pod_egress has left for after_nat to judge. */
#define AWAITS_NAT 0x4a55

/* Returns NULL unless netfilter tracks the packet, and it runs the way that its flow was opened. */
static __always_inline const struct nf_conn *netfilter_entry(const struct sk_buff *skb)
{
	unsigned long nfct = _reads_nat ? BPF_CORE_READ(skb, _nfct) : 0, info = nfct & NFCT_INFO_MASK;

	return info == IP_CT_NEW || info == IP_CT_ESTABLISHED ? (void *)(nfct & ~NFCT_INFO_MASK) : NULL;
}

/*
 * Reports whether the node sent a packet that came in on no interface. Others lose
 * theirs too: ipvlan forwards them with a Pod's socket, and Open vSwitch with none.
 */
static __always_inline bool sent_by_node(const struct sk_buff *skb, const struct address *source)
{
	const struct sock *sk = _reads_nat ? BPF_CORE_READ(skb, sk) : NULL;

	if (_reads_nat && sk)
		return BPF_CORE_READ(sk, __sk_common.skc_net.net) == BPF_CORE_READ(skb, dev, nd_net.net);
	return is_own_node(source);
}

/* Sets p->seen_dialled if NAT has replaced the packet's destination. */
static __always_inline void find_dialled(const struct nf_conn *ct, struct packet *p)
{
	struct dialled to = {.addr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst, &p->flow)};

	if (same_address(to.addr, p->flow.daddr))
		return;
	to.port = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
	p->seen_dialled = to;
}

/*
 * Takes a link-local source for the address of the Pod that sent it across the bridge.
 * Otherwise a Pod whose range is denied could get in under a rule for all other addresses.
 */
static __always_inline void find_neighbour(const struct __sk_buff *skb, struct packet *p)
{
	const struct endpoint *sender = bpf_map_lookup_elem(&ifindex_subnet, &(ifindex_t){skb->ingress_ifindex});

	if (sender && is_set(sender->addr6))
		p->seen = (struct real_peer){.addr = sender->addr6, .port = p->flow.sport, .kind = PEER_MASQUERADED};
}

/* Sets p->seen and p->seen_dialled for a packet that a chained Pod is about to receive. */
__global int find_sender(struct __sk_buff *skb, struct packet *p)
{
	const struct nf_conn *ct;
	struct flow sent;

	if (!p)
		return 0;
	ct = netfilter_entry((const struct sk_buff *)skb);
	if (_reads_nat && ct)
		find_dialled(ct, p);
	if (!skb->ingress_ifindex && sent_by_node((const struct sk_buff *)skb, &p->flow.saddr)) {
		p->seen.kind = PEER_OWN_NODE;
		return 0;
	}
	/* A Service has led the Pod to itself. */
	if (skb->ingress_ifindex == skb->ifindex) {
		p->seen.kind = PEER_OWN_NODE;
		return 0;
	}
	if (is_link_local(p->flow.saddr)) {
		find_neighbour(skb, p);
		return 0;
	}

	if (!_reads_nat || !ct)
		return 0;
	sent = p->flow;
	sent.saddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, src, &p->flow);
	if (!is_set(sent.saddr) || same_address(sent.saddr, p->flow.saddr))
		return 0;
	sent.sport = nat_port(ct, IP_CT_DIR_ORIGINAL, src);
	p->seen = (struct real_peer){.addr = sent.saddr, .port = sent.sport, .kind = PEER_MASQUERADED};
	if (!is_own_address(&p->self, sent.saddr))
		return 0;

	/* The same through a bridge. Its own entry proves that the Pod sent it, and nobody forged its address. */
	sent.daddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst, &p->flow);
	sent.dport = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
	sent.hook = POLICY_HOOK_POD_EGRESS;
	if (ct_lookup(&sent))
		p->seen = (struct real_peer){.kind = PEER_OWN_NODE};
	return 0;
}

/* Reports whether an address may be that of a Service which did not fit the map of its family. */
static __always_inline bool may_be_missing_service(struct address addr)
{
	const struct config *config = only(config_map);

	return config && (is_ipv4(addr) ? config->services_missing : config->services6_missing);
}

/*
 * Reports whether a packet's verdict depends on the backend that kube-proxy is
 * about to pick. A TCP connection keeps its backend. Other flows may get a new
 * one with any packet.
 */
__global bool awaits_backend(const struct packet *p)
{
	if (!p || !p->self.netfilter_next || !(has_kubernetes_layer(&p->self.egress) || has_kubernetes_layer(&p->self.egress_audit)))
		return false;
	if (!has_ports(p->flow.proto) || p->audited || p->unroutable)
		return false;
	if (!service_at(&p->flow.daddr, p->flow.dport, p->flow.proto) && !may_be_missing_service(p->flow.daddr))
		return false;
	return p->flow.proto != IPPROTO_TCP || is_syn(p->visit.tcp_flags) || !ct_lookup(&p->flow);
}

/* Reports whether a bridge has passed the packet up as its own, without showing it to netfilter first. */
static __always_inline bool came_up_from_bridge(const struct sk_buff *skb)
{
	const struct net_device *dev = skb->dev;

	return BPF_CORE_READ_BITFIELD_PROBED(dev, priv_flags) & IFF_EBRIDGE;
}

extern int bpf_dynptr_from_skb(struct sk_buff *skb, __u64 flags, struct bpf_dynptr *ptr) __ksym __weak;

/*
 * Reads a packet that kube-proxy has just seen, as its Pod sent it, and sets p->seen.
 * Not inlined, or its buffers would add to the stack of every call that follows.
 */
static __noinline enum parsed parse_after_nat(struct sk_buff *skb, struct packet *p)
{
	const struct nf_conn *ct = netfilter_entry(skb);
	struct real_peer backend = {.kind = PEER_BACKEND};
	struct bpf_dynptr data;
	enum parsed parsed;

	if (bpf_dynptr_from_skb(skb, 0, &data))
		return PARSED_NOT_IP;
	p->seen.kind = PEER_UNTRANSLATED;
	parsed = parse_from(SOURCE_DYNPTR, &data, skb->len, p);
	if (parsed != PARSED_PORTS || !ct)
		return parsed;

	backend.addr = p->flow.daddr;
	backend.port = p->flow.dport;
	p->flow.daddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst, &p->flow);
	p->flow.dport = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
	if (!same_address(p->flow.daddr, backend.addr) || p->flow.dport != backend.port)
		p->seen = backend;
	return PARSED_PORTS;
}

/*
 * Reports whether NAT has given an entry's tuple to another flow. TCP says so
 * with a SYN, and other protocols do not say. In an overlay, any packet may get a new backend.
 */
static __always_inline bool peer_changed(const struct packet *p, const struct ct_entry *entry)
{
	const struct real_peer *was = &entry->real, *is = &p->seen;

	if (entry->direction != FLOW_REQUEST || (p->flow.proto == IPPROTO_TCP && !is_syn(p->visit.tcp_flags) && !p->self.overlay))
		return false;
	/* What was admitted by its address is admitted from the node too. */
	if (was->kind <= PEER_DIRECT && is->kind <= PEER_OWN_NODE)
		return false;
	return was->kind != is->kind || !same_address(was->addr, is->addr) || was->port != is->port;
}
