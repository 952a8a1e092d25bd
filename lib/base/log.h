/* SPDX-License-Identifier: MIT */
#ifndef FERRY_BASE_LOG_H
#define FERRY_BASE_LOG_H

#include <ferry/log.h>

#include "base/status.h"

/* Logs one line if that level was asked for. Keeps errno. */
FERRY_PRINTF(2) void ferry_log(enum ferry_log_level level, const char *format, ...);

#endif
