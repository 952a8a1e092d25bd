/* SPDX-License-Identifier: MIT */
/*
 * A queue of messages in memory that one writer and one reader share.
 *
 * A record is a length and a message, padded to cache lines. The reader polls the length in place,
 * so a small message costs it one cache miss. The next record's length is clear before this one's is
 * set, so the reader never meets one from an earlier lap. Each end keeps its position to itself,
 * and checks whatever it reads from the shared part.
 */
#ifndef FERRY_TRANSPORT_SHM_RING_H
#define FERRY_TRANSPORT_SHM_RING_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

#define FERRY_RING_BYTES (256 * KIB)
#define FERRY_RING_MAX_MESSAGE (24 * KIB)

/* CPUs fetch cache lines in pairs, so what the two ends write is two lines apart. */
struct ferry_ring {
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t read_position;
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t reader_sleeps;
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t writer_sleeps;
	_Alignas(2 * CACHE_LINE) char records[FERRY_RING_BYTES];
};

struct ferry_ring_writer {
	struct ferry_ring *ring;
	uint64_t position, read_position;
	uint64_t cleared; /* each line from @position up to here begins with a length of 0 */
};

struct ferry_ring_reader {
	struct ferry_ring *ring;
	uint64_t position, published;
	size_t peeked;
	bool corrupt;
};

/* Room for a message of 1 to FERRY_RING_MAX_MESSAGE bytes, or NULL if the ring is too full. */
void *ferry_ring_reserve(struct ferry_ring_writer *writer, size_t bytes);
void ferry_ring_commit(struct ferry_ring_writer *writer, size_t bytes);
/* The line that the next record is likely to begin with. */
const void *ferry_ring_next_room(struct ferry_ring_writer *writer);

/* Whether the reader has made room since the writer last looked. */
bool ferry_ring_has_drained(const struct ferry_ring_writer *writer);

/* NULL if there is no message, or if the ring has proved corrupt. */
const void *ferry_ring_peek(struct ferry_ring_reader *reader, size_t *bytes);

/* It is 0 until there is something to peek at. */
const _Atomic uint64_t *ferry_ring_next_length(struct ferry_ring_reader *reader);

/* Returns true if the writer sleeps for room and has to be woken. */
bool ferry_ring_consume(struct ferry_ring_reader *reader);

/*
 * Sleeping: one end raises its flag and then looks at the ring; the other changes the ring and then
 * looks at the flag. A fence in between, on both sides, means that one of them sees the other.
 */
static inline void ferry_ring_announce_sleep(_Atomic uint32_t *sleeps)
{
	atomic_store(sleeps, 1);
	full_fence();
}

static inline bool ferry_ring_must_wake(_Atomic uint32_t *sleeps)
{
	full_fence();
	return atomic_load_explicit(sleeps, memory_order_relaxed) && atomic_exchange(sleeps, 0);
}

#endif
