/* SPDX-License-Identifier: MIT */
#ifndef FERRY_BASE_STREAM_COPY_H
#define FERRY_BASE_STREAM_COPY_H

#include <stddef.h>

/*
 * memcpy() for one piece of a copy that is too large for the CPU's caches. Its stores bypass them,
 * which saves reading the destination first. The C library decides that by the piece alone.
 */
void ferry_stream_copy(void *to, const void *from, size_t bytes);

#endif
