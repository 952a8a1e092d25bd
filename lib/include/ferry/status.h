/* SPDX-License-Identifier: MIT */
/*
 * Errors. A call that can fail returns an enum ferry_code and takes a struct ferry_status as its
 * last argument, which may be NULL. The status is written only on failure, and the call's other
 * outputs only on success.
 */
#ifndef FERRY_STATUS_H
#define FERRY_STATUS_H

#include <ferry/api.h>

FERRY_BEGIN_DECLS

/* Numbered as gRPC's canonical codes. */
enum ferry_code {
	FERRY_OK = 0,
	FERRY_CANCELLED = 1,
	FERRY_UNKNOWN = 2,
	FERRY_INVALID_ARGUMENT = 3,
	FERRY_DEADLINE_EXCEEDED = 4,
	FERRY_NOT_FOUND = 5,
	FERRY_ALREADY_EXISTS = 6,
	FERRY_PERMISSION_DENIED = 7,
	FERRY_RESOURCE_EXHAUSTED = 8,
	FERRY_FAILED_PRECONDITION = 9,
	FERRY_ABORTED = 10,
	FERRY_OUT_OF_RANGE = 11,
	FERRY_UNIMPLEMENTED = 12,
	FERRY_INTERNAL = 13,
	FERRY_UNAVAILABLE = 14,
	FERRY_DATA_LOSS = 15,
	FERRY_UNAUTHENTICATED = 16,
};

/* Who first reported a failure, and so what its native code means. */
enum ferry_source {
	FERRY_SOURCE_FERRY = 0, /* no native code */
	FERRY_SOURCE_SYSTEM = 1, /* errno */
	FERRY_SOURCE_MODULE = 2, /* errno, from /dev/ferry */
	FERRY_SOURCE_LOADER = 3, /* enum ferry_load_failure */
	FERRY_SOURCE_CUDA = 4, /* CUresult */
	FERRY_SOURCE_VERBS = 5, /* enum ibv_wc_status */
	FERRY_SOURCE_OPENSSL = 6, /* the reason of ERR_get_error() */
	FERRY_SOURCE_NVRTC = 7, /* each of these: the library's own result type */
	FERRY_SOURCE_CUBLAS = 8,
	FERRY_SOURCE_CUDNN = 9,
	FERRY_SOURCE_CUFFT = 10,
	FERRY_SOURCE_CURAND = 11,
	FERRY_SOURCE_CUPTI = 12,
	FERRY_SOURCE_APPLICATION = 13, /* the caller's own, as given to ferry_step_abort() */
};

#define FERRY_STATUS_MESSAGE_SIZE 2036

/**
 * struct ferry_status - Why a call failed. It owns no memory and may be copied.
 * @code: What kind of failure it is.
 * @source: Who first reported it. A failure that came from a peer keeps its source.
 * @native: The source's own error number.
 * @message: The operation, its values and the cause. Ends in "..." if it was cut.
 */
struct ferry_status {
	enum ferry_code code;
	enum ferry_source source;
	int32_t native;
	char message[FERRY_STATUS_MESSAGE_SIZE];
};

/**
 * ferry_code_name() - A code's name, such as "DEADLINE_EXCEEDED". Never NULL.
 * @code: Any value.
 */
FERRY_API const char *ferry_code_name(enum ferry_code code);

/**
 * ferry_source_name() - A source's name, such as "cuda". Never NULL.
 * @source: Any value.
 */
FERRY_API const char *ferry_source_name(enum ferry_source source);

FERRY_END_DECLS

#endif
