// SPDX-License-Identifier: MIT
/* Scratch memory: pool buffers that are taken one by one, under a limit, and released together. */
#include <stdlib.h>

#include "exec/stream.h"

#define DEFAULT_LIMIT_BYTES (4096 * MIB)

struct ferry_scratch {
	struct ferry_stream *stream;
	struct ferry_list link;
	size_t left_bytes, limit_bytes;
	struct ferry_buffer *taken;
	size_t count, capacity;
};

enum ferry_code ferry_scratch_create(struct ferry_stream *stream, size_t limit_bytes,
				     struct ferry_scratch **scratch, struct ferry_status *why)
{
	struct ferry_scratch *made = calloc(1, sizeof(*made));

	if (!made)
		return ferry_fail_no_memory(why, "a source of scratch memory");
	made->stream = stream;
	made->limit_bytes = limit_bytes ? limit_bytes : DEFAULT_LIMIT_BYTES;
	made->left_bytes = made->limit_bytes;
	pthread_mutex_lock(&stream->lock);
	ferry_list_append(&stream->scratches, &made->link);
	pthread_mutex_unlock(&stream->lock);
	*scratch = made;
	return FERRY_OK;
}

enum ferry_code ferry_scratch_take(struct ferry_scratch *scratch, size_t bytes,
				   struct ferry_buffer *buffer, struct ferry_status *why)
{
	enum ferry_code code;

	if (bytes > scratch->left_bytes)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "%zu bytes of scratch memory are wanted, and %zu of %zu are left",
				  bytes, scratch->left_bytes, scratch->limit_bytes);
	if (scratch->count == scratch->capacity) {
		size_t capacity = MAX(2 * scratch->capacity, 4);
		struct ferry_buffer *taken = reallocarray(scratch->taken, capacity, sizeof(*taken));

		if (!taken)
			return ferry_fail_no_memory(why, "the record of scratch memory");
		scratch->taken = taken;
		scratch->capacity = capacity;
	}
	code = ferry_stream_alloc(scratch->stream, bytes, &scratch->taken[scratch->count], why);
	if (code)
		return code;
	scratch->left_bytes -= bytes;
	*buffer = (struct ferry_buffer){ scratch->taken[scratch->count++].data, bytes };
	return FERRY_OK;
}

size_t ferry_scratch_left(const struct ferry_scratch *scratch)
{
	return scratch->left_bytes;
}

void ferry_scratch_release(struct ferry_scratch *scratch)
{
	/* The work being captured may use the memory, so it waits for a later release. */
	if (ferry_capture_of(scratch->stream))
		return;
	while (scratch->count)
		ferry_stream_free(scratch->stream, scratch->taken[--scratch->count], NULL);
	scratch->left_bytes = scratch->limit_bytes;
}

void ferry_scratch_destroy(struct ferry_scratch *scratch)
{
	if (!scratch)
		return;
	ferry_scratch_release(scratch);
	pthread_mutex_lock(&scratch->stream->lock);
	ferry_list_remove(&scratch->link);
	pthread_mutex_unlock(&scratch->stream->lock);
	free(scratch->taken);
	free(scratch);
}

void ferry_scratches_release(struct ferry_stream *stream)
{
	while (!ferry_list_empty(&stream->scratches))
		ferry_scratch_destroy(
			ferry_list_pop(&stream->scratches, struct ferry_scratch, link));
}
