// SPDX-License-Identifier: MIT
/* Lets the CPU read and write a device's memory: the host's in place, a GPU's through a buffer. */
#include "host_view.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "units.h"

#define CHUNK_BYTES (8 * MIB)

bool parse_device(const char *text, struct ferry_device *device)
{
	const char *digits = "0";
	long ordinal;
	char *end;

	if (strcasecmp(text, "cpu") == 0) {
		*device = (struct ferry_device){ FERRY_PLATFORM_HOST };
		return true;
	}
	if (strncasecmp(text, "cuda:", strlen("cuda:")) == 0)
		digits = text + strlen("cuda:");
	else if (strcasecmp(text, "cuda") != 0)
		return false;
	ordinal = strtol(digits, &end, 10);
	if (!isdigit((unsigned char)*digits) || *end || ordinal > INT32_MAX)
		return false;
	*device = (struct ferry_device){ FERRY_PLATFORM_CUDA, ordinal };
	return true;
}

enum ferry_code host_view_open(struct host_view *view, struct ferry_device device,
			       uint64_t timeout_ns, struct ferry_status *why)
{
	enum ferry_code code;

	*view = (struct host_view){ .device = device, .timeout_ns = timeout_ns };
	if (device.platform == FERRY_PLATFORM_HOST)
		return FERRY_OK;
	code = ferry_executor_get(device, &view->executor, why);
	if (!code)
		code = ferry_buffer_alloc(view->executor, FERRY_SPACE_PINNED, CHUNK_BYTES,
					  &view->bounce, why);
	return code ? fail_within(why, code, "cannot use cuda:%d", device.ordinal) : FERRY_OK;
}

void host_view_close(struct host_view *view)
{
	if (view->executor)
		ferry_buffer_free(view->executor, view->bounce);
}

static struct ferry_buffer chunk_at(void *data, size_t bytes, size_t offset)
{
	return (struct ferry_buffer){ (char *)data + offset, MIN(bytes - offset, CHUNK_BYTES) };
}

enum ferry_code host_view_write(struct host_view *view, void *data, size_t bytes, chunk_fn *fill,
				void *context, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	for (size_t offset = 0; offset < bytes && !code; offset += CHUNK_BYTES) {
		struct ferry_buffer chunk = chunk_at(data, bytes, offset);

		code = fill(view->bounce.data ?: chunk.data, chunk.bytes, offset, context, why);
		if (!code && view->executor)
			code = ferry_copy_to_device(view->executor, chunk, view->bounce.data,
						    chunk.bytes, view->timeout_ns, why);
	}
	return code;
}

enum ferry_code host_view_read(struct host_view *view, void *data, size_t bytes, chunk_fn *take,
			       void *context, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	for (size_t offset = 0; offset < bytes && !code; offset += CHUNK_BYTES) {
		struct ferry_buffer chunk = chunk_at(data, bytes, offset);

		if (view->executor)
			code = ferry_copy_to_host(view->executor, view->bounce.data, chunk,
						  chunk.bytes, view->timeout_ns, why);
		if (!code)
			code = take(view->bounce.data ?: chunk.data, chunk.bytes, offset, context,
				    why);
	}
	return code;
}
