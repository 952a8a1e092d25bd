/* SPDX-License-Identifier: MIT */
/* All of libferry-math. Each of these headers also stands alone. */
#ifndef FERRY_MATH_MATH_H
#define FERRY_MATH_MATH_H

#include <ferry/math/blas1.h>
#include <ferry/math/blas2.h>
#include <ferry/math/blas3.h>
#include <ferry/math/dnn.h>
#include <ferry/math/fft.h>
#include <ferry/math/profile.h>
#include <ferry/math/rng.h>
#include <ferry/math/rnn.h>

#endif
