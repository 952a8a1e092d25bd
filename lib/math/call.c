// SPDX-License-Identifier: MIT
/* A call's failure, its scratch memory, its span, and the way into its library. */
#include "math/call.h"

#include <ferry/graph.h>
#include <ferry/trace.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "math/check.h"
#include "math/session.h"

/* This handle and NULL name the stream that waits for every blocking one, captured or not. */
#define LEGACY_STREAM 1

void ferry_call_begin(struct ferry_call *call, const char *name, struct ferry_stream *stream)
{
	/* The message is long, and is written only on failure. */
	memset(call, 0, offsetof(struct ferry_call, status.message));
	call->name = name;
	call->stream = stream;
	call->element = &ferry_elements[ELEMENT_F32];
}

void ferry_call_fail_from(struct ferry_call *call, enum ferry_code code, enum ferry_source source,
			  int native, const char *format, ...)
{
	va_list values;

	if (!ferry_call_ok(call))
		return;
	call->status.code = code;
	call->status.source = source;
	call->status.native = native;
	va_start(values, format);
	vsnprintf(call->status.message, sizeof(call->status.message), format, values);
	va_end(values);
}

void ferry_call_library_failed(struct ferry_call *call, enum ferry_code code,
			       enum ferry_source source, int native, const char *function,
			       const char *text)
{
	if (ferry_call_ok(call))
		call->breaks_stream = code == FERRY_INTERNAL;
	ferry_call_fail_from(call, code, source, native, "%s: %s (%d)", function, text, native);
}

enum ferry_code ferry_out_of_memory(struct ferry_status *why)
{
	*why = (struct ferry_status){ FERRY_RESOURCE_EXHAUSTED, .message = "out of host memory" };
	return FERRY_RESOURCE_EXHAUSTED;
}

void *ferry_call_alloc(struct ferry_call *call, size_t count, size_t size)
{
	void *memory = ferry_call_ok(call) ? calloc(count, size) : NULL;

	if (!memory && ferry_call_ok(call))
		ferry_out_of_memory(&call->status);
	return memory;
}

struct ferry_buffer ferry_call_scratch(struct ferry_call *call, size_t bytes)
{
	struct ferry_buffer taken = { 0 };

	if (!bytes)
		return taken;
	if (!call->scratch)
		ferry_call_step(call, ferry_scratch_create, call->stream, call->scratch_limit_bytes,
				&call->scratch);
	ferry_call_step(call, ferry_scratch_take, call->scratch, bytes, &taken);
	return taken;
}

void ferry_call_refuse_capture(struct ferry_call *call, const char *what)
{
	if (ferry_stream_capturing(call->stream))
		ferry_call_fail(call, FERRY_FAILED_PRECONDITION,
				"the stream is being captured, and %s cannot be part of a graph",
				what);
}

static void put_name_in_front(struct ferry_call *call)
{
	static const char ellipsis[] = "...";
	char text[sizeof(call->status.message)];

	if (snprintf(text, sizeof(text), "%s: %s", call->name, call->status.message) >=
	    (int)sizeof(text))
		memcpy(text + sizeof(text) - sizeof(ellipsis), ellipsis, sizeof(ellipsis));
	memcpy(call->status.message, text, sizeof(text));
}

enum ferry_code ferry_call_end(struct ferry_call *call, struct ferry_status *why)
{
	if (ferry_call_ok(call))
		return FERRY_OK;
	put_name_in_front(call);
	if (call->breaks_stream && call->stream)
		ferry_stream_fail(call->stream, &call->status);
	if (why)
		*why = call->status;
	return call->status.code;
}

static void work_in_session(struct ferry_call *call, enum ferry_library library,
			    ferry_call_fn *work, void *arguments)
{
	struct ferry_executor *executor = ferry_stream_executor(call->stream);

	if (ferry_executor_device(executor).platform != FERRY_PLATFORM_CUDA)
		ferry_call_fail(call, FERRY_UNIMPLEMENTED,
				"not implemented on the host platform; it takes a stream on a GPU");
	if ((uintptr_t)ferry_stream_native(call->stream) <= LEGACY_STREAM)
		ferry_call_refuse_capture(call, "work on CUDA's default stream");
	ferry_backend_load(call, library);
	ferry_call_step(call, ferry_executor_enter, executor);
	if (!ferry_call_ok(call))
		return;
	ferry_session_lock(call, library);
	if (ferry_call_ok(call))
		work(call, arguments);
	ferry_scratch_destroy(call->scratch);
	ferry_session_unlock(call);
	ferry_executor_leave(executor);
}

enum ferry_code ferry_call_run(struct ferry_call *call, enum ferry_library library,
			       ferry_call_fn *work, void *arguments, struct ferry_status *why)
{
	struct ferry_span span = { .size = sizeof(span), .name = call->name };
	bool traced = ferry_trace_enabled();
	enum ferry_code code;

	ferry_require(call, call->stream, "the stream is NULL");
	if (!ferry_call_ok(call))
		return ferry_call_end(call, why);
	code = ferry_stream_check(call->stream, why);
	if (code)
		return code;
	if (traced) {
		span.category = ferry_library_name(library);
		span.device = ferry_executor_device(ferry_stream_executor(call->stream));
		span.stream = ferry_stream_id(call->stream);
		ferry_trace_begin(&span);
	}
	work_in_session(call, library, work, arguments);
	code = ferry_call_end(call, why);
	span.detail = call->detail;
	if (traced)
		ferry_trace_end(&span, code ? &call->status : NULL);
	return code;
}
