/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Copies the bytes of a traced packet, if one of its traces captures. They have a
 * ring of their own, which is neither pinned nor listed, so they cannot crowd out
 * events and no dump shows them. They are sent before their visit is.
 */
#pragma once

#include "parse.h"

#define IPV6_HEADER_SIZE 40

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
	struct capture_head head;
	__u8 bytes[CAPTURE_CHUNK];
};

/* How a program reads its packet. */
enum capture_source {
	CAPTURE_FRAME,  /* a struct __sk_buff, from its Ethernet header */
	CAPTURE_DYNPTR, /* a struct bpf_dynptr, from the IP header */
	CAPTURE_MEMORY, /* the kernel address of the IP header */
};

MAP(_capture_slots, ARRAY, index_t, struct capture_slots, 1, 0);
/* Programs that may interrupt each other use different elements. The drop watcher has its own copy of this map. */
MAP(_capture_chunk, PERCPU_ARRAY, index_t, struct capture_chunk, 2, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4 << 20);
} _capture_ring SEC(".maps");

static __always_inline long capture_load(enum capture_source source, void *from, __u32 offset, void *to, __u32 size)
{
	switch (source) {
	case CAPTURE_FRAME:
		return bpf_skb_load_bytes(from, offset, to, size);
	case CAPTURE_DYNPTR:
		return bpf_dynptr_read(to, size, from, offset, 0);
	default:
		return bpf_probe_read_kernel(to, size, from + offset);
	}
}

static __always_inline __u32 at_most(__u32 n, __u32 limit)
{
	return n < limit ? n : limit;
}

/*
 * Returns where the headers of the IP packet at offset end: after its transport
 * header with any options, or after the IP header of a later fragment or an unknown
 * protocol. It sets *quotes for an ICMP error.
 */
static __always_inline __u32 headers_end(enum capture_source source, void *from, __u32 offset, bool *quotes)
{
	struct iphdr ip;
	__u32 l4, size;
	__u8 byte;

	*quotes = false;
	if (capture_load(source, from, offset, &ip, sizeof(ip)))
		return offset;
	if (!ip_is_valid(&ip))
		return offset + sizeof(ip);
	l4 = offset + ip.ihl * 4;
	if (ip.frag_off & bpf_htons(IP_OFFSET_MASK))
		return l4;

	size = transport_size(ip.protocol);
	if (ip.protocol == IPPROTO_TCP && !capture_load(source, from, l4 + offsetof(union transport, offset), &byte, 1) &&
	    byte >> 4 > 5)
		size = (byte >> 4) * 4;
	if (ip.protocol == IPPROTO_ICMP && !capture_load(source, from, l4, &byte, 1))
		*quotes = icmp_is_error(byte);
	/* BIG TCP leaves the length zero. */
	return ip.tot_len ? at_most(l4 + size, offset + bpf_ntohs(ip.tot_len)) : l4 + size;
}

/* Sends a packet's headers, or for a trace with payloads all the bytes that are readable. */
static __always_inline void capture(enum capture_source source, index_t scratch, void *from, __u32 readable,
				    __u16 ether_type, armed_t traces, struct capture_key key)
{
	const struct capture_slots *slots = only(_capture_slots);
	__u32 end = source == CAPTURE_FRAME ? ETH_HLEN : 0;
	struct capture_chunk *chunk;
	bool quotes;

	if (!slots || !(slots->capturing & traces))
		return;
	chunk = bpf_map_lookup_elem(&_capture_chunk, &scratch);
	if (!chunk)
		return;

	if (ether_type == ETH_P_IP) {
		end = headers_end(source, from, end, &quotes);
		if (quotes)
			end = headers_end(source, from, end, &quotes);
	} else if (ether_type == ETH_P_IPV6) {
		end += IPV6_HEADER_SIZE;
	}
	chunk->head = (struct capture_head){
		.key = key,
		.headers = at_most(end, readable),
		.ethernet = source == CAPTURE_FRAME,
	};
	end = slots->payloads & traces ? readable : chunk->head.headers;

	for (__u32 i = 0; i < CAPTURE_CHUNKS && i * CAPTURE_CHUNK < end; i++) {
		__u64 last = at_most(end - i * CAPTURE_CHUNK, CAPTURE_CHUNK) - 1;

		barrier_var(last); /* or clang drops the mask, which shows the verifier that the size is not zero */
		last &= CAPTURE_CHUNK - 1;
		chunk->head.offset = i * CAPTURE_CHUNK;
		/* The agent looks for the bytes when it reads their visit, so it needs no waking. */
		if (capture_load(source, from, i * CAPTURE_CHUNK, chunk->bytes, last + 1) ||
		    bpf_ringbuf_output(&_capture_ring, chunk, sizeof(chunk->head) + last + 1, BPF_RB_NO_WAKEUP))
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
		capture(CAPTURE_FRAME, SCRATCH_TC, skb, skb->len, p->visit.ether_type, p->visit.traces, key_of(&p->visit));
	return 0;
}
