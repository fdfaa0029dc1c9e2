/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Copies a Pod's DNS queries, and the answers on their way to it, for the agent to
 * parse. The ring is neither pinned nor listed. Only the full path comes here:
 * conntrack.h keeps these flows out of the lanes.
 */
#pragma once

#include "capture.h"
#include "conntrack.h"

enum dns_limit {
	/* The most bytes of one packet that are copied. */
	DNS_BYTES = 4096,
	DNS_RING_BYTES = 1 << 20,
	/* A Pod's element of _dns_use is its endpoint modulo this. The one after them sums the losses. */
	DNS_USERS = 1024,
	/* While the ring is half full, a Pod may add this much in each period of about 134 ms. */
	DNS_SHARE_BYTES = 16 << 10,
	DNS_PERIOD_SHIFT = 27,
};

/* What precedes a packet's payload in the ring. */
struct dns_head {
	mono_ns_t time_ns;
	/* The step that dropped the packet. Its reason is zero if the packet passed. */
	set_id_t set;
	enum reason reason;
	__u16 rule;
	enum flow_direction direction;
	__u8 _pad[3];
	struct flow flow;
	struct real_peer real;
};

struct dns_record {
	struct dns_head head;
	__u8 bytes[DNS_BYTES];
};

struct dns_use {
	/* When a packet was last not copied. The agent then cannot tell how the Pod's lookups ended. */
	mono_ns_t lost_ns;
	__u64 lost;
	__u32 period, bytes;
};

MAP(_dns_record, PERCPU_ARRAY, index_t, struct dns_record, 2, 0);
MAP(_dns_use, ARRAY, index_t, struct dns_use, DNS_USERS + 1, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, DNS_RING_BYTES);
} _dns_ring SEC(".maps");

/* Sends a record, unless the ring is full, or is crowded and the Pod has had its share. */
static __always_inline void dns_send(struct dns_record *record, __u64 size)
{
	index_t slot = record->head.flow.endpoint % DNS_USERS;
	struct dns_use *use = bpf_map_lookup_elem(&_dns_use, &slot);
	__u32 period = record->head.time_ns >> DNS_PERIOD_SHIFT;
	bool spent = false;

	if (!use)
		return;
	if (bpf_ringbuf_query(&_dns_ring, BPF_RB_AVAIL_DATA) > DNS_RING_BYTES / 2) {
		if (use->period != period) {
			use->period = period;
			use->bytes = 0;
		}
		spent = use->bytes > DNS_SHARE_BYTES;
		use->bytes += spent ? 0 : size;
	}
	/* A wake-up would cost more than all the rest. The agent reads on a timer, and before it names an address. */
	if (!spent && !bpf_ringbuf_output(&_dns_ring, record, size, BPF_RB_NO_WAKEUP))
		return;

	use->lost_ns = record->head.time_ns;
	slot = DNS_USERS;
	use = bpf_map_lookup_elem(&_dns_use, &slot);
	if (use)
		__sync_fetch_and_add(&use->lost, 1);
}

/* Copies the payload of a packet of length bytes, once its visit has taken its last step. */
static __always_inline void dns_copy(enum source source, index_t scratch, void *from, __u32 length,
				     const struct packet *p, bool dropped)
{
	struct dns_record *record = bpf_map_lookup_elem(&_dns_record, &scratch);
	__u32 offset = p->headers.end;
	__u64 last;

	/* The answers to a bypassed Pod are not seen, so all its queries would seem unanswered. */
	if (!record || p->parsed != PARSED_PORTS || p->visit.fragment_offset || p->self.bypassed)
		return;
	length = at_most(length, p->headers.ip.end);
	if (offset >= length)
		return;

	record->head = (struct dns_head){
		.time_ns = bpf_ktime_get_ns(),
		.flow = p->flow,
		.real = p->visit.real,
		.direction = p->visit.direction,
	};
	last = p->visit.step_count - 1;
	barrier_var(last);
	if (dropped && !p->observing && last < MAX_STEPS) {
		record->head.set = p->visit.steps[last].set;
		record->head.reason = p->visit.steps[last].reason;
		record->head.rule = p->visit.steps[last].rule;
	}

	last = at_most(length - offset, DNS_BYTES) - 1;
	barrier_var(last); /* or clang drops the mask, which shows the verifier that the size is not zero */
	last &= DNS_BYTES - 1;
	if (load(source, from, offset, record->bytes, last + 1))
		dns_send(record, sizeof(record->head) + last + 1);
}

__global int dns_copy_frame(struct __sk_buff *skb, const struct packet *p, bool dropped)
{
	if (p)
		dns_copy(SOURCE_FRAME, SCRATCH_TC, skb, skb->len, p, dropped);
	return 0;
}
