/* SPDX-License-Identifier: MIT */
/*
 * The table that host/ and cuda/ implement. Arguments have been checked, and @why is described only
 * as far as the platform knows: the caller puts the operation in front. Failed streams, ownership,
 * waiting and tracing are the caller's business, so nothing here waits for queued work.
 */
#ifndef FERRY_EXEC_PLATFORM_H
#define FERRY_EXEC_PLATFORM_H

#include <ferry/graph.h>
#include <ferry/kernel.h>
#include <stdatomic.h>

#include "exec/interop.h"

struct ferry_device_ops {
	enum ferry_code (*count)(int32_t *count, struct ferry_status *why);
	enum ferry_code (*describe)(int32_t ordinal, struct ferry_device_info *info,
				    struct ferry_status *why);
	/* The rest is NULL on a platform of one device that keeps no state. */
	enum ferry_code (*can_access)(int32_t ordinal, int32_t peer, bool *can,
				      struct ferry_status *why);
	enum ferry_code (*enable_peer)(struct ferry_executor *executor, struct ferry_executor *peer,
				       struct ferry_status *why);
	enum ferry_code (*open)(struct ferry_executor *executor, struct ferry_status *why);
	void (*close)(struct ferry_executor *executor);
	enum ferry_code (*enter)(struct ferry_executor *executor, struct ferry_status *why);
	void (*leave)(struct ferry_executor *executor);
};

enum ferry_buffer_kind {
	FERRY_BUFFER_DEVICE = FERRY_SPACE_DEVICE,
	FERRY_BUFFER_PINNED = FERRY_SPACE_PINNED,
	FERRY_BUFFER_MANAGED = FERRY_SPACE_MANAGED,
	FERRY_BUFFER_REGISTERED,
	FERRY_BUFFER_POOL,
	FERRY_BUFFER_RESERVED,
};

struct ferry_platform_copy {
	enum ferry_direction direction;
	void *to;
	const void *from;
	size_t bytes;
	bool by_copy_engine; /* see ferry_gpu_upload() */
};

struct ferry_fill {
	void *data;
	size_t bytes, width;
	uint32_t pattern;
};

struct ferry_memory_ops {
	enum ferry_code (*alloc)(struct ferry_executor *executor, enum ferry_space space,
				 size_t bytes, void **data, struct ferry_status *why);
	enum ferry_code (*pin)(struct ferry_executor *executor, void *data, size_t bytes,
			       uint32_t flags, struct ferry_status *why);
	/* Any kind but reserved addresses. */
	void (*free)(struct ferry_executor *executor, enum ferry_buffer_kind kind, void *data);
	enum ferry_code (*locate)(struct ferry_buffer buffer, enum ferry_space *space,
				  struct ferry_status *why);
	enum ferry_code (*free_bytes)(struct ferry_executor *executor, uint64_t *bytes,
				      struct ferry_status *why);
	enum ferry_code (*pool_alloc)(struct ferry_stream *stream, size_t bytes, void **data,
				      struct ferry_status *why);
	enum ferry_code (*pool_free)(struct ferry_stream *stream, void *data,
				     struct ferry_status *why);
	enum ferry_code (*pool_trim)(struct ferry_executor *executor, struct ferry_status *why);
	enum ferry_code (*copy)(struct ferry_stream *stream, const struct ferry_platform_copy *copy,
				struct ferry_status *why);
	enum ferry_code (*fill)(struct ferry_stream *stream, const struct ferry_fill *fill,
				struct ferry_status *why);
	/* For a platform on which the calling thread can do the work itself; else NULL. */
	void (*copy_now)(const struct ferry_platform_copy *copy);
	void (*fill_now)(const struct ferry_fill *fill);
};

/* In pinned memory. A stream is held until @released reaches its turn, or else sets @expired to it. */
struct ferry_hold {
	_Atomic uint32_t released, expired;
};

struct ferry_stream_ops {
	/* Both set the stream's native handle and its priority. */
	enum ferry_code (*create)(struct ferry_stream *stream, struct ferry_status *why);
	enum ferry_code (*adopt)(struct ferry_stream *stream, void *native,
				 struct ferry_status *why);
	void (*destroy)(struct ferry_stream *stream);
	enum ferry_code (*poll)(struct ferry_stream *stream, bool *idle, struct ferry_status *why);
	/* @function never runs if the device has faulted. */
	enum ferry_code (*call)(struct ferry_stream *stream, void (*function)(void *),
				void *context, struct ferry_status *why);
	enum ferry_code (*hold)(struct ferry_stream *stream, struct ferry_hold *hold, uint32_t turn,
				uint64_t limit_ns, struct ferry_status *why);

	enum ferry_code (*event_create)(struct ferry_executor *executor, bool timed, void **event,
					struct ferry_status *why);
	void (*event_destroy)(struct ferry_executor *executor, void *event);
	enum ferry_code (*record)(struct ferry_stream *stream, void *event,
				  struct ferry_status *why);
	enum ferry_code (*follow)(struct ferry_stream *stream, void *event,
				  struct ferry_status *why);
	enum ferry_code (*event_poll)(struct ferry_executor *executor, void *event, bool *reached,
				      struct ferry_status *why);
	enum ferry_code (*elapsed)(struct ferry_executor *executor, void *start, void *stop,
				   uint64_t *ns, struct ferry_status *why);
};

struct ferry_program_ops {
	/* @image is in memory, with a NUL behind it. These four are NULL on the host. */
	enum ferry_code (*load)(struct ferry_program *program, const struct ferry_image *image,
				struct ferry_status *why);
	void (*unload)(struct ferry_program *program);
	enum ferry_code (*find_kernel)(struct ferry_kernel *kernel, const char *symbol,
				       struct ferry_status *why);
	enum ferry_code (*find_symbol)(struct ferry_program *program, const char *symbol,
				       struct ferry_buffer *buffer, struct ferry_status *why);
	enum ferry_code (*occupancy)(struct ferry_kernel *kernel, uint32_t threads,
				     uint32_t shared_bytes, uint32_t *blocks,
				     struct ferry_status *why);
	enum ferry_code (*prefer)(struct ferry_kernel *kernel,
				  enum ferry_cache_preference preference, struct ferry_status *why);
	enum ferry_code (*launch)(struct ferry_kernel *kernel, struct ferry_stream *stream,
				  const struct ferry_launch *launch, struct ferry_status *why);
};

/* Marks the number of a capture that the application began with the driver's own calls. */
#define FERRY_CAPTURE_FOREIGN (1ull << 63)
/* Stands for CUDA's legacy stream while a blocking stream is captured: any use would spoil that. */
#define FERRY_CAPTURE_IMPLICIT UINT64_MAX

struct ferry_graph_ops {
	/* One of those two, or 0. It leaves every capture sound. NULL on the host. */
	uint64_t (*foreign_capture)(const struct ferry_stream *stream);
	enum ferry_code (*begin)(struct ferry_stream *stream, struct ferry_status *why);
	/* Always ends the capture. Replaces *@graph, which may be NULL; NULL for @graph discards it. */
	enum ferry_code (*end)(struct ferry_stream *stream, void **graph, struct ferry_status *why);
	enum ferry_code (*launch)(struct ferry_stream *stream, void *graph,
				  struct ferry_status *why);
	void (*destroy)(struct ferry_executor *executor, void *graph);
};

struct ferry_vmm_ops {
	enum ferry_code (*granularity)(struct ferry_executor *executor, size_t *bytes,
				       struct ferry_status *why);
	enum ferry_code (*reserve)(struct ferry_executor *executor, size_t bytes, void **data,
				   struct ferry_status *why);
	void (*unreserve)(struct ferry_executor *executor, void *data, size_t bytes);
	/* Maps with no access. */
	enum ferry_code (*map)(struct ferry_segment *segment, void *data, struct ferry_status *why);
	enum ferry_code (*unmap)(struct ferry_executor *executor, void *data, size_t bytes,
				 struct ferry_status *why);
	enum ferry_code (*protect)(struct ferry_executor *executor, void *data, size_t bytes,
				   enum ferry_access access, struct ferry_status *why);
	/* These three set the segment's handle. @find is NULL on the host. */
	enum ferry_code (*create)(struct ferry_segment *segment, struct ferry_status *why);
	enum ferry_code (*import)(struct ferry_segment *segment, int fd, struct ferry_status *why);
	enum ferry_code (*find)(struct ferry_segment *segment, const void *address,
				struct ferry_buffer *mapped, struct ferry_status *why);
	enum ferry_code (*export)(struct ferry_segment *segment, int *fd, struct ferry_status *why);
	void (*release)(struct ferry_segment *segment);
};

struct ferry_platform_ops {
	uint64_t spin_ns; /* how long a wait is worth a whole CPU */
	const struct ferry_device_ops *device;
	const struct ferry_memory_ops *memory;
	const struct ferry_stream_ops *stream;
	const struct ferry_program_ops *program;
	const struct ferry_graph_ops *graph;
	const struct ferry_vmm_ops *vmm;
};

extern const struct ferry_platform_ops ferry_host_platform, ferry_cuda_platform;

/* Checks that a device exists, and finds its platform. */
enum ferry_code ferry_platform_of(struct ferry_device device, const struct ferry_platform_ops **ops,
				  struct ferry_status *why);

#endif
