// SPDX-License-Identifier: MIT
#include "transfer/odometer.h"

#include <stdatomic.h>

#include "exec/interop.h"

/* More than a short copy takes, and within 15 ms for a node that sleeps between two looks. */
#define LOOKS_PER_QUERY 256

static _Atomic uint32_t *word_of(const struct ferry_odometer *odometer)
{
	return odometer->word.data;
}

static bool begin(struct ferry_odometer *odometer, struct ferry_executor *executor)
{
	if (ferry_buffer_alloc(executor, FERRY_SPACE_PINNED, sizeof(uint32_t), &odometer->word,
			       NULL))
		return false;
	atomic_init(word_of(odometer), 0);
	return true;
}

bool ferry_odometer_mark(struct ferry_odometer *odometer, struct ferry_executor *executor,
			 struct ferry_stream *stream, uint32_t *mark)
{
	if (odometer->refused || (!odometer->word.data && !begin(odometer, executor)) ||
	    ferry_gpu_store(stream, odometer->word.data, odometer->queued + 1, NULL)) {
		odometer->refused = true;
		return false;
	}
	*mark = ++odometer->queued;
	return true;
}

enum ferry_code ferry_odometer_poll(struct ferry_odometer *odometer, struct ferry_stream *stream,
				    uint32_t mark, bool *reached, struct ferry_status *why)
{
	*reached = (int32_t)(atomic_load_explicit(word_of(odometer), memory_order_acquire) -
			     mark) >= 0;
	if (*reached)
		odometer->looks = 0;
	if (*reached || ++odometer->looks % LOOKS_PER_QUERY)
		return FERRY_OK;
	return ferry_stream_poll(stream, reached, why);
}

void ferry_odometer_destroy(struct ferry_odometer *odometer, struct ferry_executor *executor)
{
	ferry_buffer_free(executor, odometer->word);
}
