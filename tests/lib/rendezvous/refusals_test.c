// SPDX-License-Identifier: GPL-2.0-only
/* Calls that are refused, and what they say. */
#include "support/node/nodes.h"

#include <kselftest_harness.h>

FIXTURE(alone)
{
	struct ferry_node *node;
	struct ferry_peer *self;
};

FIXTURE_SETUP(alone)
{
	ASSERT_OK(ferry_node_open(NULL, &self->node, &last));
	ASSERT_OK(ferry_node_connect(self->node, NULL, 0, &self->self, &last));
}

FIXTURE_TEARDOWN(alone)
{
	ferry_node_close(self->node);
}

#define EXPECT_REFUSED(expected, text, key, tensor, options)                  \
	do {                                                                  \
		EXPECT_EQ(NULL, post_send(self->self, key, tensor, options)); \
		EXPECT_EQ(expected, last.code);                               \
		EXPECT_TOLD(text);                                            \
		EXPECT_EQ(NULL, post_recv(self->self, key, tensor, options)); \
		EXPECT_EQ(expected, last.code);                               \
		EXPECT_TOLD(text);                                            \
	} while (0)

TEST_F(alone, keys)
{
	char key[FERRY_MAX_KEY_LENGTH + 2] = "";

	memset(key, 'k', FERRY_MAX_KEY_LENGTH + 1);
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "longer than the limit of 4096", key,
		       VECTOR(NULL, 0), NULL);
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "the key is empty", "", VECTOR(NULL, 0), NULL);
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "the key is empty", NULL, VECTOR(NULL, 0), NULL);
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "\"%s%n\"", "%s%n", VECTOR(NULL, 1), NULL);
}

TEST_F(alone, tensors)
{
	int64_t shape[FERRY_MAX_RANK + 1] = { 2, 3 };
	const struct ferry_tensor good = {
		pattern_new(6, 1), HOST, { FERRY_DTYPE_INT, 8, 1 }, 2, shape
	};
	struct ferry_tensor bad = good;

	bad.rank = FERRY_MAX_RANK + 1;
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "65 dimensions, and the limit is 64", "x", &bad,
		       NULL);
	bad = good;
	bad.strides = (int64_t[]){ INT64_MAX, 2 };
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "strides", "x", &bad, NULL);
	bad = good;
	bad.device.platform = 9;
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "platform 9", "x", &bad, NULL);
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "negative", "x", VECTOR(good.data, -1), NULL);
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_send(self->self, "x", NULL, NULL));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_send(NULL, "x", &good, NULL));

	bad = good;
	bad.strides = (int64_t[]){ 3, 1 };
	EXPECT_DONE(post_send(self->self, "x", &bad, NULL));
}

TEST_F(alone, options)
{
	struct {
		struct ferry_op_options known;
		uint64_t later;
	} newer = { { sizeof(newer) }, 1 };

	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "set it to sizeof", "x", VECTOR(NULL, 0),
		       &(struct ferry_op_options){ 0 });
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "note", "x", VECTOR(NULL, 0),
		       OPTIONS(.note = &newer, .note_bytes = FERRY_MAX_NOTE_BYTES + 1));
	EXPECT_REFUSED(FERRY_UNIMPLEMENTED, "flags", "x", VECTOR(NULL, 0),
		       OPTIONS(.flags = 1u << 31));
	EXPECT_REFUSED(FERRY_INVALID_ARGUMENT, "no path 99", "x", VECTOR(NULL, 0),
		       OPTIONS(.path = 99));
	EXPECT_REFUSED(FERRY_UNIMPLEMENTED, "this version", "x", VECTOR(NULL, 0), &newer.known);
	newer.later = 0;
	EXPECT_DONE(post_send(self->self, "x", VECTOR(NULL, 0), &newer.known));

	EXPECT_DONE(post_recv(self->self, "x", VECTOR(NULL, 0), &newer.known));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_send(self->self, "x", VECTOR(NULL, 0), NULL, NULL, &last));
	EXPECT_TOLD("nobody would learn");
}

TEST_F_TIMEOUT(alone, more_pending_receives_than_the_limit, 120)
{
	struct ferry_op *first = post_recv(self->self, "x", NULL, NULL);
	unsigned int posted = 1;

	while (posted <= FERRY_MAX_PENDING && post_recv(self->self, "x", NULL, NULL))
		posted++;
	EXPECT_EQ(FERRY_MAX_PENDING, posted);
	EXPECT_EQ(FERRY_RESOURCE_EXHAUSTED, last.code);
	EXPECT_TOLD("which is the limit");
	ferry_op_release(first);
	EXPECT_NE(NULL, post_recv(self->self, "x", NULL, NULL));
}

TEST_F(alone, an_abort_needs_a_cause_and_old_ones_are_forgotten)
{
	const struct ferry_status cause = { FERRY_ABORTED };

	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_step_abort(self->node, 1, &(struct ferry_status){ 0 }, &last));
	for (uint64_t step = 0; step <= FERRY_MAX_ABORTED_STEPS; step++)
		ASSERT_OK(ferry_step_abort(self->node, step, &cause, &last));
	EXPECT_DONE(post_send(self->self, "x", VECTOR(NULL, 0), OPTIONS(.step = 0)));
	EXPECT_OUTCOME(FERRY_ABORTED,
		       post_send(self->self, "x", VECTOR(NULL, 0), OPTIONS(.step = 1)));
}

TEST(node_options)
{
	char name[FERRY_MAX_NAME_LENGTH + 2] = "";
	struct ferry_node *node = NULL;

	memset(name, 'n', FERRY_MAX_NAME_LENGTH + 1);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_node_open(NODE_OPTIONS(.name = name), &node, &last));
	EXPECT_TOLD("limit of 255");
	EXPECT_EQ(FERRY_UNIMPLEMENTED,
		  ferry_node_open(NODE_OPTIONS(.flags = 1u << 31), &node, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_node_open(NODE_OPTIONS(.transport = 9), &node, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_node_open(NODE_OPTIONS(.copy_threads = 65), &node, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_node_open(NODE_OPTIONS(.listen = "no port"), &node, &last));
	EXPECT_EQ(NULL, node);
}

TEST_HARNESS_MAIN
