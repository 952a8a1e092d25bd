// SPDX-License-Identifier: MIT
/*
 * A record names the CUDA call that queued its work. That call was made inside one of Ferry's spans,
 * which names the stream; a ring holds the pair until the record comes.
 */
#include "math/cupti/records.h"

#include <stdatomic.h>
#include <stdio.h>

#define RING_SIZE (1u << 18)
#define MAX_DEPTH 8

/* The call's number in the upper half, and the stream's in the lower. */
static _Atomic uint64_t ring[RING_SIZE];

static atomic_uint profiles;

/* The spans that the thread is inside of. */
static _Thread_local struct {
	unsigned int profile, depth;
	struct {
		uint64_t id, stream;
	} spans[MAX_DEPTH];
} inside;

void ferry_cupti_forget_spans(void)
{
	profiles++;
}

static void enter_span(const struct ferry_span *span, void *context)
{
	if (inside.profile != profiles) {
		inside.profile = profiles;
		inside.depth = 0;
	}
	if (!span->stream || span->track || inside.depth == MAX_DEPTH)
		return;
	inside.spans[inside.depth].id = span->id;
	inside.spans[inside.depth++].stream = span->stream;
}

static void leave_span(const struct ferry_span *span, void *context)
{
	if (inside.depth && inside.spans[inside.depth - 1].id == span->id)
		inside.depth--;
}

const struct ferry_listener_options ferry_cupti_listener = { sizeof(ferry_cupti_listener),
							     enter_span, leave_span };

void CUPTIAPI ferry_cupti_note_call(void *context, CUpti_CallbackDomain domain, CUpti_CallbackId id,
				    const void *data)
{
	uint64_t call = ((const CUpti_CallbackData *)data)->correlationId;

	if (inside.profile == profiles && inside.depth &&
	    inside.spans[inside.depth - 1].stream <= UINT32_MAX)
		ring[call % RING_SIZE] = call << 32 | inside.spans[inside.depth - 1].stream;
}

static void emit(struct ferry_span span, uint32_t gpu, uint32_t cuda_stream, uint32_t call)
{
	uint64_t noted = ring[call % RING_SIZE];
	char track[64];

	/* A forced flush also gives work that has not finished. */
	if (!span.start_ns || span.end_ns < span.start_ns)
		return;
	snprintf(track, sizeof(track), "GPU %u, CUDA stream %u", gpu, cuda_stream);
	span.size = sizeof(span);
	span.track = track;
	span.device = (struct ferry_device){ FERRY_PLATFORM_CUDA, gpu };
	span.stream = noted >> 32 == call ? (uint32_t)noted : 0;
	ferry_trace_emit(&span);
}

/* Every kind of record has these fields, each in a place of its own. */
#define EMIT(record, ...)                                      \
	emit((struct ferry_span){ .start_ns = (record)->start, \
				  .end_ns = (record)->end,     \
				  __VA_ARGS__ },               \
	     (record)->deviceId, (record)->streamId, (record)->correlationId)

static void emit_kernel(const CUpti_ActivityKernel9 *kernel)
{
	char shape[128];

	snprintf(shape, sizeof(shape), "grid %dx%dx%d, block %dx%dx%d", kernel->gridX,
		 kernel->gridY, kernel->gridZ, kernel->blockX, kernel->blockY, kernel->blockZ);
	EMIT(kernel, .category = "gpu kernel", .name = kernel->name ?: "kernel", .detail = shape);
}

static const char *direction_of(uint8_t kind)
{
	switch (kind) {
	case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
		return "host to device";
	case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
		return "device to host";
	case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
		return "device to device";
	case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
		return "host to host";
	default:
		return "copy";
	}
}

/* These are CUPTI 12.0's records. Later versions keep their fields and add more behind. */
void ferry_cupti_emit(const CUpti_Activity *record)
{
	const CUpti_ActivityMemcpyPtoP4 *crossing = (const void *)record;
	const CUpti_ActivityMemcpy5 *copy = (const void *)record;
	const CUpti_ActivityMemset4 *fill = (const void *)record;

	if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
		emit_kernel((const void *)record);
	else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
		EMIT(copy, .category = "gpu copy", .name = direction_of(copy->copyKind),
		     .bytes = copy->bytes);
	else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY2)
		EMIT(crossing, .category = "gpu copy", .name = "GPU to GPU",
		     .bytes = crossing->bytes);
	else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
		EMIT(fill, .category = "gpu fill", .name = "fill", .bytes = fill->bytes);
}
