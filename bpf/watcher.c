// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

/*
 * The drop watcher: reports the Pods' packets that the kernel drops. It is an object
 * of its own, so that the hooks load on a kernel that refuses it. It changes no packet.
 */

#include "claim.h"
#include "drop_judge.h"
#include "drop_report.h"
#include "drop_tally.h"

char _license[] SEC("license") = "Dual BSD/GPL";

/* Puts the constants into BTF, where bpf2go finds them. */
const enum drop_constant *_drop_constant __attribute__((unused));

#define PACKET_HOST 0
#define PACKET_OTHERHOST 3

/* The elements of _freed. */
enum {
	FREED_BY_TRACEPOINT,
	FREED_BY_LISTENER,
};

static __always_inline int watch(index_t scratch, const struct sk_buff *skb, const struct sock *sk, __u32 reason,
				 enum drop_class class, __u64 location)
{
	struct freed *f = bpf_map_lookup_elem(&_freed, &scratch);
	__u8 type;

	if (!f || (skb->protocol != bpf_htons(ETH_P_IP) && skb->protocol != bpf_htons(ETH_P_IPV6)))
		return 0;
	/* The rest are broadcasts, which most receivers discard, and the copies that packet sockets get. */
	type = BPF_CORE_READ_BITFIELD_PROBED(skb, pkt_type);
	if (type != PACKET_HOST && type != PACKET_OTHERHOST)
		return 0;
	if (!identify(skb, sk, f) || !is_drop(skb, f, class))
		return 0;
	f->sum.first.kind.reason = reason;
	f->location = location;
	if (stops_flow(f, class))
		tally_kernel_drop(f);
	return report_drop(scratch);
}

/* The arguments are the buffer, the caller, the reason and, since Linux 6.11, the receiving socket. */
SEC("tp_btf/kfree_skb")
int watch_drops(__u64 *args)
{
	const struct sk_buff *skb = (void *)args[0];
	index_t reason = args[2];
	const enum drop_class *found = bpf_map_lookup_elem(&_drop_classes, &reason);
	enum drop_class class = found ? *found : DROP_CLASS_PLAIN;
	__u64 sk = 0;

	if (class == DROP_CLASS_HARMLESS || (class == DROP_CLASS_VERDICT && take_claim(skb)))
		return 0;
	/* Copied, since the verifier of an older kernel refuses a load beyond the last argument. */
	if (bpf_core_field_exists(struct trace_event_raw_kfree_skb, rx_sk))
		bpf_probe_read_kernel(&sk, sizeof(sk), &args[3]);
	return watch(FREED_BY_TRACEPOINT, skb, (void *)sk, reason, class, args[1]);
}

/* A listener whose accept queue is full frees a SYN as if it had used it, so kfree_skb never hears of it. */
SEC("fentry/tcp_conn_request")
int watch_listeners(__u64 *args)
{
	const struct sock *sk = (void *)args[2];

	if (sk->sk_ack_backlog <= sk->sk_max_ack_backlog)
		return 0;
	return watch(FREED_BY_LISTENER, (void *)args[3], sk, DROP_SYN_OVERFLOW, DROP_CLASS_PLAIN, bpf_get_func_ip(args));
}

/* The agent runs it through BPF_PROG_RUN. It is never attached. */
SEC("tc")
int flush_drops(void *ctx __attribute__((unused)))
{
	bpf_for_each_map_elem(&_drop_sums, flush_sum, NULL, 0);
	return 0;
}
