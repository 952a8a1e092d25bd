/* SPDX-License-Identifier: MIT */
/*
 * A relay passes chunks on as ordinary publications, under its fetch's id. One more, its beacon, stands
 * for as long as they do or will: that lets a reader tell a slow relay from one that has moved on.
 * All of it may block, unless it says otherwise.
 */
#ifndef FERRY_SHARD_RELAY_H
#define FERRY_SHARD_RELAY_H

#include <ferry/shards.h>
#include <inttypes.h>
#include <stdio.h>

#include "publish/publish.h"

#define FERRY_BEACON SIZE_MAX

struct ferry_chunk_name {
	char text[64];
};

static inline struct ferry_chunk_name ferry_chunk_name(uint64_t id, size_t chunk)
{
	struct ferry_chunk_name name;

	snprintf(name.text, sizeof(name.text), "ferry/relay/%016" PRIx64 "/%zd", id, chunk);
	return name;
}

/* These two go around a fetch, and do not block. */
void ferry_relay_enter(struct ferry_relay *relay);
void ferry_relay_leave(struct ferry_relay *relay);

/* Withdraws all that it offers. From now on it is the fetch @id's, which has @destination. */
void ferry_relay_take_over(struct ferry_relay *relay, uint64_t id,
			   const struct ferry_bundle *destination);

/* These three do nothing unless it is that fetch's. A beacon has no bundle. */
enum ferry_code ferry_relay_offer(struct ferry_relay *relay, uint64_t id,
				  struct ferry_publisher *publisher, size_t chunk,
				  const struct ferry_op_options *options, struct ferry_status *why);
/* Hides its chunks from new readers, so that they can be offered again. */
void ferry_relay_hide_chunks(struct ferry_relay *relay, uint64_t id);
void ferry_relay_give_up(struct ferry_relay *relay, uint64_t id);

#endif
