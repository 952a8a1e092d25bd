/* SPDX-License-Identifier: MIT */
/*
 * Random numbers, through cuRAND's Philox generator. Each stream has its own. The same seed and the
 * same calls give the same numbers, on any stream and at any address.
 */
#ifndef FERRY_MATH_RNG_H
#define FERRY_MATH_RNG_H

#include <ferry/math/types.h>

FERRY_BEGIN_DECLS

/**
 * ferry_rng_seed() - Start or restart a stream's generator. Nothing can be drawn before this.
 * @stream: Whose.
 * @seed: Any value.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rng_seed(struct ferry_stream *stream, uint64_t seed,
					 struct ferry_status *why);

/**
 * ferry_rng_uniform() - Draw numbers evenly from above 0 up to and including 1.
 * @stream: Where.
 * @dtype: float32, float64, complex64 or complex128, whose two parts are drawn independently.
 * @buffer: Receives them.
 * @count: How many elements.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rng_uniform(struct ferry_stream *stream, struct ferry_dtype dtype,
					    struct ferry_buffer buffer, size_t count,
					    struct ferry_status *why);

/**
 * ferry_rng_gaussian() - Draw numbers from a normal distribution.
 * @stream: Where.
 * @dtype: As for ferry_rng_uniform().
 * @mean: Its mean.
 * @deviation: Its standard deviation, at least 0.
 * @buffer: Receives them.
 * @count: How many elements, odd or even.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rng_gaussian(struct ferry_stream *stream, struct ferry_dtype dtype,
					     double mean, double deviation,
					     struct ferry_buffer buffer, size_t count,
					     struct ferry_status *why);

FERRY_END_DECLS

#endif
