/* SPDX-License-Identifier: MIT */
/* Each executor's memory of the fastest algorithm for a convolution. Its streams share it. */
#ifndef FERRY_MATH_CUDNN_CHOICES_H
#define FERRY_MATH_CUDNN_CHOICES_H

#include "math/dnn.h"

/* The algorithm, numbered as in struct ferry_conv; 0 if there is none yet. */
int32_t ferry_choice_recall(struct ferry_call *call, const struct ferry_conv_call *job);

void ferry_choice_remember(struct ferry_call *call, const struct ferry_conv_call *job,
			   int32_t algorithm);

#endif
