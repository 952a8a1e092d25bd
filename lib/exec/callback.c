// SPDX-License-Identifier: MIT
/*
 * Host calls and tasks. CUDA never runs a host function once the context has faulted, so each is
 * followed by an event, which the executor's courier thread polls. The courier runs a task when its
 * event is reached, and a call only if that has become impossible. Whoever first takes a call off
 * the list of unclaimed ones makes it. The driver is given a call's number and not its address, so
 * that it finds nothing if it comes second.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "exec/stream.h"

#define SHORTEST_NAP_NS (10 * NS_PER_US)
#define LONGEST_NAP_NS NS_PER_MS

struct callback {
	struct ferry_list link; /* in the courier's list, which only the courier shortens */
	struct ferry_list unclaimed;
	uintptr_t number;
	struct ferry_stream *stream;
	void *event;
	enum ferry_code (*function)(const struct ferry_status *failure, void *context,
				    struct ferry_status *why);
	void (*task)(const struct ferry_status *failure, void *context);
	void *context;
	atomic_bool called;
};

struct ferry_courier {
	struct ferry_executor *executor;
	pthread_t thread;
	pthread_cond_t woken;
	struct ferry_list callbacks;
	uint64_t round, last_news;
	bool stopping;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards every list and courier here */
static struct ferry_list unclaimed_calls = FERRY_LIST_INIT(unclaimed_calls);
static uintptr_t last_number;
static __thread bool on_courier;

static void start_afresh(void)
{
	pthread_mutex_init(&lock, NULL);
	ferry_list_init(&unclaimed_calls);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, start_afresh);
}

bool ferry_on_courier(void)
{
	return on_courier;
}

static const struct ferry_status *failure_of(const struct ferry_stream *stream)
{
	return stream->failed ? &stream->failure : NULL;
}

static struct callback *claim(uintptr_t number)
{
	struct callback *call;

	pthread_mutex_lock(&lock);
	ferry_list_for_each(call, &unclaimed_calls, unclaimed)
		if (call->number == number)
			break;
	if (call)
		ferry_list_remove(&call->unclaimed);
	pthread_mutex_unlock(&lock);
	return call;
}

static void claim_and_call(void *number)
{
	struct callback *call = claim((uintptr_t)number);
	struct ferry_status cause = { .source = FERRY_SOURCE_APPLICATION };
	enum ferry_code code;

	if (!call)
		return;
	code = call->function(failure_of(call->stream), call->context, &cause);
	if (code) {
		cause.code = code;
		cause.message[sizeof(cause.message) - 1] = '\0';
		if (!*cause.message)
			ferry_status_append(&cause, "it returned %s", ferry_code_name(code));
		ferry_status_prefix(&cause, "a host call on %s", call->stream->name);
		ferry_stream_fail(call->stream, &cause);
	}
	call->stream->calls--;
	call->called = true;
}

/* Returns whether the callback has run. */
static bool deliver(struct ferry_executor *executor, struct callback *callback)
{
	struct ferry_stream *stream = callback->stream;
	struct ferry_status cause;
	bool reached;

	if (executor->ops.stream->event_poll(executor, callback->event, &reached, &cause)) {
		ferry_status_prefix(&cause, "running %s on %s", stream->name, executor->name);
		ferry_stream_fail(stream, &cause);
	} else if (!reached) {
		return false;
	}
	if (callback->task) {
		callback->task(failure_of(stream), callback->context);
		return true;
	}
	if (!callback->called && stream->failed)
		claim_and_call((void *)callback->number);
	return callback->called;
}

static void discard(struct callback *callback)
{
	struct ferry_stream *stream = callback->stream;

	ferry_owner(stream)->ops.stream->event_destroy(ferry_owner(stream), callback->event);
	free(callback);
	stream->callbacks--;
}

/* Drops the lock around each callback. Those behind one that must wait are not looked at. */
static void go_round(struct ferry_courier *courier)
{
	struct ferry_list *at = courier->callbacks.next;

	courier->round++;
	while (at != &courier->callbacks) {
		struct callback *callback = container_of(at, struct callback, link);
		bool delivered = false;

		if (callback->stream->stalled_in_round != courier->round) {
			pthread_mutex_unlock(&lock);
			delivered = deliver(courier->executor, callback);
			pthread_mutex_lock(&lock);
		}
		at = at->next;
		if (!delivered) {
			callback->stream->stalled_in_round = courier->round;
			continue;
		}
		ferry_list_remove(&callback->link);
		courier->last_news = ferry_now();
		pthread_mutex_unlock(&lock);
		discard(callback);
		pthread_mutex_lock(&lock);
	}
}

static void *run_courier(void *argument)
{
	struct ferry_courier *courier = argument;

	on_courier = true;
	pthread_mutex_lock(&lock);
	while (!courier->stopping) {
		uint64_t quiet_ns = ferry_now() - courier->last_news;

		if (ferry_list_empty(&courier->callbacks))
			pthread_cond_wait(&courier->woken, &lock);
		else
			ferry_cond_wait_until(&courier->woken, &lock,
					      ferry_deadline(MIN(SHORTEST_NAP_NS + quiet_ns / 16,
								 LONGEST_NAP_NS)));
		go_round(courier);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static enum ferry_code start_courier(struct ferry_executor *executor, struct ferry_status *why)
{
	struct ferry_courier *courier = calloc(1, sizeof(*courier));
	enum ferry_code code;

	if (!courier)
		return ferry_fail_no_memory(why, "the executor's thread");
	courier->executor = executor;
	pthread_cond_init(&courier->woken, NULL);
	ferry_list_init(&courier->callbacks);
	code = ferry_thread_start(&courier->thread, "ferry-courier", run_courier, courier, why);
	if (code)
		free(courier);
	else
		executor->courier = courier;
	return code;
}

void ferry_courier_stop(struct ferry_executor *executor)
{
	struct ferry_courier *courier = executor->courier;

	if (!courier)
		return;
	pthread_mutex_lock(&lock);
	courier->stopping = true;
	pthread_cond_signal(&courier->woken);
	pthread_mutex_unlock(&lock);
	pthread_join(courier->thread, NULL);
	pthread_cond_destroy(&courier->woken);
	free(courier);
}

static enum ferry_code prepare(const struct callback *wanted, struct callback **callback,
			       struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(wanted->stream);
	enum ferry_code code = FERRY_OK;
	struct callback *made;

	pthread_mutex_lock(&executor->lock);
	if (!executor->courier)
		code = start_courier(executor, why);
	pthread_mutex_unlock(&executor->lock);
	if (code)
		return code;
	made = malloc(sizeof(*made));
	if (!made)
		return ferry_fail_no_memory(why, "a callback");
	*made = *wanted;
	code = executor->ops.stream->event_create(executor, false, &made->event, why);
	if (code) {
		free(made);
		return code;
	}
	made->stream->callbacks++;
	*callback = made;
	return FERRY_OK;
}

static enum ferry_code queue_call(struct callback *call, struct ferry_status *why)
{
	call->stream->calls++;
	pthread_mutex_lock(&lock);
	call->number = ++last_number;
	ferry_list_append(&unclaimed_calls, &call->unclaimed);
	pthread_mutex_unlock(&lock);
	return ferry_owner(call->stream)
		->ops.stream->call(call->stream, claim_and_call, (void *)call->number, why);
}

/* Returns false if it is too late, because the call has begun. */
static bool withdraw(struct callback *callback)
{
	if (callback->function) {
		if (!claim(callback->number))
			return false;
		callback->stream->calls--;
	}
	discard(callback);
	return true;
}

static enum ferry_code queue(const struct callback *wanted, struct ferry_status *why)
{
	struct ferry_stream *stream = wanted->stream;
	struct ferry_executor *executor = ferry_owner(stream);
	enum ferry_code code = ferry_stream_live(stream, "a callback", why);
	struct callback *callback;
	struct ferry_status cause;

	if (code)
		return code;
	if (!wanted->function && !wanted->task)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the callback is NULL");
	code = prepare(wanted, &callback, why);
	if (code)
		return ferry_while(code, why, "queuing a callback on %s", stream->name);
	if ((callback->function && queue_call(callback, &cause)) ||
	    executor->ops.stream->record(stream, callback->event, &cause)) {
		ferry_status_prefix(&cause, "queuing a callback on %s", stream->name);
		if (withdraw(callback))
			return ferry_stream_broke(stream, &cause, why);
		ferry_stream_fail(stream, &cause);
	}
	pthread_mutex_lock(&lock);
	ferry_list_append(&executor->courier->callbacks, &callback->link);
	executor->courier->last_news = ferry_now();
	pthread_cond_signal(&executor->courier->woken);
	pthread_mutex_unlock(&lock);
	return FERRY_OK;
}

enum ferry_code ferry_stream_call(struct ferry_stream *stream,
				  enum ferry_code (*function)(const struct ferry_status *failure,
							      void *context,
							      struct ferry_status *why),
				  void *context, struct ferry_status *why)
{
	return queue(
		&(struct callback){ .stream = stream, .function = function, .context = context },
		why);
}

enum ferry_code ferry_stream_notify(struct ferry_stream *stream,
				    void (*task)(const struct ferry_status *failure, void *context),
				    void *context, struct ferry_status *why)
{
	return queue(&(struct callback){ .stream = stream, .task = task, .context = context }, why);
}
