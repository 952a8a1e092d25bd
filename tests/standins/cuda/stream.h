/* SPDX-License-Identifier: GPL-2.0-only */
/* Streams and graphs, for the two files that make them. */
#ifndef CUDA_STANDIN_STREAM_H
#define CUDA_STANDIN_STREAM_H

#include "inside.h"

struct CUstream_st {
	struct ferry_list link;
	CUcontext context;
	int priority;
	bool destroyed;
	pthread_cond_t woken;
	struct ferry_list queue;
	uint64_t queued, finished;
	CUgraph capture;
};

/* Work in the order it was captured. An executable graph is another such list. */
struct CUgraph_st {
	struct ferry_list works;
	CUstream origin;
	bool spoilt;
};

/* NULL for a destroyed stream. The current context's own, for a default stream. */
CUstream resolve(CUstream stream);

void leave_capture(CUgraph graph);

#endif
