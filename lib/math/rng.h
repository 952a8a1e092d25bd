/* SPDX-License-Identifier: MIT */
/* What checked draws hand to lib/math/curand. */
#ifndef FERRY_MATH_RNG_INSIDE_H
#define FERRY_MATH_RNG_INSIDE_H

#include <ferry/math/rng.h>

#include "math/check.h"
#include "math/session.h"

struct ferry_rng_call {
	bool gaussian;
	double mean, deviation;
	char *data;
	size_t reals; /* two for each complex element */
};

/* The first takes the seed. */
ferry_call_fn ferry_curand_seed, ferry_curand_draw;

#endif
