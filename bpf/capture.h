/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Copies the bytes of a traced packet, if one of its traces captures. They have a
 * ring of their own, which is neither pinned nor listed, so they cannot crowd out
 * events and no dump shows them. They are sent before their visit is.
 */
#pragma once

#include "parse.h"

enum capture_limit {
	CAPTURE_CHUNK = 4096,
	/* Enough for a frame with the largest IP packet. */
	CAPTURE_CHUNKS = 17,
};

/* Bit n stands for the trace in slot n. */
struct capture_slots {
	armed_t capturing;
	armed_t payloads;
};

/* Tells which visit some bytes belong to. The members are the visit's. */
struct capture_key {
	mono_ns_t time_ns;
	__u32 length;
	__u16 ip_id;
	enum policy_hook hook;
	__u8 _pad;
};

/* What precedes a chunk's bytes in the ring. */
struct capture_head {
	struct capture_key key;
	/* Where the chunk starts in the packet. */
	__u32 offset;
	/* How many of the packet's bytes are headers. */
	__u16 headers;
	/* Without it, the packet starts at its IP header. */
	flag_t ethernet;
	__u8 _pad;
};

struct capture_chunk {
	/* Where the bytes to send end. Were it on the stack, the loop would be verified once for each way to arrive at it. */
	__u32 end;
	struct capture_head head;
	__u8 bytes[CAPTURE_CHUNK];
};

MAP(_capture_slots, ARRAY, index_t, struct capture_slots, 1, 0);
/* Programs that may interrupt each other use different elements. The drop watcher has its own copy of this map. */
MAP(_capture_chunk, PERCPU_ARRAY, index_t, struct capture_chunk, 2, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4 << 20);
} _capture_ring SEC(".maps");

/* Sends a packet's headers, or for a trace with payloads all the bytes that are readable. */
static __always_inline void capture(enum source source, index_t scratch, void *from, __u32 readable, __u32 headers,
				    armed_t traces, struct capture_key key)
{
	const struct capture_slots *slots = only(_capture_slots);
	struct capture_chunk *chunk;

	if (!slots || !(slots->capturing & traces))
		return;
	chunk = bpf_map_lookup_elem(&_capture_chunk, &scratch);
	if (!chunk)
		return;

	chunk->head = (struct capture_head){
		.key = key,
		.headers = at_most(headers, readable),
		.ethernet = source == SOURCE_FRAME,
	};
	chunk->end = slots->payloads & traces ? readable : chunk->head.headers;

	for (__u32 i = 0; i < CAPTURE_CHUNKS && i * CAPTURE_CHUNK < chunk->end; i++) {
		__u64 last = at_most(chunk->end - i * CAPTURE_CHUNK, CAPTURE_CHUNK) - 1;

		barrier_var(last); /* or clang drops the mask, which shows the verifier that the size is not zero */
		last &= CAPTURE_CHUNK - 1;
		chunk->head.offset = i * CAPTURE_CHUNK;
		/* The agent looks for the bytes when it reads their visit, so it needs no waking. */
		if (!load(source, from, i * CAPTURE_CHUNK, chunk->bytes, last + 1) ||
		    bpf_ringbuf_output(&_capture_ring, &chunk->head, sizeof(chunk->head) + last + 1, BPF_RB_NO_WAKEUP))
			return;
	}
}

static __always_inline struct capture_key key_of(const struct visit *v)
{
	return (struct capture_key){.time_ns = v->time_ns, .length = v->length, .ip_id = v->ip_id, .hook = v->hook};
}

__global int capture_frame(struct __sk_buff *skb, const struct packet *p)
{
	if (p)
		capture(SOURCE_FRAME, SCRATCH_TC, skb, skb->len, p->headers.end, p->visit.traces, key_of(&p->visit));
	return 0;
}
