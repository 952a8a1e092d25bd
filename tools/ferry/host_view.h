/* SPDX-License-Identifier: MIT */
/* Lets the CPU read and write a device's memory: the host's in place, a GPU's through a buffer. */
#ifndef FERRY_TOOL_HOST_VIEW_H
#define FERRY_TOOL_HOST_VIEW_H

#include <ferry/buffer.h>

struct host_view {
	struct ferry_device device;
	uint64_t timeout_ns;
	struct ferry_executor *executor; /* NULL for the host */
	struct ferry_buffer bounce;
};

/* Fills or takes one chunk, @offset bytes into the range. Offsets are multiples of a MiB. */
typedef enum ferry_code chunk_fn(void *chunk, size_t bytes, uint64_t offset, void *context,
				 struct ferry_status *why);

/* "cpu", "cuda" or "cuda:N". */
bool parse_device(const char *text, struct ferry_device *device);

/* Fails if the device is not there. End with host_view_close(), after a failure too. */
enum ferry_code host_view_open(struct host_view *view, struct ferry_device device,
			       uint64_t timeout_ns, struct ferry_status *why);
void host_view_close(struct host_view *view);

enum ferry_code host_view_write(struct host_view *view, void *data, size_t bytes, chunk_fn *fill,
				void *context, struct ferry_status *why);
enum ferry_code host_view_read(struct host_view *view, void *data, size_t bytes, chunk_fn *take,
			       void *context, struct ferry_status *why);

#endif
