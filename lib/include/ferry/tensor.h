/* SPDX-License-Identifier: MIT */
/* A tensor's description: where its bytes are and what they mean. */
#ifndef FERRY_TENSOR_H
#define FERRY_TENSOR_H

#include <ferry/status.h>

FERRY_BEGIN_DECLS

#define FERRY_MAX_RANK 64

enum ferry_platform {
	FERRY_PLATFORM_HOST = 0,
	FERRY_PLATFORM_CUDA = 1,
};

/* All zeros is the host. */
struct ferry_device {
	enum ferry_platform platform;
	int32_t ordinal;
};

/* Numbered as DLPack's DLDataTypeCode. Codes that are not listed here pass through unchanged. */
enum ferry_dtype_code {
	FERRY_DTYPE_INT = 0,
	FERRY_DTYPE_UINT = 1,
	FERRY_DTYPE_FLOAT = 2,
	FERRY_DTYPE_OPAQUE = 3,
	FERRY_DTYPE_BFLOAT = 4,
	FERRY_DTYPE_COMPLEX = 5,
	FERRY_DTYPE_BOOL = 6,
	FERRY_DTYPE_FLOAT8_E3M4 = 7,
	FERRY_DTYPE_FLOAT8_E4M3 = 8,
	FERRY_DTYPE_FLOAT8_E4M3B11FNUZ = 9,
	FERRY_DTYPE_FLOAT8_E4M3FN = 10,
	FERRY_DTYPE_FLOAT8_E4M3FNUZ = 11,
	FERRY_DTYPE_FLOAT8_E5M2 = 12,
	FERRY_DTYPE_FLOAT8_E5M2FNUZ = 13,
	FERRY_DTYPE_FLOAT8_E8M0FNU = 14,
	FERRY_DTYPE_FLOAT6_E2M3FN = 15,
	FERRY_DTYPE_FLOAT6_E3M2FN = 16,
	FERRY_DTYPE_FLOAT4_E2M1FN = 17,
};

/*
 * An element is @lanes values of @bits bits; 0 lanes means 1. Elements below a byte are packed.
 * A tensor whose code does not have that width is refused with FERRY_INVALID_ARGUMENT:
 *
 *   INT, UINT                     1, 2, 4, 8, 16, 32, 64 or 128
 *   FLOAT                         16, 32, 64 or 128
 *   BFLOAT                        16
 *   COMPLEX                       32, 64 or 128, for both parts together
 *   BOOL                          8
 *   FLOAT8_*, FLOAT6_*, FLOAT4_*  8, 6 and 4
 *   OPAQUE and unlisted codes     any but 0
 */
struct ferry_dtype {
	uint8_t code;
	uint8_t bits;
	uint16_t lanes;
};

/* The output of a branch that was not taken: it has a type and a shape, and no bytes. */
#define FERRY_TENSOR_DEAD 0x1u

/**
 * struct ferry_tensor - A view of memory. It owns nothing.
 * @data: The first element. May be NULL if the tensor has no bytes.
 * @device: Whose memory @data is.
 * @dtype: The element type.
 * @rank: The length of @shape, at most FERRY_MAX_RANK. 0 is a scalar.
 * @shape: The number of elements in each dimension.
 * @strides: In elements, as in DLPack. NULL means row-major without gaps. Any strides can be sent,
 *           and any can be received whose elements do not overlap.
 * @flags: FERRY_TENSOR_DEAD or 0.
 */
struct ferry_tensor {
	void *data;
	struct ferry_device device;
	struct ferry_dtype dtype;
	uint32_t rank;
	const int64_t *shape;
	const int64_t *strides;
	uint64_t flags;
};

/**
 * ferry_tensor_bytes() - Check a tensor's type and shape, and give its size.
 * @tensor: Its data and strides are not looked at.
 * @bytes: Receives the size of the elements, rounded up to whole bytes.
 * @why: The cause of a failure.
 *
 * Return: FERRY_INVALID_ARGUMENT for a rank above the limit, a negative dimension, a type of no
 * bits, an unknown flag or a size above INT64_MAX.
 */
FERRY_API enum ferry_code ferry_tensor_bytes(const struct ferry_tensor *tensor, size_t *bytes,
					     struct ferry_status *why);

/**
 * ferry_tensor_format() - Write a tensor's type and shape as text, such as "float32[2,3]".
 * @tensor: What to describe.
 * @text: Receives the text, cut to fit and terminated.
 * @size: The size of @text, at least 1.
 *
 * Return: @text.
 */
FERRY_API const char *ferry_tensor_format(const struct ferry_tensor *tensor, char *text,
					  size_t size);

/**
 * ferry_tensor_from_dlpack() - View a DLTensor, without a copy.
 * @dl_tensor: A DLTensor. The result points to its data, shape and strides.
 * @tensor: Receives the view.
 * @why: The cause of a failure.
 *
 * Return: FERRY_UNIMPLEMENTED for a device that is neither the host nor CUDA.
 */
FERRY_API enum ferry_code ferry_tensor_from_dlpack(const void *dl_tensor,
						   struct ferry_tensor *tensor,
						   struct ferry_status *why);

/**
 * ferry_tensor_to_dlpack() - Describe a tensor as a DLTensor, without a copy.
 * @tensor: The result points to its data, shape and strides.
 * @dl_tensor: The DLTensor to fill.
 * @why: The cause of a failure.
 *
 * Return: FERRY_INVALID_ARGUMENT for a dead or malformed tensor.
 */
FERRY_API enum ferry_code ferry_tensor_to_dlpack(const struct ferry_tensor *tensor, void *dl_tensor,
						 struct ferry_status *why);

FERRY_END_DECLS

#endif
