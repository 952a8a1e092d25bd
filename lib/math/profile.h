/* SPDX-License-Identifier: MIT */
/* What lib/math/cupti does for the profile. One of these runs at a time, with no stream. */
#ifndef FERRY_MATH_PROFILE_INSIDE_H
#define FERRY_MATH_PROFILE_INSIDE_H

#include <ferry/math/profile.h>

#include "math/session.h"

/* A start that fails leaves nothing behind. */
void ferry_cupti_start(struct ferry_call *call);
void ferry_cupti_flush(struct ferry_call *call);
void ferry_cupti_stop(struct ferry_call *call);

#endif
