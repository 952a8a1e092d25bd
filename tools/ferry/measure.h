/* SPDX-License-Identifier: MIT */
/* Clocks and medians. */
#ifndef FERRY_TOOL_MEASURE_H
#define FERRY_TOOL_MEASURE_H

#include <stddef.h>
#include <stdint.h>

uint64_t monotonic_ns(void);

/* What all threads of this process have used, in the kernel too. */
uint64_t cpu_time_ns(void);

/* The threads of this process, or 0 without /proc. */
unsigned int thread_count(void);

/* Sorts the values, of which there is at least one. */
double median(double *values, size_t count);

#endif
