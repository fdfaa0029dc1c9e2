/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Counts the flows that the kernel drops before they have had an answer. */
#pragma once

#include "drop_read.h"
#include "tally_row.h"

/* Reports whether losing this packet keeps a flow from starting. Where no socket listens, the flow is refused instead. */
static __always_inline bool stops_flow(const struct freed *f, enum drop_class class)
{
	const struct kernel_drop *d = &f->sum.first;

	if (d->fragment_offset || (class == DROP_CLASS_NO_SOCKET && !d->kind.tunnelled))
		return false;
	if (d->flow.proto == IPPROTO_TCP)
		return d->tcp_flags & TCP_SYN;
	if (d->direction != FLOW_REQUEST || class == DROP_CLASS_SOCKET)
		return false;
	return !is_icmp(&d->flow) || icmp_is(&d->flow, ICMP_ECHO, ICMPV6_ECHO);
}

/* Counts a dropped packet's flow once, in the row that its Pod's hooks use for it. */
__global int tally_kernel_drop(const struct freed *f)
{
	const struct kernel_drop *d;
	const struct ct_entry *entry;
	struct dialled dialled = {};
	struct real_peer real = {};
	struct flow flow;
	struct tally *row;
	bool reply;

	if (!f)
		return 0;
	d = &f->sum.first;
	reply = d->direction == FLOW_REPLY;
	flow = reply ? ct_twin_key(&d->flow) : d->flow;
	/* A client's hook sees the flow before any NAT, and a server's after it. */
	if (flow.hook == POLICY_HOOK_POD_EGRESS) {
		flow.saddr = reply ? d->receiver : d->sender;
		if (d->real.kind == PEER_MASQUERADED)
			flow.sport = d->real.port;
		if (is_set(d->dialled.addr)) {
			flow.daddr = d->dialled.addr;
			flow.dport = d->dialled.port;
		}
	} else if (d->real.kind == PEER_BACKEND) {
		dialled = (struct dialled){.addr = flow.daddr, .port = flow.dport};
		flow.daddr = d->real.addr;
		flow.dport = d->real.port;
	} else {
		dialled = d->dialled;
		if (d->real.kind == PEER_MASQUERADED)
			real = d->real;
	}
	entry = ct_lookup(&flow);
	if (entry && (entry->direction != FLOW_REQUEST || entry->state == CT_STATE_ESTABLISHED))
		return 0;
	if (entry)
		real = entry->real;
	/* The salt differs from that of a denial, which the same flow may meet later. */
	if (!is_first_drop(&flow, ~d->tcp_seq, bpf_ktime_get_ns()))
		return 0;
	row = tally_row(&flow, &real, &dialled);
	if (!row)
		return 0;
	__sync_fetch_and_add(&row->flows[FACT_KERNEL_DROPPED], 1);
	if (!entry)
		__sync_fetch_and_add(&row->flows[FACT_OPENED], 1);
	return 0;
}
