// SPDX-License-Identifier: GPL-2.0-only
/* One secret, as editors and shells leave it. */
#include "support/net/ends.h"

#define BOM "\xef\xbb\xbf"

TEST_F(ends, line_ends_and_a_byte_order_mark_do_not_count)
{
	static const char *const forms[] = {
		"one\ntwo\n",	"one\r\ntwo\r\n", "one\r\ntwo\r",
		"one\ntwo\n\n", BOM "one\ntwo",	  BOM "one\r\ntwo\r\n"
	};

	OPEN(listener, .listen = END_LOOPBACK, .secret = "one\ntwo", .flags = FERRY_NODE_TLS);
	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		OPEN(dialler, .secret = forms[i], .flags = FERRY_NODE_TLS);
		ASSERT_DIALS(&self->dialler, end_address(&self->listener));
		end_close(&self->dialler);
	}
}

TEST_F(ends, all_else_counts)
{
	static const char *const others[] = { "one\ntwo ", "onetwo", "one\n", "\none\ntwo" };

	OPEN(listener, .listen = END_LOOPBACK, .secret = "one\ntwo\n");
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		OPEN(dialler, .secret = others[i]);
		EXPECT_EQ(FERRY_UNAUTHENTICATED,
			  end_dial(&self->dialler, end_address(&self->listener)));
		end_close(&self->dialler);
	}
}

TEST(what_is_no_secret_is_refused_by_name)
{
	static const char *const cases[][2] = {
		{ "\n", "line end" },
		{ "\r\n", "line end" },
		{ BOM "\n", "byte order mark" },
		{ "\xff\xfeword", "UTF-16" },
	};
	struct end end;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_EQ(FERRY_INVALID_ARGUMENT, end_open(&end, .secret = cases[i][0]));
		EXPECT_SAYS(end.why, cases[i][1]);
	}
}

TEST_HARNESS_MAIN
