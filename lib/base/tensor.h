/* SPDX-License-Identifier: MIT */
/* Comparing tensors' descriptions. */
#ifndef FERRY_BASE_TENSOR_H
#define FERRY_BASE_TENSOR_H

#include <ferry/tensor.h>

/* Room for any type with a shape of ordinary rank. */
#define FERRY_TENSOR_TEXT_SIZE 256

enum ferry_code ferry_device_check(struct ferry_device device, struct ferry_status *why);

/* Whether the elements lie in row-major order without gaps. The tensor is valid and not empty. */
bool ferry_tensor_is_dense(const struct ferry_tensor *tensor);

/* Whether the two have one type and shape. */
bool ferry_tensor_same_form(const struct ferry_tensor *a, const struct ferry_tensor *b);

static inline bool ferry_device_is_host(struct ferry_device device)
{
	return device.platform == FERRY_PLATFORM_HOST;
}

#endif
