/* SPDX-License-Identifier: MIT */
/*
 * Logging, which is off unless asked for. FERRY_LOG=error|warning|info|debug in the environment
 * sends it to standard error.
 */
#ifndef FERRY_LOG_H
#define FERRY_LOG_H

#include <ferry/api.h>

FERRY_BEGIN_DECLS

enum ferry_log_level {
	FERRY_LOG_OFF = 0,
	FERRY_LOG_ERROR = 1,
	FERRY_LOG_WARNING = 2,
	FERRY_LOG_INFO = 3,
	FERRY_LOG_DEBUG = 4,
};

typedef void ferry_log_fn(enum ferry_log_level level, const char *line, void *context);

/**
 * ferry_log_set() - Choose what is logged and where, in place of FERRY_LOG.
 * @level: The most detailed level to log.
 * @sink: Gets one line at a time, with control characters escaped, on any thread. It must not call
 *        Ferry. NULL means standard error.
 * @context: Passed to @sink.
 *
 * Thread-safe. The previous sink is not running when this returns.
 */
FERRY_API void ferry_log_set(enum ferry_log_level level, ferry_log_fn *sink, void *context);

FERRY_END_DECLS

#endif
