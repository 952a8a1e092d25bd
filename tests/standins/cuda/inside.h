/* SPDX-License-Identifier: GPL-2.0-only */
/* What the stand-in's files share. One lock guards it all, and every call holds it. */
#ifndef CUDA_STANDIN_INSIDE_H
#define CUDA_STANDIN_INSIDE_H

#include <cuda.h>

#include "base/clock.h"
#include "base/list.h"
#include "standin.h"

#define MAX_GPUS 4
#define GPU_BYTES (4096 * MIB)

struct CUctx_st {
	int ordinal;
	unsigned int holds;
	bool peers[MAX_GPUS];
	CUstream legacy_stream;
};

extern struct driver {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	int gpus;
	uint64_t delay_ns;
	CUresult fault;
	bool paused;
	size_t live;
	struct CUctx_st contexts[MAX_GPUS];
} driver;

extern __thread bool in_host_function;

enum need {
	NEEDS_NOTHING,
	NEEDS_INIT,
	NEEDS_HEALTH,
	NEEDS_CONTEXT
};

CUresult begin_call(const char *symbol, enum need need);
void end_call(const CUresult *unused);
CUcontext current_context(void);
long setting(const char *name, long otherwise);
void *zeroed(size_t bytes);

/* Each function opens with one of these. A release goes on, and ends with `return entered`. */
#define RELEASE_CALL()                                              \
	__attribute__((cleanup(end_call))) const CUresult entered = \
		begin_call(__func__, NEEDS_HEALTH)
#define CALL(need)                                                                              \
	__attribute__((cleanup(end_call))) const CUresult entered = begin_call(__func__, need); \
	if (entered)                                                                            \
	return entered

#define REQUIRE(condition, error)                  \
	do {                                       \
		if (!(condition))                  \
			return CUDA_ERROR_##error; \
	} while (0)

/* A piece of queued work. It can be copied bit by bit, and runs under the lock. */
struct work {
	struct ferry_list link;
	size_t size;
	void (*run)(const struct work *work);
	void *to;
	const void *from;
	uint64_t bytes, value;
	struct ferry_dim3 grid, block;
	_Alignas(16) char payload[];
};

struct work *new_work(void (*run)(const struct work *work), size_t payload_bytes);

/* Takes @work, even if it fails. */
CUresult queue_work(CUstream stream, struct work *work);

/* Spoils each capture that forbids this thread to call @function. */
CUresult check_capture_modes(const char *function);
bool is_capturing(CUstream stream);
CUresult drain_stream(CUstream stream);
void drain_all(void);

/* Where the CPU finds a range that a GPU can reach, or NULL. */
void *translate(const void *address, size_t bytes, bool write);
void *translate_or_fault(const void *address, size_t bytes, bool write);
bool is_pageable(const void *address);

CUresult allocate_global(size_t bytes, CUdeviceptr *address);
void free_global(CUdeviceptr address);

void add_kernel(const struct ferry_host_kernel *twin);
void add_global(const char *name, size_t bytes);
void *reach(const void *address, size_t bytes);

/* The twins of Ferry's own kernels, ending in one with no name. */
extern const struct ferry_host_kernel ferry_twins[];

/* cuda.h gives these names to later signatures. */
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **nodes, size_t *count);
#undef cuStreamUpdateCaptureDependencies
CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
					   unsigned int flags);

#endif
