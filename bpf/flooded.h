/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Recognises a frame that is for somebody else. A bridge floods a frame to all of
 * its ports when it does not know the MAC address, as after a Pod is deleted.
 */
#pragma once

#include "forward.h"
#include "judge.h"

struct mac_key {
	endpoint_id_t endpoint;
	mac_t mac;
	__u8 _pad[2];
};

/* The other MAC addresses that Pods have sent from. An ARP reply is enough. */
MAP(_other_macs, LRU_HASH, struct mac_key, flag_t, 4096, 0);

#define MAC_GROUP_BIT 1

/* Reads one of a frame's MAC addresses, and reports whether it is a unicast one that is not that of a bridged Pod's interface. */
static __always_inline bool read_other_mac(struct __sk_buff *skb, const struct packet *p, __u32 offset, struct mac_key *key)
{
	if (same_mac(p->self.mac, (mac_t){}) || bpf_skb_load_bytes(skb, offset, key->mac, ETH_ALEN))
		return false;
	key->endpoint = p->self.endpoint;
	return !same_mac(p->self.mac, key->mac) && !(key->mac[0] & MAC_GROUP_BIT);
}

/* Remembers the source of a frame that a Pod sends. */
__global int learn_mac(struct __sk_buff *skb, const struct packet *p)
{
	struct mac_key key = {};
	flag_t seen = true;

	if (!p || p->self.router || !read_other_mac(skb, p, offsetof(struct ethhdr, h_source), &key))
		return 0;
	if (!bpf_map_lookup_elem(&_other_macs, &key))
		bpf_map_update_elem(&_other_macs, &key, &seen, BPF_ANY);
	return 0;
}

/*
 * Reports whether a parsed frame on its way to a Pod has neither its IP address nor one of its MAC addresses.
 * A router's frames are all judged: it may answer for any address, and _other_macs forgets, as on a restart.
 */
__global bool is_flooded(struct __sk_buff *skb, const struct packet *p)
{
	struct mac_key key = {};

	if (!p || p->self.router || is_own_address(&p->self, p->flow.daddr))
		return false;
	return read_other_mac(skb, p, offsetof(struct ethhdr, h_dest), &key) && !bpf_map_lookup_elem(&_other_macs, &key);
}

/*
 * Returns the action for a flooded frame, which leaves no trace. The Pod's kernel would
 * discard it, but a packet socket could read it, so a policed Pod does not get it.
 */
static __always_inline int flooded_action(const struct packet *p)
{
	return p->self.ingress.policed_by && !node_audits(p) ? TC_ACT_SHOT : TC_NEXT;
}
