// SPDX-License-Identifier: MIT
/* Status messages, and the names of codes and sources. */
#include "base/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

const char *ferry_code_name(enum ferry_code code)
{
	static const char *const names[] = {
		[FERRY_OK] = "OK",
		[FERRY_CANCELLED] = "CANCELLED",
		[FERRY_UNKNOWN] = "UNKNOWN",
		[FERRY_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
		[FERRY_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
		[FERRY_NOT_FOUND] = "NOT_FOUND",
		[FERRY_ALREADY_EXISTS] = "ALREADY_EXISTS",
		[FERRY_PERMISSION_DENIED] = "PERMISSION_DENIED",
		[FERRY_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
		[FERRY_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
		[FERRY_ABORTED] = "ABORTED",
		[FERRY_OUT_OF_RANGE] = "OUT_OF_RANGE",
		[FERRY_UNIMPLEMENTED] = "UNIMPLEMENTED",
		[FERRY_INTERNAL] = "INTERNAL",
		[FERRY_UNAVAILABLE] = "UNAVAILABLE",
		[FERRY_DATA_LOSS] = "DATA_LOSS",
		[FERRY_UNAUTHENTICATED] = "UNAUTHENTICATED",
	};

	return (size_t)code < ARRAY_SIZE(names) ? names[code] : "UNKNOWN";
}

const char *ferry_source_name(enum ferry_source source)
{
	static const char *const names[] = {
		[FERRY_SOURCE_FERRY] = "ferry",	    [FERRY_SOURCE_SYSTEM] = "system",
		[FERRY_SOURCE_MODULE] = "module",   [FERRY_SOURCE_LOADER] = "loader",
		[FERRY_SOURCE_CUDA] = "cuda",	    [FERRY_SOURCE_VERBS] = "verbs",
		[FERRY_SOURCE_OPENSSL] = "openssl", [FERRY_SOURCE_NVRTC] = "nvrtc",
		[FERRY_SOURCE_CUBLAS] = "cublas",   [FERRY_SOURCE_CUDNN] = "cudnn",
		[FERRY_SOURCE_CUFFT] = "cufft",	    [FERRY_SOURCE_CURAND] = "curand",
		[FERRY_SOURCE_CUPTI] = "cupti",	    [FERRY_SOURCE_APPLICATION] = "application",
	};

	return (size_t)source < ARRAY_SIZE(names) ? names[source] : "unknown";
}

struct ferry_cause {
	enum ferry_code code;
	enum ferry_source source;
	int32_t native;
	const char *message;
};

static struct ferry_cause lost_detail = {
	.code = FERRY_RESOURCE_EXHAUSTED,
	.message = "it failed, and there was no memory to say why",
};

struct ferry_cause *ferry_cause_keep(const struct ferry_status *status)
{
	size_t length = strnlen(status->message, sizeof(status->message) - 1);
	struct ferry_cause *cause = malloc(sizeof(*cause) + length + 1);
	char *text;

	if (!cause)
		return &lost_detail;
	text = memcpy(cause + 1, status->message, length);
	text[length] = '\0';
	*cause = (struct ferry_cause){ status->code, status->source, status->native, text };
	return cause;
}

enum ferry_code ferry_cause_tell(const struct ferry_cause *cause, struct ferry_status *why)
{
	return ferry_fail_from(why, cause->code, cause->source, cause->native, "%s",
			       cause->message);
}

void ferry_cause_free(struct ferry_cause *cause)
{
	if (cause != &lost_detail)
		free(cause);
}

enum ferry_code ferry_code_of_errno(int error)
{
	switch (error) {
	case EINVAL:
	case EFAULT:
	case ENAMETOOLONG:
	case EADDRNOTAVAIL:
		return FERRY_INVALID_ARGUMENT;
	case ETIMEDOUT:
		return FERRY_DEADLINE_EXCEEDED;
	case ENOENT:
	case ENODEV:
	case ENXIO:
		return FERRY_NOT_FOUND;
	case EEXIST:
	case EADDRINUSE:
		return FERRY_ALREADY_EXISTS;
	case EPERM:
	case EACCES:
	case EROFS:
		return FERRY_PERMISSION_DENIED;
	case ENOMEM:
	case ENOSPC:
	case ENOBUFS:
	case EMFILE:
	case ENFILE:
	case EAGAIN:
	case ETOOMANYREFS:
		return FERRY_RESOURCE_EXHAUSTED;
	case EOVERFLOW:
	case ERANGE:
	case E2BIG:
	case EFBIG:
		return FERRY_OUT_OF_RANGE;
	case ENOSYS:
	case ENOTTY:
	case EOPNOTSUPP:
	case EAFNOSUPPORT:
	case EPROTONOSUPPORT:
		return FERRY_UNIMPLEMENTED;
	case ECONNREFUSED:
	case ECONNRESET:
	case ECONNABORTED:
	case EHOSTUNREACH:
	case ENETUNREACH:
	case ENETDOWN:
	case ENOTCONN:
	case EPIPE:
	case ESRCH:
	case EBUSY:
		return FERRY_UNAVAILABLE;
	case ECANCELED:
		return FERRY_CANCELLED;
	default:
		return FERRY_UNKNOWN;
	}
}

__attribute__((format(printf, 2, 0))) static void append(struct ferry_status *why,
							 const char *format, va_list arguments)
{
	size_t used = strlen(why->message);
	size_t cut = sizeof(why->message) - sizeof("...");
	int length = vsnprintf(why->message + used, sizeof(why->message) - used, format, arguments);

	if (length < 0 || used + length < sizeof(why->message))
		return;
	/* Cut between UTF-8 characters. */
	while (cut && (why->message[cut] & 0xc0) == 0x80)
		cut--;
	memcpy(why->message + cut, "...", sizeof("..."));
}

void ferry_status_append(struct ferry_status *why, const char *format, ...)
{
	va_list arguments;

	if (!why)
		return;
	va_start(arguments, format);
	append(why, format, arguments);
	va_end(arguments);
}

void ferry_status_set(struct ferry_status *why, enum ferry_code code, enum ferry_source source,
		      int native, const char *format, ...)
{
	/* Built apart, because an argument may be the old message. */
	struct ferry_status built = { .code = code, .source = source, .native = native };
	va_list arguments;

	if (!why)
		return;
	va_start(arguments, format);
	append(&built, format, arguments);
	va_end(arguments);
	*why = built;
}

void ferry_status_set_errno(struct ferry_status *why, enum ferry_source source, int error,
			    const char *format, ...)
{
	struct ferry_status built = { ferry_code_of_errno(error), source, error };
	va_list arguments;
	int saved = errno;
	char text[128];

	if (!why)
		return;
	va_start(arguments, format);
	append(&built, format, arguments);
	va_end(arguments);
	ferry_status_append(&built, ": %s", strerror_r(error, text, sizeof(text)));
	*why = built;
	errno = saved;
}

void ferry_status_prefix(struct ferry_status *why, const char *format, ...)
{
	struct ferry_status built;
	va_list arguments;

	if (!why)
		return;
	built = (struct ferry_status){ why->code, why->source, why->native };
	va_start(arguments, format);
	append(&built, format, arguments);
	va_end(arguments);
	ferry_status_append(&built, ": %s", why->message);
	*why = built;
}
