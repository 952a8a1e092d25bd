// SPDX-License-Identifier: MIT
/* Converting to and from DLPack. Its layout is frozen, so its header is needed only by the tests. */
#include <string.h>

#include "base/status.h"
#include "base/tensor.h"

enum {
	DL_CPU = 1,
	DL_CUDA = 2,
	DL_CUDA_HOST = 3,
	DL_CUDA_MANAGED = 13
};

struct dl_tensor {
	char *data;
	int32_t device_type, device_id;
	int32_t rank;
	struct ferry_dtype dtype;
	const int64_t *shape, *strides;
	uint64_t byte_offset;
};

enum ferry_code ferry_tensor_from_dlpack(const void *dl_tensor, struct ferry_tensor *tensor,
					 struct ferry_status *why)
{
	struct ferry_tensor view;
	enum ferry_code code;
	struct dl_tensor dl;
	size_t bytes;

	if (!dl_tensor)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the DLTensor is NULL");
	memcpy(&dl, dl_tensor, sizeof(dl));
	view = (struct ferry_tensor){
		.data = dl.data ? dl.data + dl.byte_offset : NULL,
		.dtype = dl.dtype,
		.rank = dl.rank,
		.shape = dl.shape,
		.strides = dl.strides,
	};
	if (dl.device_type == DL_CUDA || dl.device_type == DL_CUDA_MANAGED)
		view.device = (struct ferry_device){ FERRY_PLATFORM_CUDA, dl.device_id };
	else if (dl.device_type != DL_CPU && dl.device_type != DL_CUDA_HOST)
		return ferry_fail(why, FERRY_UNIMPLEMENTED,
				  "DLPack device type %d is neither the host nor CUDA",
				  dl.device_type);
	code = ferry_tensor_bytes(&view, &bytes, why);
	if (!code)
		*tensor = view;
	return code;
}

enum ferry_code ferry_tensor_to_dlpack(const struct ferry_tensor *tensor, void *dl_tensor,
				       struct ferry_status *why)
{
	enum ferry_code code;
	struct dl_tensor dl;
	size_t bytes;

	code = ferry_tensor_bytes(tensor, &bytes, why);
	if (!code)
		code = ferry_device_check(tensor->device, why);
	if (code)
		return code;
	if (tensor->flags & FERRY_TENSOR_DEAD)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "DLPack has no dead tensors");
	dl = (struct dl_tensor){
		.data = tensor->data,
		.device_type = ferry_device_is_host(tensor->device) ? DL_CPU : DL_CUDA,
		.device_id = tensor->device.ordinal,
		.rank = tensor->rank,
		.dtype = tensor->dtype,
		.shape = tensor->shape,
		.strides = tensor->strides,
	};
	if (!dl.dtype.lanes)
		dl.dtype.lanes = 1;
	memcpy(dl_tensor, &dl, sizeof(dl));
	return FERRY_OK;
}
