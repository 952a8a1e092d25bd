/* SPDX-License-Identifier: MIT */
/* Copies between a GPU and pageable memory, through pinned slots and with several threads. */
#ifndef FERRY_EXEC_STAGING_H
#define FERRY_EXEC_STAGING_H

#include "exec/stream.h"

/* Below this, the driver's own copy is as fast. */
#define FERRY_STAGING_PAYS_BYTES (2 * MIB)

bool ferry_copy_is_pageable(struct ferry_executor *executor,
			    const struct ferry_platform_copy *copy);

/* Copies on an idle stream, and waits. The host memory is not touched after it returns. */
enum ferry_code ferry_staging_copy(struct ferry_stream *stream,
				   const struct ferry_platform_copy *copy, uint64_t timeout_ns,
				   struct ferry_status *why);

#endif
