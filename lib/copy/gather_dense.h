/* SPDX-License-Identifier: MIT */
/* Gathering a GPU's tensor into one without gaps, outside any node. Thread-safe. */
#ifndef FERRY_COPY_GATHER_DENSE_H
#define FERRY_COPY_GATHER_DENSE_H

#include <ferry/stream.h>

struct ferry_data_segment;

/*
 * @from has a layout. With @stream, which is on @from's GPU, the work is only queued and @to is
 * not pageable. With NULL it blocks.
 */
enum ferry_code ferry_gather_dense(const struct ferry_data_segment *to,
				   const struct ferry_data_segment *from,
				   struct ferry_stream *stream, struct ferry_status *why);

/* Queues one kernel for so many pairs of segments, which are all on the stream's GPU. */
enum ferry_code ferry_gather_segments(const struct ferry_data_segment *to,
				      const struct ferry_data_segment *from, uint32_t count,
				      struct ferry_stream *stream, struct ferry_status *why);

#endif
