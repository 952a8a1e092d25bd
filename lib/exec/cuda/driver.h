/* SPDX-License-Identifier: MIT */
/* Calling the CUDA driver: its table of functions, its errors, and the current context. */
#ifndef FERRY_EXEC_CUDA_DRIVER_H
#define FERRY_EXEC_CUDA_DRIVER_H

#include <cuda.h>
#include <cudaTypedefs.h>

#include "exec/cuda/calls.h"
#include "exec/stream.h"

#if CUDA_VERSION < 12040
#error "Ferry needs the headers of CUDA 12.4 or later. Build with CUDA=0 to do without."
#endif

/* A function that came after CUDA 12.0 is NULL if the driver is older than it. */
struct ferry_cuda_driver {
#define DECLARE(name, version) PFN_cu##name##_v##version name;
	FERRY_CUDA_CALLS(DECLARE)
#undef DECLARE
};

extern struct ferry_cuda_driver ferry_cu;

/* Loads the driver and starts it. */
enum ferry_code ferry_cuda_start(struct ferry_status *why);

/* Whether the table can be used without loading anything. The driver may not have been started. */
bool ferry_cuda_present(void);

__attribute__((cold)) enum ferry_code ferry_cuda_fail(CUresult result, const char *call,
						      struct ferry_status *why);

static inline enum ferry_code ferry_cuda_check(CUresult result, const char *call,
					       struct ferry_status *why)
{
	return likely(!result) ? FERRY_OK : ferry_as_failure(ferry_cuda_fail(result, call, why));
}

/* Logs the failure of a call that releases something, which nobody can be told of. */
void ferry_cuda_note(CUresult result, const char *call);

/* An executor's native part. */
struct ferry_cuda {
	CUcontext context;
	CUdevice device;
	int highest_priority;
	bool flush_rdma_writes;
	pthread_mutex_t lock; /* held to make what follows, on first use */
	_Atomic(CUmemoryPool) pool;
	CUmodule hold_module;
	_Atomic(CUfunction) hold;
};

static inline struct ferry_cuda *ferry_cuda_of(const struct ferry_executor *executor)
{
	return executor->native;
}

static inline CUresult ferry_cuda_push(const struct ferry_executor *executor, bool *pushed)
{
	CUcontext current, wanted = ferry_cuda_of(executor)->context;
	CUresult result = ferry_cu.CtxGetCurrent(&current);

	*pushed = !result && current != wanted;
	if (*pushed) {
		result = ferry_cu.CtxPushCurrent(wanted);
		*pushed = !result;
	}
	return result;
}

static inline void ferry_cuda_pop(void)
{
	CUcontext popped;

	ferry_cu.CtxPopCurrent(&popped);
}

/*
 * While any thread captures a graph in the global mode, as PyTorch does, allocating, freeing,
 * pinning, a query and an unlisted set of other calls spoil that graph, unless the calling thread
 * is in the relaxed mode. So a thread is in it between these two, whose pairs may nest.
 */
void ferry_cuda_relax(void);
void ferry_cuda_unrelax(void);

/* Calls cu@name in the relaxed mode, and gives the CUresult. */
#define CUDA_RELAXED(name, ...)                       \
	({                                            \
		CUresult answer_;                     \
		ferry_cuda_relax();                   \
		answer_ = ferry_cu.name(__VA_ARGS__); \
		ferry_cuda_unrelax();                 \
		answer_;                              \
	})

/* The same in the executor's context. It restores the thread's own. */
#define CUDA_WITHIN(executor, regardless, name, ...)                    \
	({                                                              \
		bool pushed_;                                           \
		CUresult result_ = ferry_cuda_push(executor, &pushed_); \
		if (likely(!result_) || (regardless))                   \
			result_ = CUDA_RELAXED(name, __VA_ARGS__);      \
		if (pushed_)                                            \
			ferry_cuda_pop();                               \
		result_;                                                \
	})
#define CUDA_RESULT(executor, name, ...) CUDA_WITHIN(executor, false, name, __VA_ARGS__)

/* The same, giving a code and a status. */
#define CUDA_CALL(executor, why, name, ...) \
	ferry_cuda_check(CUDA_RESULT(executor, name, __VA_ARGS__), "cu" #name, why)

/* What undoes something is tried even if the context cannot be made current. */
#define CUDA_UNDO(executor, why, name, ...) \
	ferry_cuda_check(CUDA_WITHIN(executor, true, name, __VA_ARGS__), "cu" #name, why)
#define CUDA_RELEASE(executor, name, ...) \
	ferry_cuda_note(CUDA_WITHIN(executor, true, name, __VA_ARGS__), "cu" #name)

/* For a call that needs no context. */
#define CUDA_ASK(why, name, ...) ferry_cuda_check(CUDA_RELAXED(name, __VA_ARGS__), "cu" #name, why)

static inline CUdeviceptr ferry_cuda_address(const void *data)
{
	return (uintptr_t)data;
}

static inline CUmemLocation ferry_cuda_location(const struct ferry_executor *executor)
{
	return (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_DEVICE,
				.id = executor->device.ordinal };
}

enum ferry_code ferry_cuda_pool(struct ferry_executor *executor, CUmemoryPool *pool,
				struct ferry_status *why);

/* Compiles CUDA C into a cubin or PTX, which the caller frees. */
enum ferry_code ferry_nvrtc_compile(struct ferry_program *program, const struct ferry_image *image,
				    char **compiled, struct ferry_status *why);

extern const struct ferry_memory_ops ferry_cuda_memory;
extern const struct ferry_stream_ops ferry_cuda_streams;
extern const struct ferry_program_ops ferry_cuda_programs;
extern const struct ferry_graph_ops ferry_cuda_graphs;
extern const struct ferry_vmm_ops ferry_cuda_vmm;

#endif
