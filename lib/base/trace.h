/* SPDX-License-Identifier: MIT */
/* Tracing, as the library itself uses it. */
#ifndef FERRY_BASE_TRACE_H
#define FERRY_BASE_TRACE_H

#include <ferry/trace.h>
#include <stdatomic.h>

#include "base/macros.h"

extern atomic_uint ferry_listener_count;

static inline bool ferry_tracing(void)
{
	return unlikely(atomic_load_explicit(&ferry_listener_count, memory_order_relaxed));
}

/* As ferry_trace_listen(). @release gets the context when the listener is removed, or at exit. */
enum ferry_code ferry_listener_add(const struct ferry_listener_options *options,
				   void (*release)(void *context), struct ferry_listener **listener,
				   struct ferry_status *why);

#endif
