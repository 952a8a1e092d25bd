// SPDX-License-Identifier: GPL-2.0-only
/*
 * Copies and fills. Addresses are checked when the work is queued, and again when it runs. As in
 * the real driver, a pageable source is read at once, and a pageable destination blocks the call.
 */
#include "inside.h"

enum pageable_side {
	NEITHER,
	SOURCE,
	DESTINATION
};

static void run_copy(const struct work *work)
{
	void *to = work->to;
	const void *from = work->from ? work->from : work->payload;

	if (work->value != DESTINATION)
		to = translate_or_fault(to, work->bytes, true);
	if (work->value != SOURCE)
		from = translate_or_fault(from, work->bytes, false);
	if (!to || !from)
		return;
	pthread_mutex_unlock(&driver.lock);
	memcpy(to, from, work->bytes);
	pthread_mutex_lock(&driver.lock);
}

static CUresult copy(void *to, const void *from, size_t bytes, enum pageable_side pageable,
		     CUstream stream)
{
	bool read_now = pageable == SOURCE && !is_capturing(stream);
	struct work *work;
	CUresult result;

	if (!bytes)
		return CUDA_SUCCESS;
	REQUIRE(to && (pageable == DESTINATION || translate(to, bytes, true)), INVALID_VALUE);
	REQUIRE(from && (pageable == SOURCE || translate(from, bytes, false)), INVALID_VALUE);
	work = new_work(run_copy, read_now ? bytes : 0);
	if (read_now)
		memcpy(work->payload, from, bytes);
	else
		work->from = from;
	work->to = to;
	work->bytes = bytes;
	work->value = pageable;
	result = queue_work(stream, work);
	return result || pageable != DESTINATION || is_capturing(stream) ? result :
									   drain_stream(stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return copy((void *)to, from, bytes, is_pageable(from) ? SOURCE : NEITHER, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return copy(to, (void *)from, bytes, is_pageable(to) ? DESTINATION : NEITHER, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return copy((void *)to, (void *)from, bytes, NEITHER, stream);
}

/* Only from the host, and only planes of one row that follow each other. */
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *planes, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	size_t width = planes->WidthInBytes;

	REQUIRE(width && planes->srcPitch >= width && planes->dstPitch >= width, INVALID_VALUE);
	REQUIRE(planes->srcMemoryType == CU_MEMORYTYPE_HOST &&
			planes->dstMemoryType == CU_MEMORYTYPE_DEVICE && planes->Height == 1 &&
			planes->srcPitch * planes->srcHeight == width &&
			planes->dstPitch * planes->dstHeight == width,
		NOT_SUPPORTED);
	return copy((void *)planes->dstDevice, planes->srcHost, width * planes->Depth,
		    is_pageable(planes->srcHost) ? SOURCE : NEITHER, stream);
}

static void run_store(const struct work *work)
{
	uint32_t *word = translate_or_fault(work->to, sizeof(*word), true);

	if (word)
		__atomic_store_n(word, work->value, __ATOMIC_RELEASE);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr to, cuuint32_t value, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	struct work *work;

	REQUIRE(!(to % sizeof(value)) && translate((void *)to, sizeof(value), true), INVALID_VALUE);
	work = new_work(run_store, 0);
	work->to = (void *)to;
	work->value = value;
	return queue_work(stream, work);
}

static void run_fill(const struct work *work)
{
	char *to = translate_or_fault(work->to, work->bytes, true);
	size_t done = work->block.x;

	if (!to)
		return;
	memcpy(to, &work->value, done);
	for (; done < work->bytes; done *= 2)
		memcpy(to + done, to, MIN(done, work->bytes - done));
}

static CUresult fill(CUdeviceptr to, uint32_t pattern, size_t width, size_t count, CUstream stream)
{
	struct work *work;

	if (!count)
		return CUDA_SUCCESS;
	REQUIRE(!(to % width) && translate((void *)to, count * width, true), INVALID_VALUE);
	work = new_work(run_fill, 0);
	work->to = (void *)to;
	work->bytes = count * width;
	work->value = pattern;
	work->block.x = width;
	return queue_work(stream, work);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char pattern, size_t count, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return fill(to, pattern, sizeof(pattern), count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short pattern, size_t count, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return fill(to, pattern, sizeof(pattern), count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned int pattern, size_t count, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return fill(to, pattern, sizeof(pattern), count, stream);
}
