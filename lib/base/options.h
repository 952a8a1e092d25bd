/* SPDX-License-Identifier: MIT */
/*
 * Structs that open with a size_t holding their size, so that they can grow. That size is today's,
 * an earlier release's as options.c lists them, or a larger one that a later release may have.
 */
#ifndef FERRY_BASE_OPTIONS_H
#define FERRY_BASE_OPTIONS_H

#include <ferry/status.h>

/*
 * Fills @own from the caller's struct, which may be NULL. Fields that the caller's lacks are zero;
 * fields that ours lacks must be. @type names the struct in messages.
 */
enum ferry_code ferry_options_read(void *own, size_t own_size, const void *given, const char *type,
				   struct ferry_status *why);

/* Fills the caller's struct as far as it goes, keeping its size and zeroing what we do not know. */
enum ferry_code ferry_options_write(void *given, const void *own, size_t own_size, const char *type,
				    struct ferry_status *why);

#endif
