// SPDX-License-Identifier: GPL-2.0-only
/* How the members of two bundles meet, what is refused, and what a receive allocates or gives back. */
#include "support/node/gpus.h"
#include "support/node/layers.h"
#include "support/node/views.h"

#include <stdio.h>

#include "op/op.h"
#include "support/memory/process.h"

#define BUNDLE(layers, ...) NULL, OPTIONS(.bundle = (layers).bundle, __VA_ARGS__)
#define NAMED(bytes, name, ...)                         \
	{                                               \
		MALLOC, bytes, false, name, __VA_ARGS__ \
	}
#define MAKE(from, to) ASSERT_OK(layers_make(&(from), true) ?: layers_make(&(to), false))

static const struct ferry_bundle_member *members_of(struct ferry_op *op, size_t expected)
{
	const struct ferry_bundle *bundle = result_of(op).bundle;
	const struct ferry_bundle_member *members = NULL;
	size_t count = 0;

	if (bundle)
		members = ferry_bundle_members(bundle, &count);
	return count == expected ? members : NULL;
}

/* The same members as some layers, with the last one tied to the first. */
static struct ferry_bundle *tie_last(const struct layers *layers, uint64_t flags)
{
	struct ferry_bundle_member members[MAX_LAYERS];
	struct ferry_bundle *tied = NULL;
	size_t count;

	memcpy(members, ferry_bundle_members(layers->bundle, &count),
	       layers->count * sizeof(*members));
	members[count - 1].tensor = members[0].tensor;
	members[count - 1].flags = flags;
	ferry_bundle_create(members, count, NULL, &tied, &last);
	return tied;
}

TEST_F(linked, names_meet_in_any_order)
{
	for_both_sizes(bytes) {
		struct layers from = { 3,
				       1,
				       { NAMED(bytes, "q"), NAMED(8, "k"), NAMED(bytes, "v") } };
		struct layers to = { 3,
				     1,
				     { NAMED(bytes, "v"), NAMED(bytes, "q"), NAMED(8, "k") } };

		MAKE(from, to);
		for (int round = 0; round < 2; round++) {
			struct ferry_op *recv = post_recv(self->to_a, "x", BUNDLE(to));

			counters_mark();
			EXPECT_DONE(post_send(self->to_b, "x", BUNDLE(from)));
			ASSERT_OK(ferry_op_wait_parts(recv, 1, PATIENCE_NS, &last));
			EXPECT_TRUE(layer_has(&to, 0, 2, NULL, NULL, 1));
			EXPECT_EQ(bytes == SMALL, result_of(recv).path == FERRY_PATH_INLINE);
			EXPECT_TRUE(layer_has(&to, 1, 0, NULL, NULL, 1) &&
				    layer_has(&to, 2, 1, NULL, NULL, 1));
			EXPECT_STREQ("q", members_of(recv, 3)->name);
			EXPECT_TRUE(!round || !COUNTED(BUNDLES_DESCRIBED));
		}
	}
}

TEST_F(linked, a_misfit_names_the_member_writes_nothing_and_leaves_the_send)
{
	for_both_sizes(bytes) {
		struct layers from = { 2, 1, { NAMED(bytes, "a"), NAMED(8, "b") } }, right = from;
		struct {
			struct layers to;
			const char *told;
		} cases[] = {
			{ { 2, 1, { NAMED(bytes, "a"), NAMED(9, "b") } },
			  "member \"b\": uint8[2,1,8] was sent, and the destination is uint8[2,1,9]" },
			{ { 1, 1, { NAMED(bytes, "a") } },
			  "member \"b\": uint8[2,1,8] was sent, and the destination has no such" },
			{ { 3, 1, { NAMED(bytes, "a"), NAMED(8, "b"), NAMED(1, "c") } },
			  "member \"c\": none was sent" },
			{ { 2, 1, { { MALLOC, bytes }, { MALLOC, 8 } } },
			  "have names, and the destination's have none" },
		};
		struct ferry_op *send;

		MAKE(from, right);
		send = post_send(self->to_b, "x", BUNDLE(from));
		for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
			ASSERT_OK(layers_make(&cases[i].to, false));
			EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
				       post_recv(self->to_a, "x", BUNDLE(cases[i].to)));
			EXPECT_TOLD(cases[i].told);
			EXPECT_TRUE(layers_are_untouched(&cases[i].to));
		}
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
			       post_recv(self->to_a, "x",
					 VECTOR(pattern_new(2 * bytes + 16, 0), 2 * bytes + 16),
					 NULL));
		EXPECT_TOLD("a bundle of 2 was sent, and the destination is uint8[");
		EXPECT_DONE(post_recv(self->to_a, "x", BUNDLE(right)));
		EXPECT_DONE(send);
		EXPECT_TRUE(layers_have_all(&right));

		post_send(self->to_b, "y", VECTOR(pattern_new(2 * bytes + 16, 1), 2 * bytes + 16),
			  NULL);
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_recv(self->to_a, "y", BUNDLE(right)));
		EXPECT_TOLD("] was sent, and the destination is a bundle of 2");
		EXPECT_DONE(post_recv(self->to_a, "y", NULL, NULL));
	}
}

TEST_F(linked, lists_meet_by_position)
{
	struct layers from = { 2, 1, { { MALLOC, 8 }, { MALLOC, 16 } } },
		      fewer = { 1, 1, { { MALLOC, 8 } } };
	struct layers swapped = { 2, 1, { { MALLOC, 16 }, { MALLOC, 8 } } };

	MAKE(from, fewer);
	ASSERT_OK(layers_make(&swapped, false));
	EXPECT_DONE(post_send(self->to_b, "x", BUNDLE(from)));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post_recv(self->to_a, "x", BUNDLE(fewer, .flags = FERRY_OP_PARTIAL)));
	EXPECT_TOLD("2 members were sent, and the destination has 1");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_recv(self->to_a, "x", BUNDLE(swapped)));
	EXPECT_TOLD("member 0: uint8[2,1,8] was sent, and the destination is uint8[2,1,16]");
}

static enum ferry_code allocate(struct ferry_tensor *tensor, size_t bytes, void *block)
{
	*(void **)block = tensor->data = pattern_new(bytes, 0);
	return FERRY_OK;
}

TEST_F(linked, a_receive_allocates_what_was_sent)
{
	for_both_sizes(bytes) {
		struct layers from = {
			3, 3, { NAMED(bytes + 1, "a"), NAMED(0, "empty"), { MALLOC, 5, true, "b" } }
		};
		const struct ferry_bundle_options options = { sizeof(options), "step 7", 6 };
		struct ferry_op *recvs[3];
		struct ferry_bundle *bundle;
		void *block = NULL;
		size_t count;

		ASSERT_OK(layers_make(&from, true));
		ASSERT_OK(ferry_bundle_create(ferry_bundle_members(from.bundle, &count), 3,
					      &options, &bundle, &last));
		recvs[0] = post_recv(self->to_a, "x", NULL, NULL);
		recvs[1] = post_recv(self->to_a, "x", NULL,
				     OPTIONS(.allocator = allocate, .context = &block));
		ASSERT_OK(ferry_recv_any(self->nodes.b, "", NULL, NULL, &recvs[2], &last));
		for (size_t i = 0; i < ARRAY_SIZE(recvs); i++)
			post_send(self->to_b, "x", NULL,
				  OPTIONS(.bundle = bundle,
					  .blocks = BLOCKS(1, 2, ((int64_t[]){ 0, 1 }))));
		ferry_bundle_release(bundle);
		for (size_t i = 0; i < ARRAY_SIZE(recvs); i++) {
			const struct ferry_bundle_member *members = members_of(recvs[i], 3);

			ASSERT_NE(NULL, members) TH_LOG("%s", last.message);
			EXPECT_STREQ("b", members[2].name);
			EXPECT_EQ(2, members[2].tensor.shape[1]);
			EXPECT_TRUE(member_has(&members[0], 0) && member_has(&members[2], 2));
			EXPECT_EQ(0, ((char *)members[2].tensor.data -
				      (char *)members[0].tensor.data) %
					     256);
			EXPECT_TRUE(!i || (i == 1) == (members[0].tensor.data == block));
			EXPECT_TRUE(result_of(recvs[i]).metadata_bytes == 6 &&
				    !memcmp(result_of(recvs[i]).metadata, "step 7", 6));
		}
	}
}

TEST_F(linked, a_bundle_without_members_travels)
{
	struct layers none = { 0 };
	struct ferry_op *send;

	ASSERT_OK(layers_make(&none, true));
	EXPECT_DONE(post_send(self->to_b, "x", BUNDLE(none)));
	EXPECT_NE(NULL, result_of(post_recv(self->to_a, "x", NULL, NULL)).bundle);
	send = post_send(self->to_b, "x", BUNDLE(none, .flags = FERRY_OP_CONFIRM));
	SYNC();
	EXPECT_FALSE(ferry_op_done(send));
	EXPECT_DONE(post_recv(self->to_a, "x", BUNDLE(none)));
	EXPECT_DONE(send);
}

TEST_F(linked, tied_members_travel_once_where_they_stay_tied)
{
	for_both_sizes(bytes) {
		struct layers from = { 3,
				       1,
				       { NAMED(bytes, "in"), NAMED(8, "norm"),
					 NAMED(bytes, "out") } },
			      to = from, other = from;
		struct ferry_bundle *tied_from, *tied_to;
		const struct ferry_bundle_member *members;
		struct ferry_op *recv;

		MAKE(from, to);
		ASSERT_OK(layers_make(&other, false));
		tied_from = tie_last(&from, 0);
		tied_to = tie_last(&to, 0);
		for (int i = 0; i < 3; i++)
			post_send(self->to_b, "x", NULL, OPTIONS(.bundle = tied_from));
		EXPECT_EQ(2 * bytes + 16,
			  result_of(post_recv(self->to_a, "x", NULL, OPTIONS(.bundle = tied_to)))
				  .bytes);
		EXPECT_TRUE(layer_has(&to, 0, 0, NULL, NULL, 1) &&
			    layer_has(&to, 1, 1, NULL, NULL, 1));
		recv = post_recv(self->to_a, "x", NULL, NULL);
		members = members_of(recv, 3);
		ASSERT_NE(NULL, members);
		EXPECT_TRUE(members[0].tensor.data == members[2].tensor.data &&
			    member_has(&members[2], 0));
		ASSERT_OK(ferry_op_give_back(recv, NULL, &last));
		for (int i = 0; i < 2; i++) {
			EXPECT_EQ(4 * bytes + 16,
				  result_of(post_recv(self->to_a, "x", BUNDLE(other))).bytes);
			EXPECT_TRUE(layer_has(&other, 2, 0, NULL, NULL, 1));
		}

		post_send(self->to_b, "x", BUNDLE(from));
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
			       post_recv(self->to_a, "x", NULL, OPTIONS(.bundle = tied_to)));
		EXPECT_TOLD("member \"out\": in the destination it is the same memory as another");
		recv = post_recv(self->to_a, "x", NULL,
				 OPTIONS(.bundle = tie_last(&to, FERRY_MEMBER_CONVERTIBLE)));
		EXPECT_EQ(FERRY_RESULT_DIVERTED, result_of(recv).flags);
		EXPECT_TRUE(member_has(&members_of(recv, 3)[2], 2));
	}
}

TEST_F(linked, a_member_that_can_be_converted_or_missing_diverts_all)
{
	struct layers from = { 2, 1, { NAMED(LARGE, "a"), NAMED(8, "b") } };
	struct layers more = {
		3, 1, { NAMED(LARGE, "a"), NAMED(8, "b"), NAMED(0, "c", FERRY_MEMBER_OPTIONAL) }
	};
	struct ferry_bundle_member members[2];
	struct ferry_bundle *bundles[2];
	size_t count;

	MAKE(from, more);
	memcpy(members, ferry_bundle_members(more.bundle, &count), sizeof(members));
	members[1].tensor.dtype.code = FERRY_DTYPE_INT;
	members[1].flags = FERRY_MEMBER_CONVERTIBLE;
	bundles[0] = more.bundle;
	ASSERT_OK(ferry_bundle_create(members, 2, NULL, &bundles[1], &last));
	for (size_t i = 0; i < ARRAY_SIZE(bundles); i++) {
		struct ferry_op *recv =
			post_recv(self->to_a, "x", NULL, OPTIONS(.bundle = bundles[i]));

		EXPECT_DONE(post_send(self->to_b, "x", BUNDLE(from)));
		ASSERT_OK(ferry_op_wait_parts(recv, 1, PATIENCE_NS, &last));
		EXPECT_EQ(FERRY_RESULT_DIVERTED, result_of(recv).flags);
		EXPECT_TRUE(member_has(&members_of(recv, 2)[0], 0) &&
			    member_has(&members_of(recv, 2)[1], 1));
		EXPECT_TRUE(layers_are_untouched(&more));
	}
}

TEST_F(linked, an_optional_member_diverts_a_partial_fetch_and_is_not_passed_over)
{
	struct layers from = {
		3, 1, { NAMED(LARGE, "a"), NAMED(8, "b"), NAMED(8, "c", FERRY_MEMBER_OPTIONAL) }
	};
	struct layers to = { 1, 1, { NAMED(LARGE, "a") }, FERRY_BUNDLE_DIVERTIBLE };
	struct ferry_op *op, *publication;

	MAKE(from, to);
	ASSERT_OK(ferry_publish(self->nodes.a, "w", 1, BUNDLE(from), &publication, &last));
	ASSERT_OK(ferry_fetch(self->to_a, "w", NULL, BUNDLE(to, .flags = FERRY_OP_PARTIAL), &op,
			      &last));
	EXPECT_EQ(FERRY_RESULT_DIVERTED, result_of(op).flags);
	EXPECT_EQ(NULL, members_of(op, 3)[1].tensor.data);
	EXPECT_TRUE(member_has(&members_of(op, 3)[0], 0) && member_has(&members_of(op, 3)[2], 2));
	EXPECT_TRUE(layers_are_untouched(&to));
}

TEST_F(linked, a_sender_alone_cannot_divert_a_receive)
{
	struct layers from = { 2, 1, { NAMED(LARGE, "a"), NAMED(8, "b", FERRY_MEMBER_OPTIONAL) } };
	struct layers to = { 1, 1, { NAMED(LARGE, "a") } };
	struct ferry_op *send, *recv;

	MAKE(from, to);
	send = post_send(self->to_b, "x", BUNDLE(from));
	recv = post_recv(self->to_a, "x", BUNDLE(to));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_op_wait(recv, PATIENCE_NS, &last));
	EXPECT_TOLD("the destination has no such member");
	recv = post_recv(self->to_a, "x", BUNDLE(to, .flags = FERRY_OP_PARTIAL));
	EXPECT_EQ(0, result_of(recv).flags);
	EXPECT_TRUE(layers_have_all(&to));
	EXPECT_DONE(send);
}

TEST_F(linked, a_partial_receive_keeps_the_rest_and_a_partial_fetch_leaves_it)
{
	for_both_sizes(bytes) {
		struct layers from = { 3,
				       1,
				       { NAMED(bytes, "a"), NAMED(bytes, "b"), NAMED(8, "c") } },
			      all = from;
		struct layers to = { 3,
				     1,
				     { NAMED(8, "c"), NAMED(8, "unsent"), NAMED(bytes, "a") } },
			      fetched = to;
		struct ferry_op *op, *publication;

		MAKE(from, to);
		ASSERT_OK(layers_make(&all, false) ?: layers_make(&fetched, false));
		op = post_recv(self->to_a, "x", BUNDLE(to, .flags = FERRY_OP_PARTIAL));
		EXPECT_DONE(post_send(self->to_b, "x", BUNDLE(from)));
		EXPECT_TRUE(!result_of(op).flags && member_has(&members_of(op, 3)[1], 1));
		EXPECT_TRUE(layer_has(&to, 0, 2, NULL, NULL, 1) &&
			    layer_has(&to, 1, 0, NULL, NULL, 0) &&
			    layer_has(&to, 2, 0, NULL, NULL, 1));
		ASSERT_OK(ferry_op_give_back(op, NULL, &last));
		EXPECT_DONE(post_recv(self->to_a, "x", BUNDLE(all)));
		EXPECT_TRUE(layers_have_all(&all));

		ASSERT_OK(ferry_publish(self->nodes.a, "w", bytes, BUNDLE(from), &publication,
					&last));
		ASSERT_OK(ferry_fetch(self->to_a, "w", NULL,
				      BUNDLE(fetched, .flags = FERRY_OP_PARTIAL), &op, &last));
		EXPECT_EQ(2 * bytes + 16, result_of(op).bytes);
		EXPECT_EQ(NULL, members_of(op, 3)[1].tensor.data);
		EXPECT_TRUE(layer_has(&fetched, 0, 2, NULL, NULL, 1) &&
			    layer_has(&fetched, 2, 0, NULL, NULL, 1));
	}
}

static void expect_given_back(struct __test_metadata *_metadata, struct nodes *nodes,
			      enum kind kind, size_t bytes)
{
	static const int64_t first[] = { 3, 0 }, second[] = { 1, 2 };
	struct layers from = { 3, 2, { { MALLOC, bytes }, { MALLOC, 3 }, { MALLOC, 40, true } } };
	struct layers to = { 3, 4, { { kind, bytes, true }, { MALLOC, 3 }, { kind, 40 } } },
		      next = to;
	struct ferry_op *recv;

	MAKE(from, to);
	ASSERT_OK(layers_make(&next, false));
	recv = post_recv(nodes->to_a, "x", BUNDLE(to, .blocks = BLOCKS(1, 2, first)));
	EXPECT_DONE(post_send(nodes->to_b, "x", BUNDLE(from)));
	EXPECT_DONE(recv);
	EXPECT_TRUE(layers_have(&to, first, NULL, 2));
	ASSERT_OK(ferry_op_give_back(recv, NULL, &last));
	recv = post_recv(nodes->to_a, "x", NULL, NULL);
	EXPECT_TRUE(member_has(&members_of(recv, 3)[2], 2));
	ASSERT_OK(ferry_op_give_back(recv, NULL, &last));
	EXPECT_DONE(post_recv(nodes->to_a, "x", BUNDLE(next, .blocks = BLOCKS(1, 2, second))));
	EXPECT_TRUE(layers_have(&next, second, NULL, 2));
}

TEST_F(linked, one_that_is_given_back_goes_whole_to_the_next)
{
	for_both_sizes(bytes)
		expect_given_back(_metadata, &self->nodes, MALLOC, bytes);
}

TEST_F(linked, one_that_is_released_after_only_its_parts_were_seen_is_given_back)
{
	struct layers from = { 2, 1, { { MALLOC, LARGE }, { MALLOC, 8 } } }, to = from;
	struct ferry_op *recv;

	MAKE(from, to);
	ASSERT_OK(ferry_recv(self->to_a, "x", BUNDLE(to), &recv, &last));
	EXPECT_DONE(post_send(self->to_b, "x", BUNDLE(from)));
	SYNC();
	ASSERT_OK(ferry_op_wait_parts(recv, 1, PATIENCE_NS, &last));
	ferry_op_release(recv);
	recv = post_recv(self->to_a, "x", NULL, NULL);
	ASSERT_OK(outcome(recv));
	EXPECT_TRUE(member_has(members_of(recv, 2), 0));
}

TEST_F(gpus, one_on_a_gpu_that_is_given_back_goes_whole_to_the_next)
{
	ASSERT_OK(nodes_open(&self->nodes, NULL));
	for_both_sizes(bytes)
		expect_given_back(_metadata, &self->nodes, MEM_ALLOC, bytes);
}

static bool is_not_member(void *moved, size_t index)
{
	return index != *(_Atomic size_t *)moved;
}

TEST_F(linked, a_member_that_has_moved_fails_its_operation_by_name)
{
	struct layers layers = { 2, 1, { NAMED(LARGE, "a"), NAMED(LARGE, "b") } }, to = layers;
	static _Atomic size_t moved;
	const struct ferry_bundle_options options = { sizeof(options), .intact = is_not_member,
						      .context = &moved };
	struct ferry_bundle *movable;
	struct ferry_op *op;
	size_t count;

	MAKE(layers, to);
	ASSERT_OK(ferry_bundle_create(ferry_bundle_members(to.bundle, &count), 2, &options,
				      &movable, &last));
	moved = SIZE_MAX;
	op = post_recv(self->to_a, "x", NULL, OPTIONS(.bundle = movable));
	moved = 1;
	post_send(self->to_b, "x", BUNDLE(layers));
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, op);
	EXPECT_TOLD("member \"b\": the tensor's storage was freed");
	EXPECT_TRUE(layers_are_untouched(&to));
	EXPECT_DONE(post_recv(self->to_a, "x", NULL, NULL));

	moved = SIZE_MAX;
	op = post_send(self->to_b, "x", NULL, OPTIONS(.bundle = movable));
	moved = 1;
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, post_recv(self->to_a, "x", NULL, NULL));
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, op);
}

static bool count_question(void *asked, size_t index)
{
	++*(_Atomic size_t *)asked;
	return true;
}

#define ALTERNATING 512

/* Publishes so many members, and fetches every other one. */
static struct ferry_op *fetch_alternate(struct nodes *nodes,
					const struct ferry_bundle_options *source_options,
					struct ferry_op_options *options)
{
	const size_t width = 4 * KIB;
	struct ferry_bundle_member all[ALTERNATING], even[ALTERNATING / 2];
	char *from = memory_new(FERRY_HOST, ALTERNATING * width).data;
	char *to = pattern_new(ALTERNATING * width, 0), names[ALTERNATING][4];
	const struct ferry_tensor vector = *VECTOR(NULL, width);
	struct ferry_op *op = NULL, *publication;
	struct ferry_bundle *source = NULL;

	for (size_t i = 0; i < ALTERNATING; i++) {
		snprintf(names[i], sizeof(*names), "%zu", i);
		all[i] = (struct ferry_bundle_member){ names[i], vector };
		all[i].tensor.data = from + i * width;
		even[i / 2] = all[i - i % 2];
		even[i / 2].tensor.data = to + i * width;
	}
	options->flags = FERRY_OP_PARTIAL;
	if (!ferry_bundle_create(all, ALTERNATING, source_options, &source, &last) &&
	    !ferry_bundle_create(even, ALTERNATING / 2, NULL, &options->bundle, &last) &&
	    !ferry_publish(nodes->a, "w", 1, NULL, OPTIONS(.bundle = source), &publication, &last))
		ferry_fetch(nodes->to_a, "w", NULL, NULL, options, &op, &last);
	ferry_bundle_release(source);
	ferry_bundle_release(options->bundle);
	return op;
}

TEST_F(linked, a_member_is_not_asked_about_again_for_each_gap_in_a_partial_fetch)
{
	static _Atomic size_t asked;
	const struct ferry_bundle_options options = { sizeof(options), .intact = count_question,
						      .context = &asked };

	EXPECT_DONE(fetch_alternate(&self->nodes, &options, OPTIONS()));
	EXPECT_GE(10 * ALTERNATING, atomic_load(&asked));
}

static bool is_intact_at_length(void *unused)
{
	return !usleep(1000);
}

TEST_F(linked, a_deadline_passes_between_the_gaps_of_a_partial_fetch)
{
	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED,
		       fetch_alternate(&self->nodes, NULL,
				       OPTIONS(.intact = is_intact_at_length,
					       .timeout_ns = 200 * NS_PER_MS)));
}

static bool count_call(void *calls)
{
	return count_question(calls, 0);
}

TEST_F(linked, a_diverted_receive_that_is_released_asks_its_caller_nothing_more)
{
	struct layers from = { 2,
			       1,
			       { NAMED(32 * MIB, "a"), NAMED(8, "b", FERRY_MEMBER_OPTIONAL) } };
	struct layers to = { 1, 1, { NAMED(32 * MIB, "a") }, FERRY_BUNDLE_DIVERTIBLE };
	struct ferry_op *send, *recv;
	static _Atomic size_t calls;

	MAKE(from, to);
	ASSERT_OK(ferry_recv(self->to_a, "x", BUNDLE(to, .intact = count_call, .context = &calls),
			     &recv, &last));
	send = post_send(self->to_b, "x", BUNDLE(from));
	ASSERT_TRUE(in_time(ferry_op_state(recv) >= FERRY_OP_MOVING));
	ferry_op_release(recv);
	calls = 0;
	EXPECT_DONE(send);
	EXPECT_EQ(0, atomic_load(&calls));
}

#define EXPECT_NO_BUNDLE(told, ...)                                                             \
	do {                                                                                    \
		const struct ferry_bundle_member given[] = { __VA_ARGS__ };                     \
		EXPECT_EQ(FERRY_INVALID_ARGUMENT,                                               \
			  ferry_bundle_create(given, ARRAY_SIZE(given), NULL, &bundle, &last)); \
		EXPECT_TOLD(told);                                                              \
	} while (0)

TEST(bad_members_are_refused_by_name)
{
	struct ferry_tensor good = *VECTOR(pattern_new(8, 0), 8), dead = good;
	char *long_name = memset(pattern_new(FERRY_MAX_MEMBER_NAME_LENGTH + 2, 0), 'n',
				 FERRY_MAX_MEMBER_NAME_LENGTH + 1);
	struct ferry_bundle *bundle;

	dead.flags = FERRY_TENSOR_DEAD;
	EXPECT_NO_BUNDLE("member \"a\": two members have this name", { "a", good }, { "a", good });
	EXPECT_NO_BUNDLE("member 1: either all members have a name", { "a", good }, { NULL, good });
	EXPECT_NO_BUNDLE("member 1: a member cannot be dead", { NULL, good }, { NULL, dead });
	EXPECT_NO_BUNDLE("member 1: the tensor has 8 bytes at", { NULL, good },
			 { NULL, *VECTOR(NULL, 8) });
	EXPECT_NO_BUNDLE("member \"b\": ", { "b", *VECTOR(good.data, -1) });
	EXPECT_NO_BUNDLE("...\": its name is longer than the limit", { long_name, good });
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_bundle_create(&(struct ferry_bundle_member){ 0 }, FERRY_MAX_MEMBERS + 1,
				      NULL, &bundle, &last));
	EXPECT_TOLD("1048577 members, and the limit is 1048576");
}

/* Two views of rows of 16 bytes, each some bytes wide from some column on. */
static enum ferry_code receive_into_columns(struct ferry_peer *peer, size_t first, size_t second,
					    int64_t width)
{
	static char memory[8 * 16];
	struct ferry_bundle_member members[] = { { NULL, *POOL(memory + first, 4, width) },
						 { NULL, *POOL(memory + second, 4, width) } };
	struct ferry_bundle *bundle;
	struct ferry_op *op = NULL;
	enum ferry_code code;

	members[0].tensor.strides = members[1].tensor.strides = (int64_t[]){ 16, 1 };
	code = ferry_bundle_create(members, 2, NULL, &bundle, &last);
	if (code)
		return code;
	code = ferry_recv(peer, "x", NULL, OPTIONS(.bundle = bundle), &op, &last);
	ferry_op_release(op);
	ferry_bundle_release(bundle);
	return code;
}

TEST_F(linked, members_of_a_destination_may_interleave_and_not_overlap)
{
	for (size_t second = 0; second < 64; second++) {
		for (int64_t width = 1; width <= 16; width++) {
			bool overlap = false;

			for (size_t byte = 0; second != 3 && byte < 4 * 16; byte++) {
				int64_t in_second = 3 + byte - second;

				overlap |= (int64_t)byte % 16 < width && in_second >= 0 &&
					   in_second < 4 * 16 && in_second % 16 < width;
			}
			ASSERT_EQ(overlap ? FERRY_INVALID_ARGUMENT : FERRY_OK,
				  receive_into_columns(self->to_a, 3, second, width))
			TH_LOG("%zu, %lld: %s", second, (long long)width, last.message);
		}
	}
	receive_into_columns(self->to_a, 0, 1, 2);
	EXPECT_TOLD("member 1: it overlaps member 0 in the destination");
}

TEST_F(linked, an_overlap_is_found_across_many_interleaved_members)
{
	static char memory[4][64];
	struct ferry_bundle_member members[41];
	const int64_t shape[] = { 2, 1 }, strides[] = { 64, 1 };
	struct ferry_bundle *bundle;
	struct ferry_op *op;

	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		members[i] = (struct ferry_bundle_member){ NULL, *POOL(&memory[0][i], 2, 1) };
		members[i].tensor.shape = shape;
		members[i].tensor.strides = strides;
	}
	members[40].tensor.data = &memory[1][0];
	ASSERT_OK(ferry_bundle_create(members, ARRAY_SIZE(members), NULL, &bundle, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_recv(self->to_a, "x", NULL, OPTIONS(.bundle = bundle), &op, &last));
	EXPECT_TOLD("member 40: it overlaps member 0 in the destination");
	ferry_bundle_release(bundle);
}

TEST_F(linked, blocks_must_suit_each_member)
{
	struct ferry_bundle_member members[] = { { "big", *POOL(pattern_new(64, 0), 8, 8) },
						 { "small", *POOL(pattern_new(4, 0), 4) } };
	struct ferry_bundle *bundle;
	struct ferry_op *op;

	ASSERT_OK(ferry_bundle_create(members, 2, NULL, &bundle, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_send(self->to_b, "x", NULL,
			     OPTIONS(.bundle = bundle, .blocks = BLOCKS(1, 1, (int64_t[]){ 0 })),
			     &op, &last));
	EXPECT_TOLD("member \"small\": the blocks' axis is 1, and the pool has 1 dimensions");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_send(self->to_b, "x", NULL,
			     OPTIONS(.bundle = bundle, .blocks = BLOCKS(0, 1, (int64_t[]){ 4 })),
			     &op, &last));
	EXPECT_TOLD("indices[0] is 4, and the pool has 4 blocks");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_send(self->to_b, "x", &members[0].tensor,
						     OPTIONS(.bundle = bundle), &op, &last));
	EXPECT_TOLD("both a tensor and a bundle");
	ferry_bundle_release(bundle);
}

TEST_F(linked, very_many_members_meet_by_name)
{
	const size_t count = VIEW_ROUNDS(262144), width = 12;
	struct ferry_bundle_member *members = pattern_new(count * sizeof(*members), 0);
	char *names = pattern_new(8 * count, 0), *from = pattern_new(width * count, 1),
	     *to = pattern_new(width * count, 0);
	const struct ferry_tensor vector = *VECTOR(NULL, width);
	struct ferry_bundle *bundles[2];

	for (int is_destination = 0; is_destination < 2; is_destination++) {
		for (size_t i = 0; i < count; i++) {
			size_t own = is_destination ? count - 1 - i : i;

			snprintf(names + 8 * own, 8, "%x", (unsigned int)own & 0xffffff);
			members[i] = (struct ferry_bundle_member){ names + 8 * own, vector };
			members[i].tensor.data = (is_destination ? to : from) + width * own;
		}
		ASSERT_OK(
			ferry_bundle_create(members, count, NULL, &bundles[is_destination], &last));
	}
	post_send(self->to_b, "x", NULL, OPTIONS(.bundle = bundles[0]));
	EXPECT_DONE(post_recv(self->to_a, "x", NULL, OPTIONS(.bundle = bundles[1])));
	EXPECT_TRUE(pattern_holds(to, width * count, 1));
	ferry_bundle_release(bundles[0]);
	ferry_bundle_release(bundles[1]);
}

TEST_HARNESS_MAIN
