/* SPDX-License-Identifier: MIT */
/*
 * The GPUs' own times for kernels, copies and fills, through CUPTI, as spans for the listeners of
 * <ferry/trace.h>. Their categories are "gpu kernel", "gpu copy" and "gpu fill". They cover the
 * whole process, and arrive in batches on any thread. A listener must not make these calls.
 */
#ifndef FERRY_MATH_PROFILE_H
#define FERRY_MATH_PROFILE_H

#include <ferry/trace.h>

FERRY_BEGIN_DECLS

/**
 * ferry_profile_start() - Record what is queued from now on.
 * @why: The cause of a failure.
 *
 * Return: FERRY_FAILED_PRECONDITION if it has started, or another profiler holds CUPTI.
 */
FERRY_API enum ferry_code ferry_profile_start(struct ferry_status *why);

/**
 * ferry_profile_flush() - Tell the listeners what has been recorded. Wait for the streams first.
 * @why: The cause of a failure.
 *
 * Return: FERRY_DATA_LOSS if records were lost since the last flush.
 */
FERRY_API enum ferry_code ferry_profile_flush(struct ferry_status *why);

/**
 * ferry_profile_stop() - Flush, and record no more. Work that has not finished is left out.
 * @why: As for ferry_profile_flush(). It stops even on failure.
 */
FERRY_API enum ferry_code ferry_profile_stop(struct ferry_status *why);

FERRY_END_DECLS

#endif
