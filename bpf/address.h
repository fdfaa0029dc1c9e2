/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Addresses of either family. */
#pragma once

#include <stdbool.h>

#include "maps.h"

/* The third word of a mapped IPv4 address, on a little-endian machine. */
#define MAPPED_IPV4 0xffff0000U

static __always_inline struct address address_of(ipv4_t addr)
{
	return (struct address){{0, (__u64)addr << 32 | MAPPED_IPV4}};
}

/* Undoes address_of. */
static __always_inline ipv4_t ipv4_of(struct address addr)
{
	return addr.halves[1] >> 32;
}

/* Returns whichever of a struct's two members is set. */
static __always_inline struct address either_address(ipv4_t addr, struct address addr6)
{
	return addr ? address_of(addr) : addr6;
}

/* These three have no branch, which would multiply the verifier's paths. */

static __always_inline bool is_ipv4(struct address addr)
{
	return !(addr.halves[0] | ((__u32)addr.halves[1] ^ MAPPED_IPV4));
}

static __always_inline bool is_set(struct address addr)
{
	return addr.halves[0] | addr.halves[1];
}

static __always_inline bool same_address(struct address a, struct address b)
{
	return !((a.halves[0] ^ b.halves[0]) | (a.halves[1] ^ b.halves[1]));
}

/* Reports whether an address is in fe80::/10, which no router forwards from or to. */
static __always_inline bool is_link_local(struct address addr)
{
	return (addr.halves[0] & 0xc0ff) == 0x80fe;
}

/* Returns a Pod's address in the family of another address. */
static __always_inline struct address own_address(const struct endpoint *pod, struct address like)
{
	return is_ipv4(like) ? address_of(pod->addr) : pod->addr6;
}

static __always_inline bool is_own_address(const struct endpoint *pod, struct address addr)
{
	return is_set(addr) && same_address(own_address(pod, addr), addr);
}

/* Keeps a call on one family's map apart from its sibling's. clang would merge the two, and the verifier could then inline neither. */
#define apart(call)                         \
	({                                  \
		typeof(call) kept = (call); \
		barrier_var(kept);          \
		kept;                       \
	})
