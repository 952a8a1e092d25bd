/* SPDX-License-Identifier: MIT */
/* A segment's inside, for the platforms. */
#ifndef FERRY_EXEC_VMM_H
#define FERRY_EXEC_VMM_H

#include "exec/executor.h"

struct ferry_segment {
	struct ferry_object object;
	uint64_t handle; /* CUDA's, or a memfd */
	size_t bytes;
};

#endif
