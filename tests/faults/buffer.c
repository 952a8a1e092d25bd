// SPDX-License-Identifier: GPL-2.0-only
/* A tensor's memory with guards around it. It starts out blank, and ends poisoned. */
#include <stdlib.h>
#include <string.h>

#include "faults/round.h"

#define BLANK 0xb1
#define POISON 0xdb

static bool is_all(const unsigned char *data, size_t bytes, unsigned char value)
{
	return !bytes || (*data == value && !memcmp(data, data + 1, bytes - 1));
}

void buffer_make(struct buffer *buffer, enum memory memory, size_t offset, size_t bytes)
{
	const struct ferry_device host = { FERRY_PLATFORM_HOST };
	size_t size = offset + bytes + GUARD_BYTES;
	struct ferry_status why = { 0 };
	void *base = NULL;

	if (memory == MEMORY_FERRY)
		ferry_alloc(host, size, &base, &why);
	else
		base = malloc(size);
	if (!base || (memory == MEMORY_REGISTERED && ferry_register(host, base, size, &why)))
		world_fail("there is no buffer of %zu bytes: %s", size, why.message);
	memset(base, BLANK, size);
	*buffer = (struct buffer){ memory, base, (unsigned char *)base + offset, size, bytes };
}

bool buffer_is_blank(const struct buffer *buffer)
{
	return is_all(buffer->base, buffer->size, BLANK);
}

void buffer_poison(struct buffer *buffer)
{
	size_t offset = buffer->data - buffer->base;

	if (!buffer->base)
		return;
	if (!is_all(buffer->base, offset, BLANK) ||
	    !is_all(buffer->data + buffer->bytes, buffer->size - offset - buffer->bytes, BLANK))
		world_fail("bytes beside a tensor of %zu were written", buffer->bytes);
	memset(buffer->base, POISON, buffer->size);
}

static void check_poison(const struct buffer *buffer)
{
	if (!is_all(buffer->base, buffer->size, POISON))
		world_fail("late write: a buffer of %zu bytes changed after its completion",
			   buffer->bytes);
}

void buffer_reuse(struct buffer *buffer)
{
	check_poison(buffer);
	memset(buffer->base, BLANK, buffer->size);
}

void buffer_free(struct buffer *buffer)
{
	struct ferry_status why;

	check_poison(buffer);
	if (buffer->memory == MEMORY_REGISTERED && ferry_deregister(buffer->base, &why))
		world_fail("leak: %s", why.message);
	if (buffer->memory == MEMORY_FERRY)
		ferry_free(buffer->base);
	else
		free(buffer->base);
}
