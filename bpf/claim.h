/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Tells the drop watcher which drops are the hooks' own, so that none counts twice. */
#pragma once

#include <linux/pkt_cls.h>
#include <stdbool.h>

#include "maps.h"

/* The address of the buffer that a hook has just dropped. The kernel frees it next, on the same CPU. */
MAP(_claimed_drop, PERCPU_ARRAY, index_t, __u64, 1, 0);

static __always_inline void claim_drop(const void *skb)
{
	__u64 *claimed = only(_claimed_drop);

	if (claimed)
		*claimed = (__u64)skb;
}

static __always_inline int claim_if_shot(const struct __sk_buff *skb, int action)
{
	if (action == TC_ACT_SHOT)
		claim_drop(skb);
	return action;
}

/* Reports whether a hook dropped the buffer, and forgets it, since the next packet may get its address. */
static __always_inline bool take_claim(const void *skb)
{
	__u64 *claimed = only(_claimed_drop);

	if (!claimed || *claimed != (__u64)skb)
		return false;
	*claimed = 0;
	return true;
}
