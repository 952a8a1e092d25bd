// SPDX-License-Identifier: MIT
/* Takes the place of cuda/ in a build without CUDA's headers: there are no GPUs, and it says why. */
#include <ferry/loader.h>

#include "exec/executor.h"

#if !FERRY_WITH_CUDA

static enum ferry_code not_built(struct ferry_status *why)
{
	return ferry_fail_from(
		why, FERRY_UNIMPLEMENTED, FERRY_SOURCE_LOADER, FERRY_LOAD_NOT_BUILT,
		"this build of Ferry has no CUDA support: install the CUDA toolkit's headers and build it again without CUDA=0");
}

static enum ferry_code count_none(int32_t *count, struct ferry_status *why)
{
	return not_built(why);
}

static const struct ferry_device_ops no_devices = { .count = count_none };
const struct ferry_platform_ops ferry_cuda_platform = { .device = &no_devices };

enum ferry_code ferry_pointer_describe(const void *address, struct ferry_pointer *pointer,
				       struct ferry_status *why)
{
	*pointer = (struct ferry_pointer){ 0 };
	return FERRY_OK;
}

uint64_t ferry_pointer_buffer_id(const void *address)
{
	return 0;
}

enum ferry_code ferry_gpu_ipc_export(struct ferry_executor *executor, const void *address,
				     struct ferry_ipc_handle *handle, struct ferry_status *why)
{
	return not_built(why);
}

enum ferry_code ferry_gpu_ipc_open(struct ferry_executor *executor,
				   const struct ferry_ipc_handle *handle, void **base,
				   struct ferry_status *why)
{
	return not_built(why);
}

void ferry_gpu_ipc_close(struct ferry_executor *executor, void *base)
{
}

enum ferry_code ferry_gpu_export_dmabuf(struct ferry_executor *executor, const void *data,
					size_t bytes, int *fd, struct ferry_status *why)
{
	return not_built(why);
}

enum ferry_code ferry_gpu_sync_memops(struct ferry_executor *executor, const void *address,
				      struct ferry_status *why)
{
	return not_built(why);
}

enum ferry_code ferry_gpu_flush_rdma_writes(struct ferry_executor *executor,
					    struct ferry_status *why)
{
	return not_built(why);
}

enum ferry_code ferry_gpu_store(struct ferry_stream *stream, uint32_t *word, uint32_t value,
				struct ferry_status *why)
{
	return not_built(why);
}

#endif
