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
	bool timed, destroyed;
	CUstream stream;
	uint64_t capture_id; /* if it is not 0, @place counts captured work */
	uint64_t place, reached_at;
};

struct ferry_list streams = FERRY_LIST_INIT(streams);
static struct ferry_list events = FERRY_LIST_INIT(events);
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

static CUstream new_stream(unsigned int flags, int priority)
{
	CUstream stream = zeroed(sizeof(*stream));
	sigset_t blocked, previous;
	pthread_t thread;

	stream->context = current_context();
	stream->blocking = !(flags & CU_STREAM_NON_BLOCKING);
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
	static __thread CUstream per_thread[MAX_GPUS];
	CUcontext context = current_context();
	CUstream *own;

	if (stream > CU_STREAM_PER_THREAD)
		return stream->destroyed ? NULL : stream;
	if (!context)
		return NULL;
	own = stream == CU_STREAM_PER_THREAD ? &per_thread[context->ordinal] :
					       &context->legacy_stream;
	if (!*own)
		*own = new_stream(CU_STREAM_DEFAULT, 0);
	return *own;
}

#define STREAM_CALL(stream)         \
	CALL(NEEDS_CONTEXT);        \
	(stream) = resolve(stream); \
	REQUIRE(stream, INVALID_HANDLE)

#define TRY(check)                           \
	do {                                 \
		CUresult refusal_ = (check); \
		if (refusal_)                \
			return refusal_;     \
	} while (0)

struct work *new_work(void (*run)(const struct work *work), size_t payload_bytes)
{
	struct work *work = zeroed(sizeof(*work) + payload_bytes);

	work->size = sizeof(*work) + payload_bytes;
	work->run = run;
	return work;
}

CUresult queue_work(CUstream stream, struct work *work)
{
	CUresult result;

	stream = resolve(stream);
	result = stream ? check_implicit_capture(stream) : CUDA_ERROR_INVALID_HANDLE;
	if (result) {
		free(work);
		return result;
	}
	if (stream->capture) {
		ferry_list_append(&stream->capture->graph->works, &work->link);
		stream->captured++;
		return stream->capture->spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED :
						 CUDA_SUCCESS;
	}
	ferry_list_append(&stream->queue, &work->link);
	stream->queued++;
	unfinished++;
	pthread_cond_signal(&stream->woken);
	return CUDA_SUCCESS;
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
	TRY(check_implicit_capture(stream) ?: check_not_capturing(stream));
	return await_place(stream, stream->queued);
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
	*stream = new_stream(flags, priority);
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
	TRY(check_not_capturing(stream));
	*context = stream->context;
	return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority)
{
	STREAM_CALL(stream);
	TRY(check_not_capturing(stream));
	*priority = stream->priority;
	return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
	STREAM_CALL(stream);
	TRY(check_implicit_capture(stream) ?: check_not_capturing(stream));
	return query_place(stream, stream->queued);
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
	TRY(check_implicit_capture(stream));
	event->stream = stream;
	event->capture_id = stream->capture ? stream->capture->id : 0;
	event->place = stream->capture ? stream->captured : stream->queued + event->timed;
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

static CUresult follow_in_capture(CUstream stream, CUevent event)
{
	struct capture *capture = capture_numbered(event->capture_id);

	REQUIRE(capture, INVALID_VALUE);
	if (stream == stream->context->legacy_stream)
		return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	if (stream->capture && stream->capture != capture)
		return spoil(stream->capture, spoil(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
	/* Joining counts as work, so that a stream which has only joined must be followed too. */
	stream->captured += !stream->capture;
	stream->capture = capture;
	if (stream != event->stream)
		event->stream->followed = MAX(event->stream->followed, event->place);
	return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	STREAM_CALL(stream);
	struct work *work;

	REQUIRE(!event->destroyed, INVALID_HANDLE);
	if (event->capture_id)
		return follow_in_capture(stream, event);
	if (stream->capture)
		return spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
	work = new_work(run_wait, 0);
	work->to = event->stream;
	work->value = event->place;
	return queue_work(stream, work);
}

CUresult cuEventQuery(CUevent event)
{
	CALL(NEEDS_HEALTH);
	struct capture *capture = capture_numbered(event->capture_id);

	REQUIRE(!event->destroyed, INVALID_HANDLE);
	if (capture)
		return spoil(capture, CUDA_ERROR_CAPTURED_EVENT);
	REQUIRE(!event->capture_id, CAPTURED_EVENT);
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
