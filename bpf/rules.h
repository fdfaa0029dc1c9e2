/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Finds the rule for a flow. A rule set is two tries and a hash: the rules
 * that match an address, a class of Pods, and a protocol and port. The first
 * rule in both a peer's and a port's bitmap decides, at a cost that does not
 * depend on how many there are.
 */
#pragma once

#include "event.h"

/* Counts by arithmetic: BPF has no such instruction, and branches would multiply the verifier's paths. */
static __always_inline __u32 trailing_zeros(__u64 word)
{
	__u64 n = (word & -word) - 1;

	n -= n >> 1 & 0x5555555555555555;
	n = (n & 0x3333333333333333) + (n >> 2 & 0x3333333333333333);
	n = (n + (n >> 4)) & 0x0f0f0f0f0f0f0f0f;
	return n * 0x0101010101010101 >> 56;
}

/* Returns the set's rules that match the peer's address. */
static __always_inline const struct rule_bitmap *rules_by_address(set_id_t set, const struct query *q)
{
	union {
		struct peer_key narrow;
		struct peer6_key wide;
	} key;

	if (is_ipv4(q->peer)) {
		key.narrow = (struct peer_key){q->any_peer ? sizeof(set) * 8 : KEY_BITS(key.narrow), set, ipv4_of(q->peer)};
		return apart(bpf_map_lookup_elem(&policy_peer_map, &key));
	}
	key.wide = (struct peer6_key){q->any_peer ? sizeof(set) * 8 : KEY_BITS(key.wide), set, q->peer};
	return bpf_map_lookup_elem(&policy_peer6_map, &key);
}

/*
 * Returns the first rule that is in one of the ports' bitmaps and in one of the peers', or NO_RULE. Any may be NULL.
 * Inlined, the loop would be verified again for each map that a bitmap may come from.
 */
__global __u32 first_in_both(const struct rule_bitmap *by_port, const struct rule_bitmap *by_name,
			     const struct rule_bitmap *by_addr, const struct rule_bitmap *by_class)
{
	/* A missing bitmap is replaced by its partner, so that the loop needs no NULL checks. */
	if (!by_port)
		by_port = by_name;
	if (!by_addr)
		by_addr = by_class;
	barrier_var(by_port);
	if (!by_port)
		return NO_RULE;
	barrier_var(by_addr);
	if (!by_addr)
		return NO_RULE;
	if (!by_name)
		by_name = by_port;
	if (!by_class)
		by_class = by_addr;

	for (__u32 i = 0; i < MAX_RULES / 64; i++) {
		__u64 word = (by_port->rules[i] | by_name->rules[i]) & (by_addr->rules[i] | by_class->rules[i]);

		if (word)
			return i * 64 + trailing_zeros(word);
	}
	return NO_RULE;
}

/* Returns the index of the set's first matching rule, or NO_RULE. own_ports is the layer's. */
__global __u32 first_match(set_id_t set, const struct query *q, class_id_t own_ports)
{
	struct port_key port_key = {.prefixlen = KEY_BITS(port_key), .set = set};
	struct class_key class_key = {.set = set};
	const struct rule_bitmap *by_port, *by_addr, *by_class = NULL, *by_name = NULL;

	if (!q)
		return NO_RULE;
	port_key.proto = q->proto;
	port_key.port = q->port;
	/* A port's name is the destination's to resolve. */
	class_key.class_id = q->named_ports ? q->class_id : own_ports;

	by_port = apart(bpf_map_lookup_elem(&policy_single_port_map, &port_key)) ?: bpf_map_lookup_elem(&policy_port_map, &port_key);
	/* In ICMP, q->port holds something else. */
	if (class_key.class_id && q->port && has_ports(q->proto)) {
		class_key.port = class_key.class_id == AWAITED_CLASS ? ANY_NAMED_PORT : q->port;
		class_key.proto = class_key.class_id == AWAITED_CLASS ? 0 : q->proto;
		by_name = bpf_map_lookup_elem(&policy_class_map, &class_key);
		class_key.port = class_key.proto = 0;
	}
	if (!by_port) {
		barrier_var(by_name); /* or clang joins the two checks by an OR of pointers, which the verifier refuses */
		if (!by_name)
			return NO_RULE;
	}

	by_addr = rules_by_address(set, q);
	class_key.class_id = q->class_id;
	if (q->class_id)
		by_class = bpf_map_lookup_elem(&policy_class_map, &class_key);
	return first_in_both(by_port, by_name, by_addr, by_class);
}

enum action {
	ACTION_DENY,
	ACTION_ALLOW,
	/* The next layer decides, and after the last the flow is allowed. */
	ACTION_PASS,
};

/* Asks one layer, and leaves what decided in p->decision. A missing layer or rule denies. */
__global enum action layer_action(struct packet *p, set_id_t id, const struct query *q)
{
	const struct layer *layer = bpf_map_lookup_elem(&policy_layer_map, &id);

	if (!p || !q)
		return ACTION_DENY;
	p->decision.set = id;
	p->decision.rule = NO_RULE;
	if (!layer)
		return ACTION_DENY;

	for (__u32 i = 0; i < MAX_LAYER_SETS && layer->sets[i]; i++) {
		struct rule_key key = {.set = layer->sets[i]};
		struct rule *rule;

		key.index = first_match(key.set, q, layer->own_ports);
		if (key.index == NO_RULE)
			continue;

		rule = bpf_map_lookup_elem(&policy_rule_map, &key);
		if (!rule)
			return ACTION_DENY;
		if (!q->again)
			__sync_fetch_and_add(&rule->hits, 1);
		p->decision.set = key.set;
		p->decision.rule = key.index;
		if (rule->deny)
			return ACTION_DENY;
		return rule->pass || (layer->passes_pods && q->class_id == AWAITED_CLASS) ? ACTION_PASS : ACTION_ALLOW;
	}
	if (layer->defers)
		return ACTION_PASS;
	return layer->open ? ACTION_ALLOW : ACTION_DENY;
}
