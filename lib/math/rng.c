// SPDX-License-Identifier: MIT
/* Checks draws of random numbers. */
#include "math/rng.h"

#include <math.h>

enum ferry_code ferry_rng_seed(struct ferry_stream *stream, uint64_t seed, struct ferry_status *why)
{
	struct ferry_call call;

	ferry_call_begin(&call, "rng_seed", stream);
	return ferry_call_run(&call, FERRY_LIBRARY_CURAND, IF_BUILT(CURAND, ferry_curand_seed),
			      &seed, why);
}

static enum ferry_code draw(struct ferry_stream *stream, struct ferry_rng_call job,
			    struct ferry_dtype dtype, struct ferry_buffer buffer, size_t count,
			    struct ferry_status *why)
{
	struct ferry_call call;

	ferry_call_begin(&call, job.gaussian ? "rng_gaussian" : "rng_uniform", stream);
	ferry_check_dtype(&call, dtype, ELEMENTS_REAL | ELEMENTS_COMPLEX);
	ferry_check_buffer(&call, "the output", buffer, count, call.element->bytes);
	ferry_require(&call, isfinite(job.mean), "the mean is %g", job.mean);
	ferry_require(&call, isfinite(job.deviation) && job.deviation >= 0, "the deviation is %g",
		      job.deviation);
	job.data = buffer.data;
	job.reals = call.element->is_complex ? 2 * count : count;
	return ferry_call_run(&call, FERRY_LIBRARY_CURAND, IF_BUILT(CURAND, ferry_curand_draw),
			      &job, why);
}

enum ferry_code ferry_rng_uniform(struct ferry_stream *stream, struct ferry_dtype dtype,
				  struct ferry_buffer buffer, size_t count,
				  struct ferry_status *why)
{
	return draw(stream, (struct ferry_rng_call){ .gaussian = false }, dtype, buffer, count,
		    why);
}

enum ferry_code ferry_rng_gaussian(struct ferry_stream *stream, struct ferry_dtype dtype,
				   double mean, double deviation, struct ferry_buffer buffer,
				   size_t count, struct ferry_status *why)
{
	return draw(stream, (struct ferry_rng_call){ true, mean, deviation }, dtype, buffer, count,
		    why);
}
