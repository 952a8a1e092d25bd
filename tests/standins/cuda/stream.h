/* SPDX-License-Identifier: GPL-2.0-only */
/* Streams, captures and graphs, for the three files that make them. */
#ifndef CUDA_STANDIN_STREAM_H
#define CUDA_STANDIN_STREAM_H

#include "inside.h"

struct CUstream_st {
	struct ferry_list link;
	CUcontext context;
	int priority;
	bool blocking, destroyed;
	pthread_cond_t woken;
	struct ferry_list queue;
	uint64_t queued, finished;
	struct capture *capture;
	/* How much work it has put into captures, and how much of that another stream follows. */
	uint64_t captured, followed;
};

struct capture {
	struct ferry_list link;
	uint64_t id;
	CUstreamCaptureMode mode;
	pthread_t thread;
	CUstream origin;
	CUgraph graph;
	bool spoilt;
};

/* Work in the order it was captured. An executable graph is another such list. */
struct CUgraph_st {
	struct ferry_list works;
};

extern struct ferry_list streams;

/* NULL for a destroyed stream. The current context's own, for a default stream. */
CUstream resolve(CUstream stream);

CUgraph new_graph(void);
void free_graph(CUgraph graph);

/* NULL once it has ended. */
struct capture *capture_numbered(uint64_t id);
/* Gives @error back. */
CUresult spoil(struct capture *capture, CUresult error);
/* Each spoils the capture that it finds in the way. The first is for any use of a stream. */
CUresult check_implicit_capture(CUstream stream);
CUresult check_not_capturing(CUstream stream);

#endif
