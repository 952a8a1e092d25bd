/* SPDX-License-Identifier: GPL-2.0-only */
/* A fixture of two ends that are not open yet, a relay, and the captured log. */
#ifndef TESTS_SUPPORT_NET_ENDS_H
#define TESTS_SUPPORT_NET_ENDS_H

#include "support/net/end.h"
#include "support/net/wire.h"

#include <kselftest_harness.h>

FIXTURE(ends)
{
	struct end dialler, listener;
	struct relay relay;
};

FIXTURE_SETUP(ends)
{
	log_capture();
}

FIXTURE_TEARDOWN(ends)
{
	relay_free(&self->relay);
	end_close(&self->dialler);
	end_close(&self->listener);
}

#define OPEN(end, ...) \
	ASSERT_EQ(FERRY_OK, end_open(&self->end, __VA_ARGS__)) TH_LOG("%s", self->end.why.message)

/* Dialling the listener works, and it adopts the link too. */
#define EXPECT_CONNECTS()                                                   \
	do {                                                                \
		ASSERT_DIALS(&self->dialler, end_address(&self->listener)); \
		EXPECT_TRUE(eventually(self->listener.link_count));         \
	} while (0)

/* Dialling fails with @code, both ends say @text, and neither has a link. */
#define EXPECT_REFUSED(address, code, text)                                         \
	do {                                                                        \
		EXPECT_EQ(code, end_dial(&self->dialler, address));                 \
		EXPECT_SAYS(self->dialler.why, text);                               \
		EXPECT_TRUE(eventually(log_has(text)));                             \
		EXPECT_EQ(0, self->dialler.link_count + self->listener.link_count); \
	} while (0)

#endif
