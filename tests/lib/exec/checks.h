/* SPDX-License-Identifier: GPL-2.0-only */
/* Checks on calls that write their failure to `why`. */
#ifndef TESTS_EXEC_CHECKS_H
#define TESTS_EXEC_CHECKS_H

#include <ferry/status.h>

#include "base/clock.h"
#include "base/macros.h"
#include "kselftest_harness.h"

/* Longer than anything should take, and shorter than the harness's own limit. */
#define PATIENCE (20 * NS_PER_S)

static struct ferry_status why;

#define OK(call)                                                       \
	do {                                                           \
		ASSERT_EQ(FERRY_OK, (call)) TH_LOG("%s", why.message); \
	} while (0)

#define CONTAINS(text, part)                                                                \
	do {                                                                                \
		EXPECT_NE(NULL, strstr(text, part)) TH_LOG("no \"%s\" in: %s", part, text); \
	} while (0)

#define FAILS(expected, part, call)                                    \
	do {                                                           \
		why = (struct ferry_status){ 0 };                      \
		EXPECT_EQ(expected, (call)) TH_LOG("%s", why.message); \
		EXPECT_EQ(expected, why.code);                         \
		CONTAINS(why.message, part);                           \
	} while (0)

#endif
