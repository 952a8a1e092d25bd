// SPDX-License-Identifier: MIT
#include "transfer/tally.h"

#include <stdatomic.h>

#include "exec/interop.h"

/* More than a short copy takes, and within 15 ms for a node that sleeps between two looks. */
#define LOOKS_PER_QUERY 256

static _Atomic uint32_t *word_of(const struct ferry_tally *tally)
{
	return tally->word.data;
}

static bool begin(struct ferry_tally *tally, struct ferry_executor *executor)
{
	if (ferry_buffer_alloc(executor, FERRY_SPACE_PINNED, sizeof(uint32_t), &tally->word, NULL))
		return false;
	atomic_init(word_of(tally), 0);
	return true;
}

bool ferry_tally_mark(struct ferry_tally *tally, struct ferry_executor *executor,
		      struct ferry_stream *stream, uint32_t *mark)
{
	if (tally->refused || (!tally->word.data && !begin(tally, executor)) ||
	    ferry_gpu_store(stream, tally->word.data, tally->queued + 1, NULL)) {
		tally->refused = true;
		return false;
	}
	*mark = ++tally->queued;
	return true;
}

enum ferry_code ferry_tally_poll(struct ferry_tally *tally, struct ferry_stream *stream,
				 uint32_t mark, bool *reached, struct ferry_status *why)
{
	*reached =
		(int32_t)(atomic_load_explicit(word_of(tally), memory_order_acquire) - mark) >= 0;
	if (*reached)
		tally->looks = 0;
	if (*reached || ++tally->looks % LOOKS_PER_QUERY)
		return FERRY_OK;
	return ferry_stream_poll(stream, reached, why);
}

void ferry_tally_destroy(struct ferry_tally *tally, struct ferry_executor *executor)
{
	ferry_buffer_free(executor, tally->word);
}
