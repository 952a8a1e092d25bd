/* SPDX-License-Identifier: MIT */
/*
 * A word of pinned memory in which one stream counts the copies that it has finished. Reading it
 * takes no driver call, so the end of a short copy is seen sooner than an event's, and a node can
 * watch many. It cannot tell of a fault, so the stream is still asked now and then.
 */
#ifndef FERRY_TRANSFER_ODOMETER_H
#define FERRY_TRANSFER_ODOMETER_H

#include <ferry/stream.h>

/* All zeros is one that has not been used. */
struct ferry_odometer {
	struct ferry_buffer word;
	uint32_t queued;
	unsigned int looks; /* since the last that found a copy finished */
	bool refused;
};

/* Counts what is queued on @stream so far. False if the driver will not: use an event then. */
bool ferry_odometer_mark(struct ferry_odometer *odometer, struct ferry_executor *executor,
			 struct ferry_stream *stream, uint32_t *mark);

enum ferry_code ferry_odometer_poll(struct ferry_odometer *odometer, struct ferry_stream *stream,
				    uint32_t mark, bool *reached, struct ferry_status *why);

/* Once every mark is reached, or the GPU has faulted. */
void ferry_odometer_destroy(struct ferry_odometer *odometer, struct ferry_executor *executor);

#endif
