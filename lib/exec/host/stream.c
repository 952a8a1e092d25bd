// SPDX-License-Identifier: MIT
/*
 * Host streams and events. A stream is a queue with a thread. Each record of an event makes a new
 * mark, so that a stream that follows the event keeps waiting for the record that it saw.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "exec/host/host.h"

struct host_stream {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t woken;
	struct ferry_list queue;
	atomic_size_t unfinished;
	bool closing;
};

struct mark {
	atomic_uint holders;
	pthread_mutex_t lock;
	pthread_cond_t passed;
	_Atomic uint64_t reached_at; /* 0 until then */
};

struct host_event {
	struct mark *mark; /* NULL until it is recorded */
};

struct stream_work {
	struct ferry_host_work work;
	void (*function)(void *context);
	void *context; /* the function's, or a mark, or a hold */
	uint32_t turn;
	uint64_t limit_ns;
};

void ferry_host_work_free(struct ferry_host_work *work)
{
	if (work->drop)
		work->drop(work);
	free(work);
}

static void *run_stream(void *argument)
{
	struct host_stream *host = argument;

	pthread_mutex_lock(&host->lock);
	while (host->unfinished || !host->closing) {
		struct ferry_host_work *work =
			ferry_list_pop(&host->queue, struct ferry_host_work, link);

		if (!work) {
			pthread_cond_wait(&host->woken, &host->lock);
			continue;
		}
		pthread_mutex_unlock(&host->lock);
		work->run(work);
		ferry_host_work_free(work);
		host->unfinished--;
		pthread_mutex_lock(&host->lock);
	}
	pthread_mutex_unlock(&host->lock);
	return NULL;
}

void ferry_host_submit(struct ferry_stream *stream, struct ferry_host_work *work)
{
	struct ferry_host_graph *recording = stream->recording;
	struct host_stream *host = stream->native;

	if (recording) {
		ferry_list_append(&recording->works, &work->link);
		return;
	}
	pthread_mutex_lock(&host->lock);
	ferry_list_append(&host->queue, &work->link);
	host->unfinished++;
	pthread_cond_signal(&host->woken);
	pthread_mutex_unlock(&host->lock);
}

enum ferry_code ferry_host_queue(struct ferry_stream *stream, const struct ferry_host_work *work,
				 size_t bytes, struct ferry_status *why)
{
	struct ferry_host_work *copy = malloc(bytes);

	if (!copy)
		return ferry_fail_no_memory(why, "queued work");
	ferry_host_submit(stream, memcpy(copy, work, bytes));
	return FERRY_OK;
}

static enum ferry_code host_create(struct ferry_stream *stream, struct ferry_status *why)
{
	struct host_stream *host = calloc(1, sizeof(*host));
	enum ferry_code code;

	if (!host)
		return ferry_fail_no_memory(why, "a stream's queue");
	pthread_mutex_init(&host->lock, NULL);
	pthread_cond_init(&host->woken, NULL);
	ferry_list_init(&host->queue);
	code = ferry_thread_start(&host->thread, "ferry-stream", run_stream, host, why);
	if (code) {
		free(host);
		return code;
	}
	stream->native = host;
	stream->priority = 0;
	return FERRY_OK;
}

static void host_destroy(struct ferry_stream *stream)
{
	struct host_stream *host = stream->native;

	pthread_mutex_lock(&host->lock);
	host->closing = true;
	pthread_cond_signal(&host->woken);
	pthread_mutex_unlock(&host->lock);
	pthread_join(host->thread, NULL);
	pthread_cond_destroy(&host->woken);
	pthread_mutex_destroy(&host->lock);
	free(host);
}

static enum ferry_code host_poll(struct ferry_stream *stream, bool *idle, struct ferry_status *why)
{
	*idle = !((struct host_stream *)stream->native)->unfinished;
	return FERRY_OK;
}

static void *context_of(const struct ferry_host_work *work)
{
	return ((const struct stream_work *)work)->context;
}

static void run_call(const struct ferry_host_work *work)
{
	((const struct stream_work *)work)->function(context_of(work));
}

static enum ferry_code host_call(struct ferry_stream *stream, void (*function)(void *),
				 void *context, struct ferry_status *why)
{
	struct stream_work queued = { { .run = run_call }, function, context };

	return ferry_host_queue(stream, &queued.work, sizeof(queued), why);
}

static void run_hold(const struct ferry_host_work *work)
{
	const struct stream_work *queued = (const struct stream_work *)work;
	const struct timespec nap = ferry_timespec(10 * NS_PER_US);
	uint64_t deadline = ferry_deadline(queued->limit_ns);
	struct ferry_hold *hold = queued->context;

	while ((int32_t)(hold->released - queued->turn) < 0) {
		if (!ferry_time_left(deadline)) {
			hold->expired = queued->turn;
			return;
		}
		nanosleep(&nap, NULL);
	}
}

static enum ferry_code host_hold(struct ferry_stream *stream, struct ferry_hold *hold,
				 uint32_t turn, uint64_t limit_ns, struct ferry_status *why)
{
	struct stream_work queued = { { .run = run_hold }, NULL, hold, turn, limit_ns };

	return ferry_host_queue(stream, &queued.work, sizeof(queued), why);
}

static void put_mark(struct mark *mark)
{
	if (!mark || --mark->holders)
		return;
	pthread_cond_destroy(&mark->passed);
	pthread_mutex_destroy(&mark->lock);
	free(mark);
}

static void drop_mark(struct ferry_host_work *work)
{
	put_mark(context_of(work));
}

static enum ferry_code queue_with_mark(struct ferry_stream *stream, struct mark *mark,
				       void (*run)(const struct ferry_host_work *work),
				       struct ferry_status *why)
{
	struct stream_work queued = { .work = { .run = run, .drop = drop_mark }, .context = mark };
	enum ferry_code code;

	mark->holders++;
	code = ferry_host_queue(stream, &queued.work, sizeof(queued), why);
	if (code)
		mark->holders--;
	return code;
}

static enum ferry_code host_event_create(struct ferry_executor *executor, bool timed, void **event,
					 struct ferry_status *why)
{
	*event = calloc(1, sizeof(struct host_event));
	return *event ? FERRY_OK : ferry_fail_no_memory(why, "an event");
}

static void host_event_destroy(struct ferry_executor *executor, void *event)
{
	put_mark(((struct host_event *)event)->mark);
	free(event);
}

static void pass_mark(const struct ferry_host_work *work)
{
	struct mark *mark = context_of(work);

	pthread_mutex_lock(&mark->lock);
	mark->reached_at = ferry_now();
	pthread_cond_broadcast(&mark->passed);
	pthread_mutex_unlock(&mark->lock);
}

static enum ferry_code host_record(struct ferry_stream *stream, void *native,
				   struct ferry_status *why)
{
	struct host_event *event = native;
	enum ferry_code code;
	struct mark *mark;

	if (stream->recording)
		return FERRY_OK;
	mark = malloc(sizeof(*mark));
	if (!mark)
		return ferry_fail_no_memory(why, "an event's record");
	*mark = (struct mark){ 1, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
	code = queue_with_mark(stream, mark, pass_mark, why);
	if (code) {
		free(mark);
		return code;
	}
	put_mark(event->mark);
	event->mark = mark;
	return FERRY_OK;
}

static void await_mark(const struct ferry_host_work *work)
{
	struct mark *mark = context_of(work);

	pthread_mutex_lock(&mark->lock);
	while (!mark->reached_at)
		pthread_cond_wait(&mark->passed, &mark->lock);
	pthread_mutex_unlock(&mark->lock);
}

static enum ferry_code host_follow(struct ferry_stream *stream, void *event,
				   struct ferry_status *why)
{
	struct mark *mark = ((struct host_event *)event)->mark;

	if (stream->recording || !mark || mark->reached_at)
		return FERRY_OK;
	return queue_with_mark(stream, mark, await_mark, why);
}

static enum ferry_code host_event_poll(struct ferry_executor *executor, void *event, bool *reached,
				       struct ferry_status *why)
{
	struct mark *mark = ((struct host_event *)event)->mark;

	*reached = !mark || mark->reached_at;
	return FERRY_OK;
}

static enum ferry_code host_elapsed(struct ferry_executor *executor, void *start, void *stop,
				    uint64_t *ns, struct ferry_status *why)
{
	*ns = ((struct host_event *)stop)->mark->reached_at -
	      ((struct host_event *)start)->mark->reached_at;
	return FERRY_OK;
}

const struct ferry_stream_ops ferry_host_streams = {
	.create = host_create,
	.destroy = host_destroy,
	.poll = host_poll,
	.call = host_call,
	.hold = host_hold,
	.event_create = host_event_create,
	.event_destroy = host_event_destroy,
	.record = host_record,
	.follow = host_follow,
	.event_poll = host_event_poll,
	.elapsed = host_elapsed,
};
