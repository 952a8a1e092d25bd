/* SPDX-License-Identifier: MIT */
/* Sizes, durations and counts as people type and read them. */
#ifndef FERRY_TOOL_UNITS_H
#define FERRY_TOOL_UNITS_H

#include <stdbool.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define TIB (UINT64_C(1) << 40)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_SECOND UINT64_C(1000000000)

/* Each is false unless the text is a whole number of the base unit, and at most INT64_MAX. */
bool parse_size(const char *text, uint64_t *bytes); /* 4096, 64M = 64MiB, 1.5 GB */
bool parse_duration(const char *text, uint64_t *ns); /* 30 = 30s, 0.5, 250ms, 2m */
bool parse_count(const char *text, uint64_t *count); /* 1000 = 1k */

/* Returned by value, so that format_size(n).text can be an argument. */
struct figure {
	char text[32];
};

struct figure format_size(uint64_t bytes); /* "64 MiB" */
struct figure format_duration(double seconds); /* "1.25 ms" */
struct figure format_age(uint64_t ns); /* "3h 20m" */
struct figure format_speed(double bytes_per_second); /* "12.3 GB/s" */

#endif
