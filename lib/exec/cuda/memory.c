// SPDX-License-Identifier: MIT
/* GPU memory, the executor's pool, and queued copies and fills. */
#include "exec/cuda/driver.h"

/* Below this the driver has the compute engine do a plain copy from the host. */
#define COPY_ENGINE_BYTES (32 * KIB)

static enum ferry_code cuda_alloc(struct ferry_executor *executor, enum ferry_space space,
				  size_t bytes, void **data, struct ferry_status *why)
{
	enum ferry_code code;
	CUdeviceptr address;

	if (space == FERRY_SPACE_PINNED)
		return CUDA_CALL(executor, why, MemHostAlloc, data, bytes,
				 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
	if (space == FERRY_SPACE_MANAGED)
		code = CUDA_CALL(executor, why, MemAllocManaged, &address, bytes,
				 CU_MEM_ATTACH_GLOBAL);
	else
		code = CUDA_CALL(executor, why, MemAlloc, &address, bytes);
	if (!code)
		*data = (void *)address;
	return code;
}

static enum ferry_code cuda_pin(struct ferry_executor *executor, void *data, size_t bytes,
				uint32_t flags, struct ferry_status *why)
{
	return CUDA_CALL(executor, why, MemHostRegister, data, bytes,
			 CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
				 (flags & FERRY_PIN_READ_ONLY ? CU_MEMHOSTREGISTER_READ_ONLY : 0));
}

static void cuda_free(struct ferry_executor *executor, enum ferry_buffer_kind kind, void *data)
{
	if (kind == FERRY_BUFFER_PINNED)
		CUDA_RELEASE(executor, MemFreeHost, data);
	else if (kind == FERRY_BUFFER_REGISTERED)
		CUDA_RELEASE(executor, MemHostUnregister, data);
	else
		CUDA_RELEASE(executor, MemFree, ferry_cuda_address(data));
}

static enum ferry_code cuda_locate(struct ferry_buffer buffer, enum ferry_space *space,
				   struct ferry_status *why)
{
	struct ferry_pointer pointer;
	enum ferry_code code = ferry_pointer_describe(buffer.data, &pointer, why);

	if (code)
		return code;
	if (pointer.bytes && !ferry_pointer_holds(&pointer, buffer.data, buffer.bytes))
		return ferry_fail(why, FERRY_OUT_OF_RANGE,
				  "it runs past the end of the %zu bytes allocated at %p",
				  pointer.bytes, pointer.base);
	if (pointer.kind == FERRY_POINTER_MANAGED)
		*space = FERRY_SPACE_MANAGED;
	else if (pointer.on_device)
		*space = FERRY_SPACE_DEVICE;
	else
		*space = pointer.kind ? FERRY_SPACE_PINNED : FERRY_SPACE_PAGEABLE;
	return FERRY_OK;
}

static enum ferry_code cuda_free_bytes(struct ferry_executor *executor, uint64_t *bytes,
				       struct ferry_status *why)
{
	size_t available = 0, total;
	enum ferry_code code = CUDA_CALL(executor, why, MemGetInfo, &available, &total);

	*bytes = available;
	return code;
}

/* The executor's own, so that its settings do not touch the default pool, which others use. */
static enum ferry_code create_pool(struct ferry_executor *executor, struct ferry_status *why)
{
	cuuint64_t keep_bytes = executor->options.pool_keep_bytes;
	CUmemPoolProps properties = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = ferry_cuda_location(executor),
	};
	CUmemoryPool pool;
	enum ferry_code code = CUDA_CALL(executor, why, MemPoolCreate, &pool, &properties);

	if (code)
		return code;
	code = CUDA_CALL(executor, why, MemPoolSetAttribute, pool,
			 CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_bytes);
	if (code)
		CUDA_RELEASE(executor, MemPoolDestroy, pool);
	else
		ferry_cuda_of(executor)->pool = pool;
	return code;
}

enum ferry_code ferry_cuda_pool(struct ferry_executor *executor, CUmemoryPool *pool,
				struct ferry_status *why)
{
	struct ferry_cuda *cuda = ferry_cuda_of(executor);
	enum ferry_code code = FERRY_OK;

	if (unlikely(!cuda->pool)) {
		pthread_mutex_lock(&cuda->lock);
		if (!cuda->pool)
			code = create_pool(executor, why);
		pthread_mutex_unlock(&cuda->lock);
	}
	*pool = cuda->pool;
	return code;
}

static enum ferry_code cuda_pool_alloc(struct ferry_stream *stream, size_t bytes, void **data,
				       struct ferry_status *why)
{
	CUdeviceptr address;
	CUmemoryPool pool;
	enum ferry_code code = ferry_cuda_pool(ferry_owner(stream), &pool, why);

	if (!code)
		code = CUDA_CALL(ferry_owner(stream), why, MemAllocFromPoolAsync, &address, bytes,
				 pool, stream->native);
	if (!code)
		*data = (void *)address;
	return code;
}

static enum ferry_code cuda_pool_free(struct ferry_stream *stream, void *data,
				      struct ferry_status *why)
{
	return CUDA_CALL(ferry_owner(stream), why, MemFreeAsync, ferry_cuda_address(data),
			 stream->native);
}

static enum ferry_code cuda_pool_trim(struct ferry_executor *executor, struct ferry_status *why)
{
	CUmemoryPool pool = ferry_cuda_of(executor)->pool;

	return pool ? CUDA_CALL(executor, why, MemPoolTrimTo, pool, 0) : FERRY_OK;
}

/* The driver gives a copy of two planes to the copy engine. @bytes is even. */
static enum ferry_code upload_halves(struct ferry_stream *stream, void *to, const void *from,
				     size_t bytes, struct ferry_status *why)
{
	const CUDA_MEMCPY3D planes = {
		.srcMemoryType = CU_MEMORYTYPE_HOST,
		.srcHost = from,
		.srcPitch = bytes / 2,
		.srcHeight = 1,
		.dstMemoryType = CU_MEMORYTYPE_DEVICE,
		.dstDevice = ferry_cuda_address(to),
		.dstPitch = bytes / 2,
		.dstHeight = 1,
		.WidthInBytes = bytes / 2,
		.Height = 1,
		.Depth = 2,
	};

	return CUDA_CALL(ferry_owner(stream), why, Memcpy3DAsync, &planes, stream->native);
}

/* cuMemcpyAsync() would take a stale device address for pageable memory, and crash on it. */
static enum ferry_code cuda_copy(struct ferry_stream *stream,
				 const struct ferry_platform_copy *copy, struct ferry_status *why)
{
	CUdeviceptr to = ferry_cuda_address(copy->to), from = ferry_cuda_address(copy->from);
	struct ferry_executor *executor = ferry_owner(stream);

	if (copy->by_copy_engine && copy->bytes < COPY_ENGINE_BYTES && !(copy->bytes % 2))
		return upload_halves(stream, copy->to, copy->from, copy->bytes, why);
	if (copy->direction == FERRY_TO_DEVICE)
		return CUDA_CALL(executor, why, MemcpyHtoDAsync, to, copy->from, copy->bytes,
				 stream->native);
	if (copy->direction == FERRY_TO_HOST)
		return CUDA_CALL(executor, why, MemcpyDtoHAsync, copy->to, from, copy->bytes,
				 stream->native);
	return CUDA_CALL(executor, why, MemcpyDtoDAsync, to, from, copy->bytes, stream->native);
}

static enum ferry_code cuda_fill(struct ferry_stream *stream, const struct ferry_fill *fill,
				 struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);
	CUdeviceptr address = ferry_cuda_address(fill->data);
	size_t count = fill->bytes / fill->width;

	if (fill->width == 1)
		return CUDA_CALL(executor, why, MemsetD8Async, address, fill->pattern, count,
				 stream->native);
	if (fill->width == 2)
		return CUDA_CALL(executor, why, MemsetD16Async, address, fill->pattern, count,
				 stream->native);
	return CUDA_CALL(executor, why, MemsetD32Async, address, fill->pattern, count,
			 stream->native);
}

const struct ferry_memory_ops ferry_cuda_memory = {
	.alloc = cuda_alloc,
	.pin = cuda_pin,
	.free = cuda_free,
	.locate = cuda_locate,
	.free_bytes = cuda_free_bytes,
	.pool_alloc = cuda_pool_alloc,
	.pool_free = cuda_pool_free,
	.pool_trim = cuda_pool_trim,
	.copy = cuda_copy,
	.fill = cuda_fill,
};
