// SPDX-License-Identifier: MIT
#include "base/options.h"

#include <string.h>

#include "base/macros.h"
#include "base/status.h"

/* No struct of ours will grow to this, so a larger size is an uninitialised one. */
#define MAX_STRUCT_SIZE 4096

static enum ferry_code read_size(const void *given, const char *type, size_t *size,
				 struct ferry_status *why)
{
	if (!given)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "struct %s is NULL", type);
	memcpy(size, given, sizeof(*size));
	if (*size < sizeof(*size) || *size > MAX_STRUCT_SIZE)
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
	code = read_size(given, type, &size, why);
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
	enum ferry_code code = read_size(given, type, &size, why);

	if (code)
		return code;
	memset(given, 0, size);
	memcpy(given, own, MIN(size, own_size));
	memcpy(given, &size, sizeof(size));
	return FERRY_OK;
}
