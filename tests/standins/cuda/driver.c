// SPDX-License-Identifier: GPL-2.0-only
/* What every call goes through, starting the driver, contexts, and the tests' controls. */
#include "inside.h"

#define MAX_FUNCTIONS 256
#define MAX_CONTEXT_DEPTH 16

struct driver driver = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
__thread bool in_host_function;

static __thread CUcontext context_stack[MAX_CONTEXT_DEPTH];
static __thread int context_depth;
static bool forked;

static struct counter {
	const char *symbol;
	char name[64];
	uint64_t calls;
} counters[MAX_FUNCTIONS];

static struct {
	const char *function, *hit;
	uint64_t countdown;
	CUresult result;
} planned;

void *zeroed(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		abort();
	return memory;
}

long setting(const char *name, long otherwise)
{
	const char *text = getenv(name);

	return text ? strtol(text, NULL, 10) : otherwise;
}

CUcontext current_context(void)
{
	return context_depth ? context_stack[context_depth - 1] : NULL;
}

static struct counter *counter_of(const char *symbol)
{
	size_t at = (uintptr_t)symbol / 8 % MAX_FUNCTIONS;

	while (counters[at].symbol && counters[at].symbol != symbol)
		at = (at + 1) % MAX_FUNCTIONS;
	if (!counters[at].symbol) {
		counters[at].symbol = symbol;
		memcpy(counters[at].name, symbol, strcspn(symbol, "_"));
	}
	return &counters[at];
}

CUresult begin_call(const char *symbol, enum need need)
{
	struct counter *counter;

	pthread_mutex_lock(&driver.lock);
	counter = counter_of(symbol);
	counter->calls++;
	if (planned.countdown && (!planned.function || !strcmp(planned.function, counter->name)) &&
	    !--planned.countdown) {
		planned.hit = counter->name;
		return planned.result;
	}
	REQUIRE(!in_host_function, NOT_PERMITTED);
	REQUIRE(!forked && (driver.gpus || need < NEEDS_INIT), NOT_INITIALIZED);
	REQUIRE(need < NEEDS_CONTEXT || (current_context() && current_context()->holds),
		INVALID_CONTEXT);
	return check_capture_modes(counter->name) ?:
		       need < NEEDS_HEALTH	  ? CUDA_SUCCESS :
						    driver.fault;
}

void end_call(const CUresult *unused)
{
	pthread_mutex_unlock(&driver.lock);
}

static void lock(void)
{
	pthread_mutex_lock(&driver.lock);
}

static void unlock(void)
{
	pthread_cond_broadcast(&driver.changed);
	pthread_mutex_unlock(&driver.lock);
}

static void become_child(void)
{
	forked = driver.gpus;
	pthread_mutex_unlock(&driver.lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock, unlock, become_child);
}

CUresult cuInit(unsigned int flags)
{
	CALL(NEEDS_NOTHING);
	CUresult error = setting("CUDA_STANDIN_INIT_ERROR", 0);
	long gpus = setting("CUDA_STANDIN_DEVICES", 2);

	if (driver.gpus || error)
		return error;
	REQUIRE(gpus > 0, NO_DEVICE);
	driver.gpus = MIN(gpus, MAX_GPUS);
	driver.delay_ns = setting("CUDA_STANDIN_DELAY_US", 0) * NS_PER_US;
	for (int i = 0; i < driver.gpus; i++)
		driver.contexts[i].ordinal = i;
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
	*version = setting("CUDA_STANDIN_VERSION", 13000);
	return CUDA_SUCCESS;
}

#define NAME(error)                           \
	case CUDA_ERROR_##error:              \
		*name = "CUDA_ERROR_" #error; \
		return CUDA_SUCCESS

CUresult cuGetErrorName(CUresult error, const char **name)
{
	switch (error) {
		NAME(INVALID_VALUE);
		NAME(OUT_OF_MEMORY);
		NAME(NOT_INITIALIZED);
		NAME(NO_DEVICE);
		NAME(INVALID_DEVICE);
		NAME(INVALID_CONTEXT);
		NAME(ECC_UNCORRECTABLE);
		NAME(INVALID_PTX);
		NAME(OPERATING_SYSTEM);
		NAME(INVALID_HANDLE);
		NAME(ILLEGAL_STATE);
		NAME(NOT_FOUND);
		NAME(ILLEGAL_ADDRESS);
		NAME(HOST_MEMORY_ALREADY_REGISTERED);
		NAME(HOST_MEMORY_NOT_REGISTERED);
		NAME(LAUNCH_FAILED);
		NAME(NOT_PERMITTED);
		NAME(NOT_SUPPORTED);
		NAME(SYSTEM_DRIVER_MISMATCH);
		NAME(STREAM_CAPTURE_UNSUPPORTED);
		NAME(STREAM_CAPTURE_INVALIDATED);
		NAME(STREAM_CAPTURE_ISOLATION);
		NAME(STREAM_CAPTURE_IMPLICIT);
		NAME(CAPTURED_EVENT);
		NAME(UNKNOWN);
	default:
		*name = NULL;
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	*text = "from the stand-in";
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	CALL(NEEDS_HEALTH);
	REQUIRE(device >= 0 && device < driver.gpus, INVALID_DEVICE);
	*context = &driver.contexts[device];
	driver.contexts[device].holds++;
	driver.live++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	RELEASE_CALL();
	REQUIRE(device >= 0 && device < driver.gpus && driver.contexts[device].holds,
		INVALID_CONTEXT);
	driver.contexts[device].holds--;
	driver.live--;
	return entered;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	CALL(NEEDS_INIT);
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	CALL(NEEDS_INIT);
	context_depth -= context_depth > 0;
	if (context)
		context_stack[context_depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	CALL(NEEDS_INIT);
	REQUIRE(context && context_depth < MAX_CONTEXT_DEPTH, INVALID_VALUE);
	context_stack[context_depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
	RELEASE_CALL();
	REQUIRE(context_depth, INVALID_CONTEXT);
	*context = context_stack[--context_depth];
	return entered == driver.fault ? CUDA_SUCCESS : entered;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	REQUIRE(peer != current_context(), INVALID_DEVICE);
	REQUIRE(!current_context()->peers[peer->ordinal], PEER_ACCESS_ALREADY_ENABLED);
	current_context()->peers[peer->ordinal] = true;
	return CUDA_SUCCESS;
}

static uint64_t count_calls(const char *function)
{
	uint64_t calls = 0;

	lock();
	for (size_t i = 0; i < MAX_FUNCTIONS; i++)
		if (!function || !strcmp(function, counters[i].name))
			calls += counters[i].calls;
	unlock();
	return calls;
}

static void plan_failure(const char *function, uint64_t nth, int result)
{
	lock();
	planned.function = function;
	planned.countdown = nth;
	planned.result = result;
	planned.hit = NULL;
	unlock();
}

static const char *failed_function(void)
{
	const char *function;

	lock();
	function = planned.hit;
	unlock();
	return function;
}

static void fault(int result)
{
	lock();
	driver.fault = result;
	unlock();
}

static void set_paused(bool paused)
{
	lock();
	driver.paused = paused;
	unlock();
}

static size_t count_live(void)
{
	size_t live;

	lock();
	if (!driver.paused)
		drain_all();
	live = driver.live;
	unlock();
	return live;
}

void *reach(const void *address, size_t bytes)
{
	void *found;

	lock();
	found = translate_or_fault(address, bytes, false);
	unlock();
	return found;
}

const struct cuda_standin cuda_standin = {
	count_calls, plan_failure, failed_function, fault,	set_paused,
	count_live,  reach,	   add_kernel,	    add_global,
};
