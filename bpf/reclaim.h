/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Makes room in conntrack, with the agent up or down. Its two tables count as one.
 *
 * A program cannot walk a hash map a little at a time, so each pair has a ticket
 * in a queue, oldest first. A new flow takes a few tickets from the head, evicts
 * the pairs that may go, and sends the others to the back. What may go widens
 * with each sixteenth of the table that is in use. The queue goes round at least
 * once while a sixteenth fills, so cheap pairs are gone before dearer ones are touched.
 */
#pragma once

#include "lost.h"
#include "tally.h"

/* The size of policy_ct_map and of _ct_tickets. The loader sets it. */
const volatile __u32 _ct_capacity = 1;

/* The agent issues tickets afresh when it starts, so neither map is pinned. */
struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__type(value, struct ct_ticket);
	__uint(max_entries, 1);
} _ct_tickets SEC(".maps");
MAP(_ct_queued, ARRAY, index_t, entries_t, 1, 0);

/* A lap of up to 3/4 of _ct_capacity tickets then takes fewer flows than fill a sixteenth. */
#define TICKETS_PER_FLOW 32
/* A pair that has passed a packet this recently may be about to pass another: an answer, or the last ACK. */
#define QUIET_SECONDS 1
/* A request and its answers take no longer. */
#define EXCHANGE_SECONDS 2

/* How many sixteenths of the table must be in use before a pair may go. */
enum band {
	BAND_STALE = 0, /* the ticket's pair has gone already */
	BAND_EXPIRED = 8,
	BAND_CLOSED = 9,
	/* Its Pod has no policy, so the replies pass without it. */
	BAND_UNPOLICED = 10,
	/* Every request of a short exchange has had its answer. */
	BAND_FINISHED = 11,
	/* A request or a handshake awaits its answer, or the flow has a packet only now and then. */
	BAND_UNFINISHED = 12,
	/* Any of the above that is not quiet yet. */
	BAND_RECENT = 13,
	/* A finished or unfinished pair of a Pod that holds at most half its share. */
	BAND_SMALL_POD = 15,
	/* An established or half-closed connection, or a stream: a steady flow, or one whose server sends unasked. */
	BAND_NEVER = 17,
};

static __always_inline void count_tickets(entries_t change)
{
	entries_t *queued = only(_ct_queued);

	if (queued)
		__sync_fetch_and_add(queued, change);
}

static __always_inline void ticket_issue(const struct ct_ticket *ticket)
{
	if (!bpf_map_push_elem(&_ct_tickets, ticket, 0))
		count_tickets(1);
}

static __always_inline bool has_layer(const struct stance *layers)
{
	return layers->acl | layers->groups | has_kubernetes_layer(layers);
}

/* Reports whether a Pod's replies may depend on their entries: it has policy, or its flows are translated. */
static __always_inline bool needs_entries(const struct endpoint *pod)
{
	return pod->translates || has_layer(&pod->ingress) || has_layer(&pod->egress) || has_layer(&pod->ingress_audit) ||
	       has_layer(&pod->egress_audit);
}

/* Returns the band of a pair that has not expired, by its traffic alone. */
static __always_inline enum band traffic_band(proto_t proto, const struct ct_entry *request,
					      const struct ct_entry *reply, mono_ns_t now)
{
	__u64 packets = request->packets + reply->packets;

	if (request->state == CT_STATE_CLOSED)
		return BAND_CLOSED;
	if (request->state == CT_STATE_NEW)
		return BAND_UNFINISHED;
	if (proto != IPPROTO_UDP && proto != IPPROTO_ICMP && proto != IPPROTO_ICMPV6)
		return BAND_NEVER;
	if (reply->packets > request->packets && older_than(request->last_seen_ns, reply->last_seen_ns, EXCHANGE_SECONDS))
		return BAND_NEVER;
	/*
	 * Age alone makes no stream: a busy resolver comes back to each of its ports now and
	 * then. Asking for a packet a second bounds the streams by the node's packet rate.
	 */
	if (packets > 2 && older_than(request->created_ns, request->last_seen_ns, EXCHANGE_SECONDS))
		return (now - request->created_ns) / NS_PER_SECOND <= packets ? BAND_NEVER : BAND_UNFINISHED;
	return reply->packets >= request->packets ? BAND_FINISHED : BAND_UNFINISHED;
}

/* Leaves a pair for ct_track to count and delete. Counting it here would take too much stack. */
static __always_inline void condemn(struct packet *p, const struct flow *key)
{
	p->victims[p->victim_count++ % MAX_VICTIMS] = *key;
}

/* Evicts a ticket's pair if the table's use has reached the pair's band. Returns that band. */
static __always_inline enum band evict(struct packet *p, const struct ct_ticket *ticket, enum band reached, mono_ns_t now)
{
	const struct ct_entry *request = ct_lookup(&ticket->key), *reply;
	const struct endpoint *pod;
	enum band traffic, band;

	if (!request || (__u32)request->created_ns != ticket->created)
		return BAND_STALE;
	if (ct_expired(&ticket->key, request, now)) {
		if (reached >= BAND_EXPIRED)
			condemn(p, &ticket->key);
		return BAND_EXPIRED;
	}
	if (reached < BAND_CLOSED)
		return BAND_NEVER;
	reply = ct_twin(&ticket->key);
	band = traffic = reply ? traffic_band(ticket->key.proto, request, reply, now) : BAND_NEVER;
	if (band == BAND_NEVER)
		return band;

	if (band != BAND_CLOSED) {
		pod = bpf_map_lookup_elem(&ifindex_subnet, &ticket->ifindex);
		if (pod && !needs_entries(pod))
			band = traffic = BAND_UNPOLICED;
		else if (share_half_unused(ticket->key.endpoint))
			band = BAND_SMALL_POD;
	}
	if (band < BAND_RECENT &&
	    !(older_than(request->last_seen_ns, now, QUIET_SECONDS) && older_than(reply->last_seen_ns, now, QUIET_SECONDS)))
		band = BAND_RECENT;
	if (reached < band)
		return band;

	if (traffic >= BAND_FINISHED)
		lost_record(&ticket->key, traffic == BAND_FINISHED, now);
	condemn(p, &ticket->key);
	return band;
}

/* Deals with the oldest ticket, and returns its band. It stays queued if that is above reached. */
__global int ticket_turn(struct packet *p, enum band reached)
{
	struct ct_ticket ticket = {};
	enum band band;

	if (!p || bpf_map_pop_elem(&_ct_tickets, &ticket))
		return -1;
	band = evict(p, &ticket, reached, p->now);
	if (band <= reached || bpf_map_push_elem(&_ct_tickets, &ticket, 0))
		count_tickets(-1);
	return band;
}

/* One turn of ct_reclaim. Returns 1 to stop. As a plain loop, it would take Linux 6.1's verifier past the budget. */
static long reclaim_one(__u32 turn __attribute__((unused)), struct packet **p)
{
	struct reclaim *r = &(*p)->reclaim;
	int band = ticket_turn(*p, r->reached);
	bool short_of_room = r->reached >= BAND_EXPIRED;

	if (band < 0 || (short_of_room && (__u32)band * 2 == r->half_bands))
		return 1;
	if (band <= (int)r->reached && (band != BAND_STALE || !short_of_room))
		r->freed++;
	return r->freed >= MAX_VICTIMS;
}

/*
 * Makes room for one ticket, and for one pair if the table is to grow.
 *
 * Evicting one pair holds the table's use, and evicting two lowers it. It is held
 * in the lower half of the band that the victims belong to. There the oldest ticket
 * is usually the next victim, so a flood costs one turn a flow, and every pair stays
 * as long as it can.
 */
static __always_inline void ct_reclaim(struct packet *p, bool grows)
{
	const entries_t *queued = only(_ct_queued);
	entries_t used = grows ? share_used(WHOLE_TABLE) : 0;
	__u32 half_bands = used > 0 ? (__u64)used * 32 / _ct_capacity : 0;
	enum band reached = half_bands < 32 ? half_bands / 2 : 16;

	/* Sweeps and reused tuples leave stale tickets behind. */
	if (reached < BAND_EXPIRED && !(queued && *queued > _ct_capacity / 4 * 3))
		return;
	p->reclaim = (struct reclaim){.half_bands = half_bands, .reached = reached};
	p->victim_count = 0;
	bpf_loop(TICKETS_PER_FLOW, reclaim_one, &p, 0);
	for (__u32 i = 0; i < MAX_VICTIMS && i < p->victim_count; i++) {
		tally_pair(&p->victims[i]);
		ct_delete(&p->victims[i]);
	}
}

/* Not inlined, or the ticket would add to the stack of every call that ct_track makes. */
static __noinline void ticket_issue_for(const struct packet *p, mono_ns_t created)
{
	ticket_issue(&(struct ct_ticket){.key = p->flow, .ifindex = p->ifindex, .created = created});
}

/* Gives a flow that the packet opens a pair and a ticket. Returns false if there is no room. */
__global bool ct_track(struct packet *p)
{
	struct ct_entry *old;
	mono_ns_t created;
	bool has_ticket;

	if (!p)
		return false;
	/* A handshake is over long before the coarse clock ticks. */
	created = is_syn(p->visit.tcp_flags) ? bpf_ktime_get_ns() : p->now;
	old = ct_lookup(&p->flow);
	/* Within one tick of the clock, the ticket of the pair that is replaced fits the new one. */
	has_ticket = old && old->created_ns == created && old->direction == FLOW_REQUEST;
	if (old)
		tally_entry(&p->flow, old);
	ct_reclaim(p, !old);
	if (!ct_install(p, created)) {
		lost_record(&p->flow, false, p->now);
		return false;
	}
	if (!has_ticket)
		ticket_issue_for(p, created);
	return true;
}
