// SPDX-License-Identifier: GPL-2.0-only
/*
 * Streams and events. An event is a place in a stream's count of work. Neither is ever freed, so
 * that a use after its destruction is an error and not a crash.
 */
#include "stream.h"

#include <sched.h>
#include <signal.h>

#define HIGHEST_PRIORITY (-5)

struct CUevent_st {
	struct ferry_list link;
	CUcontext context;
	bool timed, destroyed, captured;
	CUstream stream;
	uint64_t place, reached_at;
};

static struct ferry_list streams = FERRY_LIST_INIT(streams), events = FERRY_LIST_INIT(events);
static uint64_t unfinished;

static void await_change(void)
{
	pthread_cond_wait(&driver.changed, &driver.lock);
}

static void delay(void)
{
	uint64_t until = ferry_deadline(driver.delay_ns);

	while (driver.delay_ns && ferry_cond_wait_until(&driver.changed, &driver.lock, until))
		continue;
	while (driver.paused && !driver.fault)
		await_change();
}

static void *run_stream(void *argument)
{
	CUstream stream = argument;

	pthread_mutex_lock(&driver.lock);
	while (!stream->destroyed || stream->finished < stream->queued) {
		struct work *work = ferry_list_pop(&stream->queue, struct work, link);

		if (!work) {
			pthread_cond_wait(&stream->woken, &driver.lock);
			continue;
		}
		delay();
		if (!driver.fault)
			work->run(work);
		free(work);
		stream->finished++;
		unfinished--;
		pthread_cond_broadcast(&driver.changed);
	}
	pthread_mutex_unlock(&driver.lock);
	return NULL;
}

static CUstream new_stream(int priority)
{
	CUstream stream = zeroed(sizeof(*stream));
	sigset_t blocked, previous;
	pthread_t thread;

	stream->context = current_context();
	stream->priority = MIN(MAX(priority, HIGHEST_PRIORITY), 0);
	pthread_cond_init(&stream->woken, NULL);
	ferry_list_init(&stream->queue);
	ferry_list_append(&streams, &stream->link);
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	pthread_sigmask(SIG_SETMASK, &blocked, &previous);
	if (pthread_create(&thread, NULL, run_stream, stream))
		abort();
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	pthread_detach(thread);
	return stream;
}

CUstream resolve(CUstream stream)
{
	CUcontext context = current_context();

	if (stream > CU_STREAM_PER_THREAD)
		return stream->destroyed ? NULL : stream;
	if (context && !context->default_stream)
		context->default_stream = new_stream(0);
	return context ? context->default_stream : NULL;
}

#define STREAM_CALL(stream)         \
	CALL(NEEDS_CONTEXT);        \
	(stream) = resolve(stream); \
	REQUIRE(stream, INVALID_HANDLE)

bool is_capturing(CUstream stream)
{
	stream = resolve(stream);
	return stream && stream->capture;
}

void leave_capture(CUgraph graph)
{
	CUstream stream;

	ferry_list_for_each(stream, &streams, link)
		if (stream->capture == graph)
			stream->capture = NULL;
}

struct work *new_work(void (*run)(const struct work *work), size_t payload_bytes)
{
	struct work *work = zeroed(sizeof(*work) + payload_bytes);

	work->size = sizeof(*work) + payload_bytes;
	work->run = run;
	return work;
}

CUresult queue_work(CUstream stream, struct work *work)
{
	stream = resolve(stream);
	if (!stream) {
		free(work);
		return CUDA_ERROR_INVALID_HANDLE;
	}
	if (stream->capture) {
		ferry_list_append(&stream->capture->works, &work->link);
		return stream->capture->spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED :
						 CUDA_SUCCESS;
	}
	ferry_list_append(&stream->queue, &work->link);
	stream->queued++;
	unfinished++;
	pthread_cond_signal(&stream->woken);
	return CUDA_SUCCESS;
}

static CUresult spoil(CUstream stream)
{
	stream->capture->spoilt = true;
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

static CUresult await_place(CUstream stream, uint64_t place)
{
	while (stream && stream->finished < place)
		await_change();
	return driver.fault;
}

/* A caller that polls must not keep the CPU from the streams. */
static CUresult query_place(CUstream stream, uint64_t place)
{
	if (!stream || stream->finished >= place)
		return CUDA_SUCCESS;
	pthread_mutex_unlock(&driver.lock);
	sched_yield();
	pthread_mutex_lock(&driver.lock);
	return CUDA_ERROR_NOT_READY;
}

CUresult drain_stream(CUstream stream)
{
	stream = resolve(stream);
	REQUIRE(stream, INVALID_HANDLE);
	return stream->capture ? spoil(stream) : await_place(stream, stream->queued);
}

void drain_all(void)
{
	CUstream stream;

	ferry_list_for_each(stream, &streams, link)
		if (unfinished && !in_host_function)
			await_place(stream, stream->queued);
}

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest)
{
	CALL(NEEDS_CONTEXT);
	*lowest = 0;
	*highest = HIGHEST_PRIORITY;
	return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority)
{
	CALL(NEEDS_CONTEXT);
	*stream = new_stream(priority);
	driver.live++;
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
	RELEASE_CALL();
	REQUIRE(stream > CU_STREAM_PER_THREAD && !stream->destroyed, INVALID_HANDLE);
	stream->destroyed = true;
	pthread_cond_signal(&stream->woken);
	driver.live--;
	return entered;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
	STREAM_CALL(stream);
	*context = stream->context;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
	STREAM_CALL(stream);
	*priority = stream->priority;
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	STREAM_CALL(stream);
	return stream->capture ? spoil(stream) : query_place(stream, stream->queued);
}

CUresult cuStreamSynchronize(CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return drain_stream(stream);
}

static void run_host_function(const struct work *work)
{
	in_host_function = true;
	pthread_mutex_unlock(&driver.lock);
	((CUhostFn)work->from)(work->to);
	pthread_mutex_lock(&driver.lock);
	in_host_function = false;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *context)
{
	CALL(NEEDS_CONTEXT);
	struct work *work = new_work(run_host_function, 0);

	work->from = function;
	work->to = context;
	return queue_work(stream, work);
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	*event = zeroed(sizeof(**event));
	(*event)->context = current_context();
	(*event)->timed = !(flags & CU_EVENT_DISABLE_TIMING);
	ferry_list_append(&events, &(*event)->link);
	driver.live++;
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	RELEASE_CALL();
	REQUIRE(event && !event->destroyed, INVALID_HANDLE);
	event->destroyed = true;
	driver.live--;
	return entered;
}

static void run_record(const struct work *work)
{
	((CUevent)work->to)->reached_at = ferry_now();
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	STREAM_CALL(stream);
	struct work *work;

	REQUIRE(!event->destroyed && event->context == stream->context, INVALID_HANDLE);
	event->stream = stream;
	event->captured = stream->capture;
	event->place = stream->queued + event->timed;
	if (stream->capture || !event->timed)
		return CUDA_SUCCESS;
	work = new_work(run_record, 0);
	work->to = event;
	return queue_work(stream, work);
}

static void run_wait(const struct work *work)
{
	await_place(work->to, work->value);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	STREAM_CALL(stream);
	struct work *work;

	REQUIRE(!event->destroyed, INVALID_HANDLE);
	if (event->captured) {
		REQUIRE(event->stream->capture, INVALID_VALUE);
		REQUIRE(!stream->capture || stream->capture == event->stream->capture,
			STREAM_CAPTURE_MERGE);
		stream->capture = event->stream->capture;
		return CUDA_SUCCESS;
	}
	if (stream->capture)
		return spoil(stream);
	work = new_work(run_wait, 0);
	work->to = event->stream;
	work->value = event->place;
	return queue_work(stream, work);
}

CUresult cuEventQuery(CUevent event)
{
	CALL(NEEDS_HEALTH);
	REQUIRE(!event->destroyed, INVALID_HANDLE);
	REQUIRE(!event->captured, CAPTURED_EVENT);
	return query_place(event->stream, event->place);
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent stop)
{
	CALL(NEEDS_HEALTH);
	REQUIRE(start->timed && stop->timed && start->stream && stop->stream, INVALID_HANDLE);
	REQUIRE(start->stream->finished >= start->place && stop->stream->finished >= stop->place,
		NOT_READY);
	*ms = (double)(int64_t)(stop->reached_at - start->reached_at) / NS_PER_MS;
	return CUDA_SUCCESS;
}
