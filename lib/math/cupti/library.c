// SPDX-License-Identifier: MIT
/* Turns CUPTI on and off, and lends it the buffers for its records. */
#include <stdlib.h>

#include "math/cupti/records.h"
#include "math/profile.h"

#define BUFFER_BYTES (1 << 20)

/* clang-format off */
#define CALLS(X) \
	X(GetResultString) X(Subscribe) X(Unsubscribe) X(EnableDomain) \
	X(ActivityRegisterTimestampCallback) X(ActivityRegisterCallbacks) X(ActivityEnable) \
	X(ActivityDisable) X(ActivityFlushAll) X(ActivityGetNextRecord) \
	X(ActivityGetNumDroppedRecords)
/* clang-format on */

static struct cupti {
#define DECLARE(name) __typeof__(cupti##name) *(name);
	CALLS(DECLARE)
#undef DECLARE
} cupti;

static const CUpti_ActivityKind kinds[] = {
	CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
	CUPTI_ACTIVITY_KIND_MEMCPY,
	CUPTI_ACTIVITY_KIND_MEMCPY2,
	CUPTI_ACTIVITY_KIND_MEMSET,
};

static CUpti_SubscriberHandle subscriber;
static struct ferry_listener *listener;

static void check(struct ferry_call *call, const char *function, CUptiResult result)
{
	const char *text = "a failure";

	if (result == CUPTI_SUCCESS)
		return;
	if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
		text = "another profiler holds CUPTI";
	else
		cupti.GetResultString(result, &text);
	ferry_call_library_failed(call, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_CUPTI, result,
				  function, text);
}

#define CUPTI(call, name, ...) \
	(ferry_call_ok(call) ? check(call, "cupti" #name, cupti.name(__VA_ARGS__)) : (void)0)

static void bind_cupti(struct ferry_call *call)
{
	static const struct ferry_symbol symbols[] = {
#define SYMBOL(name) { "cupti" #name, offsetof(struct cupti, name) },
		CALLS(SYMBOL)
#undef SYMBOL
	};

	ferry_call_step(call, ferry_library_bind, FERRY_LIBRARY_CUPTI, symbols, ARRAY_SIZE(symbols),
			&cupti);
}

const struct ferry_backend ferry_cupti_backend = { .bind = bind_cupti };

/* Without a buffer CUPTI drops records, and counts them. */
static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *bytes, size_t *max_records)
{
	*buffer = malloc(BUFFER_BYTES);
	*bytes = *buffer ? BUFFER_BYTES : 0;
	*max_records = 0;
}

static void CUPTIAPI read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
				 size_t filled_bytes)
{
	CUpti_Activity *record = NULL;

	while (filled_bytes &&
	       cupti.ActivityGetNextRecord(buffer, filled_bytes, &record) == CUPTI_SUCCESS)
		ferry_cupti_emit(record);
	free(buffer);
}

static void disable(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		cupti.ActivityDisable(kinds[i]);
}

static void unsubscribe(void)
{
	cupti.Unsubscribe(subscriber);
	ferry_listener_remove(listener);
	listener = NULL;
}

void ferry_cupti_start(struct ferry_call *call)
{
	/* First, so that another profiler's settings are left alone. */
	CUPTI(call, Subscribe, &subscriber, ferry_cupti_note_call, NULL);
	if (!ferry_call_ok(call))
		return;
	ferry_cupti_forget_spans();
	ferry_call_step(call, ferry_trace_listen, &ferry_cupti_listener, &listener);
	CUPTI(call, EnableDomain, true, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
	CUPTI(call, EnableDomain, true, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API);
	CUPTI(call, ActivityRegisterTimestampCallback, ferry_trace_now);
	CUPTI(call, ActivityRegisterCallbacks, lend_buffer, read_buffer);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		CUPTI(call, ActivityEnable, kinds[i]);
	if (!ferry_call_ok(call)) {
		disable();
		unsubscribe();
	}
}

static void flush(struct ferry_call *call, uint32_t flags)
{
	size_t dropped = 0;

	CUPTI(call, ActivityFlushAll, flags);
	CUPTI(call, ActivityGetNumDroppedRecords, NULL, 0, &dropped);
	if (dropped)
		ferry_call_fail(call, FERRY_DATA_LOSS, "CUPTI has dropped %zu records", dropped);
}

void ferry_cupti_flush(struct ferry_call *call)
{
	flush(call, 0);
}

void ferry_cupti_stop(struct ferry_call *call)
{
	disable();
	flush(call, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
	unsubscribe();
}
