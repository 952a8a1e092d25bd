/* SPDX-License-Identifier: MIT */
/* What crosses a TCP link's connections. docs/handshake.md describes it. */
#ifndef FERRY_TRANSPORT_TCP_WIRE_H
#define FERRY_TRANSPORT_TCP_WIRE_H

#include "transport/link.h"

#define FERRY_TCP_INLINE_LIMIT (32 * KIB)
#define FERRY_TCP_MAX_MESSAGE (FERRY_TCP_INLINE_LIMIT + 8 * KIB)
#define FERRY_TCP_MAX_FRAME MIB

enum ferry_tcp_kind {
	FERRY_TCP_MESSAGE = 1, /* padded to a multiple of 8 bytes; only on the trunk */
	FERRY_TCP_WRITE = 2,
};

/*
 * Little-endian. A message has only the first two fields. A write's head fills a cache line: a
 * shorter one can put the bytes just past their offset in the source's page, where the kernel's
 * "rep movsb" runs several times slower on AMD's Zen 3.
 */
struct ferry_tcp_head {
	uint32_t kind, bytes;
	uint64_t window, offset;
	uint64_t reserved[5];
};

#define FERRY_TCP_MESSAGE_HEAD offsetof(struct ferry_tcp_head, window)

#endif
