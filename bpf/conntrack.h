/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The entries of conntrack: their pairing, their states and their lifetimes. */
#pragma once

#include "nat_table.h"
#include "parse.h"
#include "share.h"

/* In seconds. None may be below LIFETIME_TCP_CLOSED, which the fast path takes for the shortest. */
const volatile __u32 _established_lifetime = LIFETIME_TCP_ESTABLISHED;
const volatile __u32 _half_closed_lifetime = LIFETIME_TCP_FIN_WAIT;

/* The loader clears it for an agent that ignores DNS. */
const volatile bool _watches_dns = true;

#define DNS_PORT 53

/* Reports whether a flow's packets go between the hook's Pod and a DNS server, and are watched. */
static __always_inline bool is_lookup(const struct flow *key)
{
	return _watches_dns && (key->hook == POLICY_HOOK_POD_EGRESS ? key->dport : key->sport) == bpf_htons(DNS_PORT) &&
	       (key->proto == IPPROTO_UDP || key->proto == IPPROTO_TCP);
}

/* Reports whether the packet may get entries. An ICMP answer or error may not: its twin would let queries in. */
static __always_inline bool opens_flow(const struct flow *flow)
{
	return !is_icmp(flow) || icmp_is_query(flow);
}

static __always_inline __u64 ct_hash(const struct flow *key, __u32 salt)
{
	const __u64 *words = (const __u64 *)key;
	__u64 hash = (__u64)salt << 32;

	for (__u32 i = 0; i < sizeof(*key) / sizeof(*words); i++) {
		hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15ULL; /* 2^64 divided by the golden ratio */
		hash ^= hash >> 32;
	}
	hash *= 0x9e3779b97f4a7c15ULL; /* so that the last word's high bits reach the low ones too */
	return hash ^ hash >> 29;
}

static __always_inline __u32 ct_lifetime(proto_t proto, enum ct_state state)
{
	if (proto == IPPROTO_UDP)
		return LIFETIME_UDP;
	if (proto == IPPROTO_ICMP || proto == IPPROTO_ICMPV6)
		return LIFETIME_ICMP;
	if (proto != IPPROTO_TCP)
		return LIFETIME_OTHER;

	switch (state) {
	case CT_STATE_ESTABLISHED:
		return _established_lifetime;
	case CT_STATE_FIN_WAIT:
		return _half_closed_lifetime;
	case CT_STATE_CLOSED:
		return LIFETIME_TCP_CLOSED;
	default:
		return LIFETIME_TCP_NEW;
	}
}

/*
 * Reports whether both entries of a pair are past their lifetime. A packet refreshes
 * only its own entry, so the twin is looked up, but only once that entry looks idle.
 */
__global bool ct_expired(const struct flow *key, const struct ct_entry *entry, mono_ns_t now)
{
	const struct ct_entry *twin;
	__u32 lifetime;

	if (!key || !entry)
		return true;
	lifetime = ct_lifetime(key->proto, entry->state);
	if (!older_than(entry->last_seen_ns, now, lifetime))
		return false;
	twin = ct_twin(key);
	return !twin || older_than(twin->last_seen_ns, now, lifetime);
}

/* Returns a key's entry, unless it is missing or expired. */
static __always_inline struct ct_entry *ct_find(const struct packet *p, const struct flow *key)
{
	struct ct_entry *entry = ct_lookup(key);

	return entry && !ct_expired(key, entry, p->now) ? entry : NULL;
}

/* The state after a segment. own and other are the flags that each side has sent. */
static __always_inline enum ct_state tcp_state(enum ct_state state, tcp_flags_t flags, tcp_flags_t own,
					       tcp_flags_t other)
{
	if (flags & TCP_RST || own & other & TCP_FIN)
		return CT_STATE_CLOSED;
	/* The next two states last long and are never evicted, so one side alone must not reach them. */
	if (!(own & other & TCP_ACK))
		return state;
	if ((own | other) & TCP_FIN)
		return CT_STATE_FIN_WAIT;
	/* Also from CLOSED: the endpoint may have ignored the reset. */
	if ((flags & (TCP_SYN | TCP_ACK)) == TCP_ACK)
		return CT_STATE_ESTABLISHED;
	return state;
}

/* Reports whether this epoch allowed the flow. It takes one load, since ct_stamp may run on another CPU. */
static __always_inline bool ct_allowed_under(const struct ct_entry *entry, epoch_t epoch)
{
	__u64 stamp = *(const volatile __u64 *)&entry->epoch;

	return stamp << 24 == (__u64)epoch << 24; /* all but audited */
}

/* Is ct_allowed_under for a lane, which also leaves out the flows of lookups. One compare tells both. */
static __always_inline bool ct_takes_lane(const struct ct_entry *entry, epoch_t epoch)
{
	return (*(const volatile __u64 *)&entry->epoch & ~(0xffULL << 40)) == epoch; /* all but audited */
}

/* Moves a pair to the state that follows a packet. */
__global int ct_advance(const struct flow *key, struct ct_entry *entry, tcp_flags_t flags)
{
	enum ct_state state = CT_STATE_ESTABLISHED;
	struct ct_entry *twin;

	if (!key || !entry)
		return 0;
	/* Outside TCP, the first reply establishes a flow. */
	if (key->proto != IPPROTO_TCP && entry->direction == FLOW_REQUEST)
		return 0;

	twin = ct_twin(key);
	if (!twin)
		return 0;
	if (key->proto == IPPROTO_TCP)
		state = tcp_state(entry->state, flags, entry->flags_seen, twin->flags_seen);
	entry->state = twin->state = state;
	return 0;
}

/* Reports whether a packet may change its pair's state. Most cannot, and are spared the lookup of the twin. */
static __always_inline bool may_advance(const struct ct_entry *entry, tcp_flags_t flags)
{
	return flags & (TCP_FIN | TCP_RST) || (entry->state != CT_STATE_ESTABLISHED && !(flags & TCP_SYN));
}

/* Accounts for a packet that passes on an entry. */
static __always_inline void ct_count(struct ct_entry *entry, mono_ns_t now, __u32 length, tcp_flags_t flags)
{
	entry->last_seen_ns = now;
	entry->packets++;
	entry->bytes += length;
	entry->flags_seen |= flags;
}

/* Counts the packet and moves its pair on, unless it is about to drop: dropped traffic keeps no entry alive. */
static __always_inline void ct_refresh(const struct packet *p, struct ct_entry *entry)
{
	if (p->unroutable)
		return;
	ct_count(entry, p->now, p->visit.length, p->visit.tcp_flags);
	if (may_advance(entry, p->visit.tcp_flags))
		ct_advance(&p->flow, entry, p->visit.tcp_flags);
}

/* Returns 1 for a new entry, 0 for one that replaces another, and -1 without room. */
static __always_inline int ct_put(const struct flow *key, const struct ct_entry *entry, bool may_grow)
{
	if (may_grow && ct_update(key, entry, BPF_NOEXIST))
		return 1;
	return ct_update(key, entry, BPF_EXIST) ? 0 : -1;
}

/* Keeps count of the pairs that wait for an answer, so that the agent scans the table only if some are overdue. */
static __always_inline void count_waiting(struct outcomes *totals, mono_ns_t created, int change)
{
	if (totals)
		totals->waiting[created / NS_PER_SECOND % WAITING_SECONDS] += change;
}

/* Writes the pair of a flow that the packet opens: both entries or neither. */
__global bool ct_install(struct packet *p, mono_ns_t created)
{
	struct ct_entry entry = {.direction = FLOW_REQUEST, .created_ns = created};
	int added, twin_added;
	tcp_flags_t flags;
	bool may_grow;

	if (!p)
		return false;
	flags = p->visit.tcp_flags;
	entry.last_seen_ns = p->now;
	entry.packets = 1;
	entry.bytes = p->visit.length;
	entry.epoch = p->visit.epoch;
	entry.audited = p->audited;
	entry._stamp_pad[0] = is_lookup(&p->flow);
	entry._peer = p->peer.pod_id;
	entry.state = tcp_state(CT_STATE_NEW, flags, flags, 0);
	entry.flags_seen = flags;
	entry.real = p->seen;
	entry.dialled = p->seen_dialled;
	entry.outcome = is_syn(flags) ? OUTCOME_WAITING : OUTCOME_NONE;
	may_grow = !share_spent(p->flow.endpoint);
	added = ct_put(&p->flow, &entry, may_grow);
	if (added < 0)
		return false;

	entry.direction = FLOW_REPLY;
	entry.packets = entry.bytes = entry.flags_seen = 0;
	p->spare = ct_twin_key(&p->flow);
	twin_added = ct_put(&p->spare, &entry, may_grow);
	if (twin_added < 0)
		ct_remove(&p->flow);
	else if (entry.outcome == OUTCOME_WAITING)
		count_waiting(only(_outcomes), entry.created_ns, 1);
	share_add(p->flow.endpoint, added + twin_added);
	return twin_added >= 0;
}

static __always_inline void ct_stamp_one(const struct packet *p, struct ct_entry *entry, bool revoked, bool lookup)
{
	entry->_peer = p->peer.pod_id;
	/* Two CPUs may judge a flow under different epochs, and must not mix their verdicts. */
	*(volatile __u64 *)&entry->epoch =
		(__u64)lookup << 48 | (__u64)p->audited << 40 | (__u64)revoked << 32 | p->visit.epoch;
}

/* Records in both entries of a pair that this epoch has judged it. */
__global int ct_stamp(const struct packet *p, const struct flow *key, struct ct_entry *entry, bool revoked)
{
	struct ct_entry *twin;

	if (!p || !key || !entry)
		return 0;
	if (revoked && !entry->revoked) {
		__u32 slot = p->visit.epoch % MAX_EPOCHS;
		flows_t *count = bpf_map_lookup_elem(&policy_revoked_map, &slot);

		if (count)
			__sync_fetch_and_add(count, 1);
	}
	ct_stamp_one(p, entry, revoked, is_lookup(key));
	twin = ct_twin(key);
	if (twin)
		ct_stamp_one(p, twin, revoked, is_lookup(key));
	return 0;
}

/* Deletes what ct_map holds for one of a pair's keys. */
static __noinline void ct_forget_translation(const struct flow *key)
{
	nat_forget((struct ct_key[]){ct_key_of(key)});
}

/* Deletes a pair with its translation, and returns how many of its entries went. */
__global int ct_delete(const struct flow *key)
{
	struct flow twin;
	int deleted;

	if (!key)
		return 0;
	twin = ct_twin_key(key);
	deleted = ct_remove(key) + ct_remove(&twin);
	if (key->scope != DEFAULT_VPC) {
		ct_forget_translation(key);
		ct_forget_translation(&twin);
	}
	share_add(key->endpoint, -deleted);
	return deleted;
}

/*
 * Deletes a pair if it is still expired, and returns how many entries went. The
 * sweep picks its victims from a copy of the table, and a Pod may have reused
 * the tuple since.
 */
__global int ct_delete_expired(const struct flow *key, mono_ns_t now)
{
	const struct ct_entry *entry;

	if (!key)
		return 0;
	entry = ct_lookup(key);
	return entry && ct_expired(key, entry, now) ? ct_delete(key) : 0;
}
