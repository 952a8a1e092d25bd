// SPDX-License-Identifier: MIT
/* A benchmark's buffers, one for each operation in flight, and the random data in them. */
#include "bench_slots.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include <ferry/memory.h>

#include "cli.h"
#include "units.h"

#define CACHE_LINE 64
#define WORD sizeof(uint64_t)

struct pattern {
	uint64_t stream, flip;
	const struct slots *slots;
};

enum ferry_code slots_alloc(struct slots *slots, struct host_view *view, bool from_malloc,
			    size_t count, size_t bytes, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	size_t total;

	*slots =
		(struct slots){ view, from_malloc, NULL, count, bytes, roundup(bytes, CACHE_LINE) };
	if (__builtin_mul_overflow(count, slots->stride, &total) || total > INT64_MAX)
		return fail(why, FERRY_RESOURCE_EXHAUSTED, "%zu buffers of %s do not fit in memory",
			    count, format_size(bytes).text);
	/* Only a whole allocation can be borrowed. */
	total -= slots->stride - bytes;
	if (from_malloc)
		slots->data = malloc(total);
	else
		code = ferry_alloc(view->device, total, (void **)&slots->data, why);
	if (!code && !slots->data)
		return fail_errno(why, "cannot allocate %s", format_size(total).text);
	slots->length = bytes;
	slots->first = (struct ferry_tensor){
		.data = slots->data,
		.device = view->device,
		.dtype = { FERRY_DTYPE_UINT, 8 },
		.rank = 1,
		.shape = &slots->length,
	};
	return code;
}

void slots_free(struct slots *slots)
{
	free(slots->origins);
	if (slots->from_malloc)
		free(slots->data);
	else
		ferry_free(slots->data);
}

/* SplitMix64, which can start anywhere. */
uint64_t random_word(uint64_t stream, uint64_t index)
{
	uint64_t word = stream + index * 0x9e3779b97f4a7c15;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

static void generate(const struct pattern *pattern, char *data, size_t bytes, uint64_t offset)
{
	uint64_t word;
	size_t at;

	for (at = 0; at + WORD <= bytes; at += WORD) {
		word = random_word(pattern->stream, (offset + at) / WORD) ^ pattern->flip;
		memcpy(data + at, &word, WORD);
	}
	word = random_word(pattern->stream, (offset + at) / WORD) ^ pattern->flip;
	memcpy(data + at, &word, bytes - at);
}

static enum ferry_code fill_chunk(void *chunk, size_t bytes, uint64_t offset, void *pattern,
				  struct ferry_status *why)
{
	generate(pattern, chunk, bytes, offset);
	return FERRY_OK;
}

static enum ferry_code check_chunk(void *chunk, size_t bytes, uint64_t offset, void *pattern,
				   struct ferry_status *why)
{
	const struct slots *slots = ((const struct pattern *)pattern)->slots;
	char expected[4096];

	for (size_t at = 0, length; at < bytes; at += length) {
		const char *found = (const char *)chunk + at;
		uint64_t origin = offset + at;
		size_t wrong = 0;

		length = MIN(bytes - at, sizeof(expected));
		if (slots->origins) {
			size_t within = origin % slots->block_bytes;

			length = MIN(length, slots->block_bytes - within);
			origin = slots->origins[origin / slots->block_bytes] * slots->block_bytes +
				 within;
		}
		generate(pattern, expected, length, origin);
		if (memcmp(found, expected, length) == 0)
			continue;
		while (wrong + 1 < length && found[wrong] == expected[wrong])
			wrong++;
		return fail(why, FERRY_DATA_LOSS, "byte %" PRIu64 " is not what was sent",
			    offset + at + wrong);
	}
	return FERRY_OK;
}

static enum ferry_code write_all(struct slots *slots, uint64_t seed, uint64_t flip,
				 struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	for (size_t i = 0; i < slots->count && !code; i++) {
		struct pattern pattern = { random_word(seed, i), flip };

		code = host_view_write(slots->view, slots->data + i * slots->stride, slots->bytes,
				       fill_chunk, &pattern, why);
	}
	return code;
}

enum ferry_code slots_fill(struct slots *slots, uint64_t seed, struct ferry_status *why)
{
	return write_all(slots, seed, 0, why);
}

enum ferry_code slots_poison(struct slots *slots, uint64_t seed, struct ferry_status *why)
{
	return write_all(slots, seed, UINT64_MAX, why);
}

enum ferry_code slots_expect_blocks(struct slots *slots, size_t count, const int64_t *from,
				    const int64_t *to, struct ferry_status *why)
{
	if (!slots->origins)
		slots->origins = calloc(count, sizeof(*slots->origins));
	if (!slots->origins)
		return fail_errno(why, "cannot hold the indices");
	slots->block_bytes = slots->bytes / count;
	for (size_t i = 0; i < count; i++)
		slots->origins[to[i]] = from[i];
	return FERRY_OK;
}

enum ferry_code slots_check(struct slots *slots, uint64_t seed, uint64_t operations,
			    struct ferry_status *why)
{
	for (size_t i = 0; i < MIN(slots->count, operations); i++) {
		struct pattern pattern = { random_word(seed, i), .slots = slots };
		enum ferry_code code = host_view_read(slots->view, slots->data + i * slots->stride,
						      slots->bytes, check_chunk, &pattern, why);

		if (code)
			return fail_within(why, code, "checking buffer %zu", i);
	}
	return FERRY_OK;
}
