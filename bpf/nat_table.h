/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Keeps the two entries that a translated flow has in ct_map. */
#pragma once

#include "table.h"

/* Returns the key of a flow's other entry. */
static __always_inline struct ct_key nat_partner(const struct ct_key *key, const struct nat_entry *entry)
{
	bool egress = key->hook == POLICY_HOOK_POD_EGRESS;
	bool hairpin = entry->action == NAT_HAIRPIN || (entry->action == NAT_REVERSE && egress && !entry->outside);

	return (struct ct_key){
		.scope = key->scope,
		.endpoint = key->endpoint,
		.saddr = entry->new_daddr,
		.daddr = entry->new_saddr,
		.sport = entry->new_dport,
		.dport = entry->new_sport,
		.proto = key->proto,
		.hook = egress && !hairpin ? POLICY_HOOK_POD_INGRESS : POLICY_HOOK_POD_EGRESS,
		.icmp_type = key->proto == IPPROTO_ICMP ? icmp_counterpart(&(struct flow){.icmp_type = key->icmp_type}) : 0,
	};
}

/* Returns the entry that undoes what a key's entry does. */
static __always_inline struct nat_entry nat_reverse(const struct ct_key *key, const struct nat_entry *entry)
{
	return (struct nat_entry){
		.new_saddr = key->daddr,
		.new_daddr = key->saddr,
		.new_sport = key->dport,
		.new_dport = key->sport,
		.action = NAT_REVERSE,
		.state = entry->state,
		.outside = entry->outside,
		.last_seen_ns = entry->last_seen_ns,
	};
}

/* Reports whether an entry is that of the replies to a key's flow. */
static __always_inline bool nat_answers(const struct nat_entry *entry, const struct ct_key *key)
{
	return !((entry->new_saddr ^ key->daddr) | (entry->new_daddr ^ key->saddr) | (entry->new_sport ^ key->dport) |
		 (entry->new_dport ^ key->sport) | (entry->action ^ NAT_REVERSE));
}

/* Not inlined, or the key would add to the stack of every call that follows. */
static __noinline struct nat_entry *nat_lookup(const struct ct_key *key)
{
	return bpf_map_lookup_elem(&ct_map, (struct ct_key[]){*key});
}

/* Deletes the entries of the flow whose request has this key. A reply's key may be another flow's in policy_ct_map. */
__global int nat_forget(const struct ct_key *request)
{
	const struct nat_entry *entry;
	struct ct_key key, partner;

	if (!request)
		return 0;
	key = *request;
	entry = bpf_map_lookup_elem(&ct_map, &key);
	if (!entry || entry->action == NAT_REVERSE)
		return 0;
	partner = nat_partner(&key, entry);
	bpf_map_delete_elem(&ct_map, &partner);
	bpf_map_delete_elem(&ct_map, &key);
	return 0;
}

/* Writes both entries of the packet's flow, in place of any that it had, or neither. */
__global bool nat_install(const struct packet *p)
{
	struct nat_entry entry;
	struct ct_key key, partner;

	if (!p)
		return false;
	nat_forget(&p->nat.key);
	key = p->nat.key;
	partner = nat_partner(&key, &p->nat.to);
	entry = nat_reverse(&key, &p->nat.to);
	/* Another CPU may just have given the tuple to another flow. */
	if (bpf_map_update_elem(&ct_map, &partner, &entry, BPF_NOEXIST))
		return false;
	entry = p->nat.to;
	if (!bpf_map_update_elem(&ct_map, &key, &entry, BPF_ANY))
		return true;
	bpf_map_delete_elem(&ct_map, &partner);
	return false;
}

/* Notes a packet that passes on an entry. The state is copied from policy_ct_map whenever it may have changed. */
__global int nat_refresh(const struct packet *p)
{
	const struct ct_entry *tracked;
	struct nat_entry *entry;
	struct ct_key partner;

	if (!p || has_quote(&p->headers))
		return 0;
	entry = nat_lookup(&p->nat.key);
	if (!entry)
		return 0;
	entry->last_seen_ns = p->now;
	entry->flags_seen |= p->visit.tcp_flags;
	entry->_list = p->nat.to._list;
	if (entry->state == CT_STATE_ESTABLISHED && !(p->visit.tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)))
		return 0;
	tracked = ct_lookup(&p->flow);
	if (!tracked)
		return 0;
	entry->state = tracked->state;
	partner = nat_partner(&p->nat.key, entry);
	entry = bpf_map_lookup_elem(&ct_map, &partner);
	if (entry)
		entry->state = tracked->state;
	return 0;
}
