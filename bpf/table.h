/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Keeps a flow's entry in the table of its family: policy_ct_map or policy_ct6_map. */
#pragma once

#include "packet.h"

/* The same memory holds a key of either table. */
union table_key {
	__u64 narrow[sizeof(struct ct_key) / sizeof(__u64)];
	struct flow wide;
};

/* Writes an IPv4 flow's struct ct_key. The members before the addresses fill one word, and so do those after them. */
static __always_inline void narrow_key(union table_key *key, const struct flow *flow)
{
	__builtin_memcpy(&key->narrow[0], flow, sizeof(__u64));
	key->narrow[1] = (__u64)ipv4_of(flow->daddr) << 32 | ipv4_of(flow->saddr);
	__builtin_memcpy(&key->narrow[2], __builtin_assume_aligned(&flow->sport, sizeof(__u64)), sizeof(__u64));
}

static __always_inline struct ct_key ct_key_of(const struct flow *flow)
{
	return (struct ct_key){flow->scope, flow->endpoint, ipv4_of(flow->saddr), ipv4_of(flow->daddr), flow->sport, flow->dport,
			       flow->proto, flow->hook, flow->icmp_type, 0};
}

static __always_inline struct flow flow_of(const struct ct_key *key)
{
	return (struct flow){key->scope, key->endpoint, address_of(key->saddr), address_of(key->daddr), key->sport, key->dport,
			     key->proto, key->hook, key->icmp_type, 0};
}

static __always_inline struct flow ct_twin_key(const struct flow *key)
{
	struct flow twin = *key;

	flow_reverse(&twin);
	twin.hook = key->hook == POLICY_HOOK_POD_EGRESS ? POLICY_HOOK_POD_INGRESS : POLICY_HOOK_POD_EGRESS;
	return twin;
}

/*
 * Calls a map helper with a flow's table and key. The key is copied, since Linux 6.1 takes none from memory that
 * a global function was passed.
 */
#define in_table(helper, key, ...)                                                     \
	({                                                                             \
		typeof(helper(NULL, NULL, ##__VA_ARGS__)) result;                      \
		union table_key copy;                                                  \
                                                                                       \
		if (is_ipv4((key)->daddr)) {                                           \
			narrow_key(&copy, key);                                        \
			result = apart(helper(&policy_ct_map, &copy, ##__VA_ARGS__));  \
		} else {                                                               \
			copy.wide = *(key);                                            \
			result = helper(&policy_ct6_map, &copy, ##__VA_ARGS__);        \
		}                                                                      \
		result;                                                                \
	})

/* None of these is inlined, or its key would add to the stack of every call that follows. */

static __noinline struct ct_entry *ct_lookup(const struct flow *key)
{
	return in_table(bpf_map_lookup_elem, key);
}

static __noinline struct ct_entry *ct_twin(const struct flow *key)
{
	struct flow twin = ct_twin_key(key);

	return in_table(bpf_map_lookup_elem, &twin);
}

static __noinline bool ct_update(const struct flow *key, const struct ct_entry *entry, __u64 flags)
{
	return !in_table(bpf_map_update_elem, key, entry, flags);
}

static __noinline bool ct_remove(const struct flow *key)
{
	return !in_table(bpf_map_delete_elem, key);
}
