/* SPDX-License-Identifier: MIT */
/* The host platform: memory is the heap, a stream is a thread, and a kernel is a function. */
#ifndef FERRY_EXEC_HOST_H
#define FERRY_EXEC_HOST_H

#include "exec/stream.h"

#define FERRY_HOST_SHARED_BYTES (48 * KIB)

/* Opens a block from malloc(). Running it does not change it, so a graph can run it many times. */
struct ferry_host_work {
	struct ferry_list link;
	void (*run)(const struct ferry_host_work *work);
	void (*drop)(struct ferry_host_work *work); /* before it is freed; may be NULL */
};

/* Queues a copy of the @bytes at @work, or records it if the stream is being captured. */
enum ferry_code ferry_host_queue(struct ferry_stream *stream, const struct ferry_host_work *work,
				 size_t bytes, struct ferry_status *why);

/* Likewise, and takes @work itself. */
void ferry_host_submit(struct ferry_stream *stream, struct ferry_host_work *work);

void ferry_host_work_free(struct ferry_host_work *work);

/* What a capture has recorded, in the order it was queued, which respects every dependency. */
struct ferry_host_graph {
	struct ferry_list works;
	atomic_uint holders;
};

uint64_t ferry_host_available_bytes(void);

extern const struct ferry_memory_ops ferry_host_memory;
extern const struct ferry_stream_ops ferry_host_streams;
extern const struct ferry_program_ops ferry_host_programs;
extern const struct ferry_graph_ops ferry_host_graphs;
extern const struct ferry_vmm_ops ferry_host_vmm;

#endif
