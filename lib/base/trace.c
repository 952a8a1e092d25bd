// SPDX-License-Identifier: MIT
/*
 * The process's trace listeners. They sit in a fixed table, so that a span reaches them under no
 * lock: a caller counts itself into a slot and then looks whether it is active, and a remover
 * does the opposite.
 */
#include "base/trace.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"

#define MAX_LISTENERS 16

struct ferry_listener {
	bool taken;
	atomic_bool active;
	atomic_uint callers;
	struct ferry_listener_options options;
	void (*release)(void *context);
};

atomic_uint ferry_listener_count;
static struct ferry_listener listeners[MAX_LISTENERS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t last_span_id;
static __thread bool in_listener;

static enum ferry_code take_slot(const struct ferry_listener_options *options,
				 struct ferry_listener **slot, struct ferry_status *why)
{
	*slot = NULL;
	for (struct ferry_listener *at = listeners; at < listeners + MAX_LISTENERS; at++) {
		if (!at->taken)
			*slot = *slot ? *slot : at;
		else if (at->options.begin == options->begin && at->options.end == options->end &&
			 at->options.context == options->context)
			return ferry_fail(why, FERRY_ALREADY_EXISTS,
					  "that trace listener is already listening");
	}
	if (!*slot)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "there are already %d trace listeners", MAX_LISTENERS);
	(*slot)->taken = true;
	(*slot)->options = *options;
	return FERRY_OK;
}

enum ferry_code ferry_listener_add(const struct ferry_listener_options *options,
				   void (*release)(void *context), struct ferry_listener **listener,
				   struct ferry_status *why)
{
	struct ferry_listener *slot;
	enum ferry_code code;

	pthread_mutex_lock(&table_lock);
	code = take_slot(options, &slot, why);
	if (!code) {
		slot->release = release;
		slot->active = true;
		ferry_listener_count++;
		*listener = slot;
	}
	pthread_mutex_unlock(&table_lock);
	return code;
}

enum ferry_code ferry_trace_listen(const struct ferry_listener_options *options,
				   struct ferry_listener **listener, struct ferry_status *why)
{
	struct ferry_listener_options own;
	enum ferry_code code =
		ferry_options_read(&own, sizeof(own), options, "ferry_listener_options", why);

	if (code)
		return code;
	if (!own.begin && !own.end)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a trace listener needs a begin or an end function");
	return ferry_listener_add(&own, NULL, listener, why);
}

void ferry_listener_remove(struct ferry_listener *listener)
{
	const struct timespec pause = ferry_timespec(50 * NS_PER_US);

	if (!listener || !atomic_exchange(&listener->active, false))
		return;
	ferry_listener_count--;
	while (listener->callers)
		nanosleep(&pause, NULL);
	if (listener->release)
		listener->release(listener->options.context);
	pthread_mutex_lock(&table_lock);
	listener->taken = false;
	pthread_mutex_unlock(&table_lock);
}

/*
 * Listeners always see this version's whole struct, whatever the caller was built with. The calls
 * that take a span return nothing, so only the log can tell that one was refused.
 */
static bool read_span(struct ferry_span *span, const struct ferry_span *given)
{
	struct ferry_status why;

	if (ferry_options_read(span, sizeof(*span), given, "ferry_span", &why)) {
		ferry_log(FERRY_LOG_WARNING, "a span is not traced: %s", why.message);
		return false;
	}
	span->size = sizeof(*span);
	span->category = span->category ? span->category : "";
	span->name = span->name ? span->name : "";
	return true;
}

static void tell(const struct ferry_span *given, bool ended)
{
	struct ferry_span span;

	if (!ferry_tracing() || in_listener || !read_span(&span, given))
		return;
	if (!ended) {
		span.end_ns = 0;
		span.status = NULL;
	}
	in_listener = true;
	for (struct ferry_listener *at = listeners; at < listeners + MAX_LISTENERS; at++) {
		if (!at->active)
			continue;
		at->callers++;
		if (at->active && (ended ? at->options.end : at->options.begin))
			(ended ? at->options.end : at->options.begin)(&span, at->options.context);
		at->callers--;
	}
	in_listener = false;
}

bool ferry_trace_enabled(void)
{
	return ferry_tracing();
}

uint64_t ferry_trace_now(void)
{
	return ferry_now();
}

void ferry_trace_begin(struct ferry_span *span)
{
	span->id = ++last_span_id;
	span->start_ns = ferry_now();
	tell(span, false);
}

void ferry_trace_end(struct ferry_span *span, const struct ferry_status *status)
{
	span->end_ns = ferry_now();
	span->status = status && status->code ? status : NULL;
	tell(span, true);
}

void ferry_trace_emit(const struct ferry_span *span)
{
	struct ferry_span numbered;

	if (!read_span(&numbered, span))
		return;
	numbered.id = ++last_span_id;
	tell(&numbered, false);
	tell(&numbered, true);
}

/* The threads that were inside a listener are not in the child. */
static void forget_callers(void)
{
	pthread_mutex_init(&table_lock, NULL);
	for (size_t i = 0; i < MAX_LISTENERS; i++)
		listeners[i].callers = 0;
}

__attribute__((constructor)) static void start_tracing(void)
{
	const char *path = secure_getenv("FERRY_TRACE");
	struct ferry_listener *listener;
	struct ferry_status why;

	pthread_atfork(NULL, NULL, forget_callers);
	if (path && *path && ferry_trace_to_file(path, &listener, &why))
		ferry_log(FERRY_LOG_WARNING, "FERRY_TRACE: %s", why.message);
}

/* As late as can be, because other libraries emit their last spans from their own destructors. */
__attribute__((destructor(101))) static void finish_tracing(void)
{
	for (size_t i = 0; i < MAX_LISTENERS && !in_listener; i++)
		if (listeners[i].release)
			ferry_listener_remove(&listeners[i]);
}
