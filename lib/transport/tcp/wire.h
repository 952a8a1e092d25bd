/* SPDX-License-Identifier: MIT */
/* What crosses a TCP link's connections. docs/handshake.md describes it. */
#ifndef FERRY_TRANSPORT_TCP_WIRE_H
#define FERRY_TRANSPORT_TCP_WIRE_H

#include "transport/link.h"

#define FERRY_TCP_INLINE_LIMIT (32 * KIB)
#define FERRY_TCP_MAX_MESSAGE (FERRY_TCP_INLINE_LIMIT + 8 * KIB)
#define FERRY_TCP_MAX_FRAME MIB

enum ferry_tcp_kind {
	FERRY_TCP_MESSAGE = 1,
	FERRY_TCP_WRITE = 2,
	FERRY_TCP_COUNTS = 3, /* a u64 for each lane: how many bytes it is to have delivered */
	FERRY_TCP_REASON = 4, /* text: why the sender is ending the link */
};

/*
 * Little-endian. All but a write have only the first two fields, are padded to a multiple of 8 bytes,
 * and take the trunk. A write's head fills a cache line: a shorter one can put the bytes just past
 * their offset in the source's page, where the kernel's "rep movsb" runs several times slower on
 * AMD's Zen 3.
 */
struct ferry_tcp_head {
	uint32_t kind, bytes;
	uint64_t window, offset;
	uint64_t reserved[5];
};

#define FERRY_TCP_MESSAGE_HEAD offsetof(struct ferry_tcp_head, window)

static inline size_t ferry_tcp_message_span(size_t bytes)
{
	return FERRY_TCP_MESSAGE_HEAD + ALIGN_UP(bytes, 8);
}

#endif
