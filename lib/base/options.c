// SPDX-License-Identifier: MIT
#include "base/options.h"

#include <ferry/ferry.h>
#include <string.h>

#include "base/macros.h"
#include "base/status.h"

/* No struct of ours will grow to this, so a larger size is an uninitialised one. */
#define MAX_STRUCT_SIZE 4096

#define END_OF(type, member) (offsetof(type, member) + sizeof(__typeof__(((type *)0)->member)))
#define ENDED_WITH(name, member)                                                     \
	{                                                                            \
		.type = #name,                                                       \
		.size = ALIGN_UP(END_OF(struct name, member), _Alignof(struct name)) \
	}

/* A release adds a row for each struct that is new or has grown, with its last member. */
static const struct {
	const char *type;
	size_t size;
} released[] = {
	/* 0.1 */
	ENDED_WITH(ferry_blocks, indices),
	ENDED_WITH(ferry_cache_options, idle_bytes),
	ENDED_WITH(ferry_device_info, shared_granularity),
	ENDED_WITH(ferry_executor_options, stall_timeout_ns),
	ENDED_WITH(ferry_held_region, command),
	ENDED_WITH(ferry_host_kernel, arguments),
	ENDED_WITH(ferry_image, names),
	ENDED_WITH(ferry_job_options, reserved),
	ENDED_WITH(ferry_kernel_info, best_threads),
	ENDED_WITH(ferry_launch, count),
	ENDED_WITH(ferry_library_info, version),
	ENDED_WITH(ferry_listener_options, context),
	ENDED_WITH(ferry_member, address),
	ENDED_WITH(ferry_memory_info, bytes),
	ENDED_WITH(ferry_memory_usage, streams),
	ENDED_WITH(ferry_node_options, context),
	ENDED_WITH(ferry_op_options, stream),
	ENDED_WITH(ferry_resource_type, destroy),
	ENDED_WITH(ferry_result, version),
	ENDED_WITH(ferry_selection, length),
	ENDED_WITH(ferry_span, status),
	ENDED_WITH(ferry_store, context),
	ENDED_WITH(ferry_stream_options, flags),
};

/* Any other size is a slip, such as that of a pointer, and would hide the fields beyond it. */
static bool is_possible_size(const char *type, size_t size, size_t own_size)
{
	if (likely(size >= own_size))
		return size <= MAX_STRUCT_SIZE && size % _Alignof(size_t) == 0;
	for (size_t i = 0; i < ARRAY_SIZE(released); i++)
		if (released[i].size == size && !strcmp(released[i].type, type))
			return true;
	return false;
}

static enum ferry_code read_size(const void *given, size_t own_size, const char *type, size_t *size,
				 struct ferry_status *why)
{
	if (!given)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "struct %s is NULL", type);
	memcpy(size, given, sizeof(*size));
	if (!is_possible_size(type, *size, own_size))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%s.size is %zu: set it to sizeof(struct %s)", type, *size, type);
	return FERRY_OK;
}

enum ferry_code ferry_options_read(void *own, size_t own_size, const void *given, const char *type,
				   struct ferry_status *why)
{
	enum ferry_code code;
	size_t size;

	memset(own, 0, own_size);
	if (!given)
		return FERRY_OK;
	code = read_size(given, own_size, type, &size, why);
	if (code)
		return code;
	for (size_t at = own_size; at < size; at++)
		if (((const char *)given)[at])
			return ferry_fail(
				why, FERRY_UNIMPLEMENTED,
				"struct %s sets a field at byte %zu, which this version of the library does not have",
				type, at);
	memcpy(own, given, MIN(size, own_size));
	return FERRY_OK;
}

enum ferry_code ferry_options_write(void *given, const void *own, size_t own_size, const char *type,
				    struct ferry_status *why)
{
	size_t size;
	enum ferry_code code = read_size(given, own_size, type, &size, why);

	if (code)
		return code;
	memset(given, 0, size);
	memcpy(given, own, MIN(size, own_size));
	memcpy(given, &size, sizeof(size));
	return FERRY_OK;
}
