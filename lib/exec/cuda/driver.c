// SPDX-License-Identifier: MIT
/* Binds and starts libcuda, once, and turns its results into statuses. */
#include "exec/cuda/driver.h"

#include <string.h>

#include "base/log.h"
#include "base/thread.h"
#include "dso/loader.h"
#include "dso/nvidia.h"

/* The loader accepts no older driver. */
#define OLDEST_DRIVER 12000

struct ferry_cuda_driver ferry_cu;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool bound, started;
static unsigned int started_in_generation;

static void make_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, make_lock);
}

static enum ferry_code bind_calls(struct ferry_status *why)
{
	static const struct {
		const char *name;
		int version;
		size_t offset;
	} calls[] = {
#define DESCRIBE(name, version) { "cu" #name, version, offsetof(struct ferry_cuda_driver, name) },
		FERRY_CUDA_CALLS(DESCRIBE)
#undef DESCRIBE
	};
	static const struct ferry_symbol entry = { "cuGetProcAddress_v2" };
	struct ferry_library_info library = { .size = sizeof(library) };
	PFN_cuGetProcAddress_v12000 look_up;
	enum ferry_code code = ferry_library_bind(FERRY_LIBRARY_CUDA, &entry, 1, &look_up, why);

	if (!code)
		code = ferry_library_describe(FERRY_LIBRARY_CUDA, &library, why);
	for (size_t i = 0; !code && i < ARRAY_SIZE(calls); i++) {
		void *function = NULL;

		if (calls[i].version <= (int)library.version &&
		    look_up(calls[i].name, &function, calls[i].version,
			    CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL))
			function = NULL;
		if (!function && calls[i].version <= OLDEST_DRIVER)
			return ferry_fail_from(why, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_LOADER,
					       FERRY_LOAD_MISSING_SYMBOL,
					       "%s lacks %s of CUDA %d.%d", library.path,
					       calls[i].name, calls[i].version / 1000,
					       calls[i].version % 1000 / 10);
		memcpy((char *)&ferry_cu + calls[i].offset, &function, sizeof(function));
	}
	bound = !code;
	return code;
}

static const char *name_of(CUresult result)
{
	const char *name = NULL;

	return ferry_cu.GetErrorName(result, &name) || !name ? "an unknown error" : name;
}

static enum ferry_code initialise(struct ferry_status *why)
{
	struct ferry_library_info library = { .size = sizeof(library), .path = "libcuda" };
	CUresult result = ferry_cu.Init(0);

	if (!result) {
		started_in_generation = ferry_fork_generation;
		started = true;
		return FERRY_OK;
	}
	if (result == CUDA_ERROR_NOT_INITIALIZED && ferry_fork_generation)
		return ferry_while(
			ferry_cuda_check(result, "cuInit", why), why,
			"CUDA cannot be used in a child that was forked after it started");
	ferry_library_describe(FERRY_LIBRARY_CUDA, &library, NULL);
	return ferry_nvidia_diagnose("", library.path, result, name_of(result), why);
}

static bool forked_since_start(void)
{
	return started && started_in_generation != ferry_fork_generation;
}

enum ferry_code ferry_cuda_start(struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (forked_since_start())
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"CUDA cannot be used in a child that was forked after it started: fork first, or exec");
	if (started)
		return FERRY_OK;
	pthread_mutex_lock(&lock);
	if (!bound)
		code = bind_calls(why);
	if (!code && !started)
		code = initialise(why);
	pthread_mutex_unlock(&lock);
	return code;
}

bool ferry_cuda_present(void)
{
	if (likely(bound))
		return !forked_since_start();
	if (!ferry_library_in_process(FERRY_LIBRARY_CUDA))
		return false;
	pthread_mutex_lock(&lock);
	if (!bound)
		bind_calls(NULL);
	pthread_mutex_unlock(&lock);
	return bound;
}

static __thread struct {
	unsigned int depth;
	CUstreamCaptureMode own_mode;
} relaxed;

void ferry_cuda_relax(void)
{
	if (relaxed.depth++)
		return;
	/* If the exchange fails, this stays, and there is nothing to restore. */
	relaxed.own_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	ferry_cu.ThreadExchangeStreamCaptureMode(&relaxed.own_mode);
}

void ferry_cuda_unrelax(void)
{
	if (!--relaxed.depth && relaxed.own_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
		ferry_cu.ThreadExchangeStreamCaptureMode(&relaxed.own_mode);
}

/* After these the context is of no more use. The numbers are those that older headers lack. */
static bool is_fatal(CUresult result)
{
	const int contained = 226, tensor_memory_leak = 721;

	return (int)result == contained || (int)result == tensor_memory_leak ||
	       result == CUDA_ERROR_ECC_UNCORRECTABLE || result == CUDA_ERROR_ILLEGAL_ADDRESS ||
	       result == CUDA_ERROR_LAUNCH_TIMEOUT || result == CUDA_ERROR_ASSERT ||
	       (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED) ||
	       result == CUDA_ERROR_MPS_CLIENT_TERMINATED || result == CUDA_ERROR_EXTERNAL_DEVICE;
}

static enum ferry_code code_of(CUresult result)
{
	if (is_fatal(result))
		return FERRY_ABORTED;
	if (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
	    result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
		return FERRY_FAILED_PRECONDITION;
	switch (result) {
	case CUDA_ERROR_INVALID_VALUE:
	case CUDA_ERROR_INVALID_DEVICE:
	case CUDA_ERROR_INVALID_IMAGE:
	case CUDA_ERROR_INVALID_CONTEXT:
	case CUDA_ERROR_INVALID_PTX:
	case CUDA_ERROR_INVALID_SOURCE:
	case CUDA_ERROR_INVALID_HANDLE:
	case CUDA_ERROR_INVALID_CLUSTER_SIZE:
		return FERRY_INVALID_ARGUMENT;
	case CUDA_ERROR_OUT_OF_MEMORY:
	case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
	case CUDA_ERROR_TOO_MANY_PEERS:
		return FERRY_RESOURCE_EXHAUSTED;
	case CUDA_ERROR_NOT_FOUND:
	case CUDA_ERROR_NO_DEVICE:
	case CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED:
		return FERRY_NOT_FOUND;
	case CUDA_ERROR_ALREADY_MAPPED:
	case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
		return FERRY_ALREADY_EXISTS;
	case CUDA_ERROR_NOT_SUPPORTED:
	case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
		return FERRY_UNIMPLEMENTED;
	case CUDA_ERROR_NOT_PERMITTED:
		return FERRY_PERMISSION_DENIED;
	case CUDA_ERROR_NOT_INITIALIZED:
	case CUDA_ERROR_DEINITIALIZED:
	case CUDA_ERROR_CONTEXT_IS_DESTROYED:
	case CUDA_ERROR_ILLEGAL_STATE:
	case CUDA_ERROR_NO_BINARY_FOR_GPU:
	case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
		return FERRY_FAILED_PRECONDITION;
	case CUDA_ERROR_DEVICE_UNAVAILABLE:
	case CUDA_ERROR_SYSTEM_NOT_READY:
		return FERRY_UNAVAILABLE;
	default:
		return FERRY_UNKNOWN;
	}
}

enum ferry_code ferry_cuda_fail(CUresult result, const char *call, struct ferry_status *why)
{
	const char *text = NULL;

	if (ferry_cu.GetErrorString(result, &text) || !text)
		text = "no description";
	return ferry_fail_from(
		why, code_of(result), FERRY_SOURCE_CUDA, result, "%s: %s (%d, %s)%s", call,
		name_of(result), result, text,
		is_fatal(result) ?
			"; earlier work faulted, and this process cannot use the GPU again" :
			"");
}

void ferry_cuda_note(CUresult result, const char *call)
{
	if (result && result != CUDA_ERROR_DEINITIALIZED && !is_fatal(result))
		ferry_log(FERRY_LOG_WARNING, "%s: %s", call, name_of(result));
}
