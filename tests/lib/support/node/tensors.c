// SPDX-License-Identifier: GPL-2.0-only
#include "support/node/tensors.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/hash.h"

_Thread_local struct ferry_status last;

static uint64_t word_at(size_t offset, unsigned int seed)
{
	return seed ? ferry_hash_number(((uint64_t)seed << 40) + offset) : 0;
}

void pattern_fill(void *data, size_t bytes, unsigned int seed)
{
	for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
		uint64_t word = word_at(at, seed);

		if (bytes - at >= sizeof(word))
			memcpy((char *)data + at, &word, sizeof(word));
		else
			memcpy((char *)data + at, &word, bytes - at);
	}
}

bool pattern_holds(const void *data, size_t bytes, unsigned int seed)
{
	for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
		uint64_t word = word_at(at, seed), found = word;

		if (bytes - at >= sizeof(word))
			memcpy(&found, (const char *)data + at, sizeof(word));
		else
			memcpy(&found, (const char *)data + at, bytes - at);
		if (found != word)
			return false;
	}
	return true;
}

void *pattern_new(size_t bytes, unsigned int seed)
{
	/* Chained, so that a leak checker finds them reachable. */
	static void *_Atomic newest;
	void **block = malloc(2 * sizeof(*block) + bytes);

	if (!block)
		abort();
	*block = atomic_exchange(&newest, block);
	pattern_fill(block + 2, bytes, seed);
	return block + 2;
}

struct ferry_op *post_send(struct ferry_peer *peer, const char *key,
			   const struct ferry_tensor *tensor,
			   const struct ferry_op_options *options)
{
	struct ferry_op *op = NULL;

	ferry_send(peer, key, tensor, options, &op, &last);
	return op;
}

struct ferry_op *post_recv(struct ferry_peer *peer, const char *key,
			   const struct ferry_tensor *into, const struct ferry_op_options *options)
{
	struct ferry_op *op = NULL;

	ferry_recv(peer, key, into, options, &op, &last);
	return op;
}

enum ferry_code outcome(struct ferry_op *op)
{
	enum ferry_code code;

	if (!op)
		return last.code;
	code = ferry_op_wait(op, PATIENCE_NS, &last);
	return ferry_op_done(op) ? code : FERRY_UNKNOWN;
}

struct ferry_result result_of(struct ferry_op *op)
{
	struct ferry_result result = { sizeof(result) };

	if (outcome(op) || ferry_op_result(op, &result, &last))
		return (struct ferry_result){ 0 };
	return result;
}

void pause_briefly(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = NS_PER_MS }, NULL);
}
