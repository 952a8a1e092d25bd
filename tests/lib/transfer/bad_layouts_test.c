// SPDX-License-Identifier: GPL-2.0-only
/* Strides and blocks that are refused: a caller's at once, and a peer's by ending the link. */
#include "support/node/linked.h"
#include "support/node/views.h"

#include "buffer/bundle.h"
#include "node/node.h"

FIXTURE(two)
{
	struct nodes nodes;
};

FIXTURE_SETUP(two)
{
	ASSERT_OK(nodes_open(&self->nodes, NULL));
	nodes_act_apart(&self->nodes);
}

FIXTURE_TEARDOWN(two)
{
	nodes_close(&self->nodes);
}

#define EXPECT_REFUSED(post, text, tensor, list)                                                 \
	do {                                                                                     \
		EXPECT_EQ(NULL, post(self->nodes.to_b, "x", tensor, OPTIONS(.blocks = (list)))); \
		EXPECT_EQ(FERRY_INVALID_ARGUMENT, last.code);                                    \
		EXPECT_TOLD(text);                                                               \
	} while (0)

#define LIST(...)                                                       \
	BLOCKS(0, sizeof((int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t), \
	       ((int64_t[]){ __VA_ARGS__ }))

static char memory[4 * KIB];

TEST_F(two, a_bad_list_is_refused_with_its_fault)
{
	const struct ferry_tensor *pool = POOL(memory, 100, 8);
	int64_t *indices = shuffled(100, 1);
	char text[64];

	EXPECT_REFUSED(post_send, "indices[1] is 100, and the pool has 100", pool, LIST(3, 100));
	EXPECT_REFUSED(post_recv, "indices[0] is -1", pool, LIST(-1, 3));
	EXPECT_REFUSED(post_send, "indices[0] is 4294967297", pool, LIST((1LL << 32) + 1));
	EXPECT_REFUSED(post_send, "the pool has 0 blocks", POOL(memory, 0, 8), LIST(0));
	EXPECT_REFUSED(post_recv, "block 7 twice, the second time in indices[2]", pool,
		       LIST(7, 8, 7));
	EXPECT_REFUSED(post_recv, "block 99999 twice", POOL(memory, 100000), LIST(99999, 0, 99999));
	EXPECT_REFUSED(post_send, "axis is 2", pool, BLOCKS(2, 1, indices));
	EXPECT_REFUSED(post_send, "no indices", pool, BLOCKS(0, 1, NULL));
	EXPECT_REFUSED(post_send, "limit is 4194304", pool,
		       BLOCKS(0, FERRY_MAX_BLOCKS + 1, indices));
	EXPECT_REFUSED(post_send, "limit is 4294967295", POOL(memory, 1LL << 32), LIST(0));
	EXPECT_REFUSED(post_send, "ferry_blocks.size", pool, &(struct ferry_blocks){ 0 });
	EXPECT_REFUSED(post_recv, "no pool", NULL, LIST(0));

	/* Wherever in a long list it is. */
	for (size_t i = 1; i < 100; i++) {
		int64_t kept = indices[i];

		snprintf(text, sizeof(text), "indices[%zu]", i);
		indices[i] = 100;
		EXPECT_REFUSED(post_send, text, pool, BLOCKS(0, 100, indices));
		indices[i] = indices[0];
		EXPECT_REFUSED(post_recv, text, pool, BLOCKS(0, 100, indices));
		indices[i] = kept;
	}
	EXPECT_NE(NULL, post_recv(self->nodes.to_b, "x", pool,
				  OPTIONS(.blocks = BLOCKS(0, 100, indices))));
	free(indices);
}

TEST_F(two, a_destination_may_not_overlap_itself_and_a_source_may)
{
	static const int64_t strides[][2] = { { 0, 1 }, { 4, 0 },  { 3, 1 },
					      { 1, 1 }, { -3, 1 }, { 2, 3 } };
	struct ferry_tensor view = *POOL(memory + KIB, 4, 4);

	for (size_t i = 0; i < ARRAY_SIZE(strides); i++) {
		view.strides = strides[i];
		EXPECT_REFUSED(post_recv, "overlap", &view, NULL);
		EXPECT_DONE(post_send(self->nodes.to_b, "x", &view, NULL));
	}
	view.strides = strides[2];
	EXPECT_REFUSED(post_recv, "overlap", &view, LIST(1, 0));
}

/* Marks each element, which is one byte. */
static bool meets_itself(const int64_t *shape, const int64_t *strides)
{
	bool taken[sizeof(memory)] = { false };

	for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; i++) {
		bool *place =
			&taken[KIB + i / shape[2] / shape[1] * strides[0] +
			       i / shape[2] % shape[1] * strides[1] + i % shape[2] * strides[2]];

		if (*place)
			return true;
		*place = true;
	}
	return false;
}

TEST(strides_that_interleave_are_refused_only_if_two_elements_meet)
{
	unsigned int seed = 1, accepted = 0;

	for (int round = 0; round < 20000; round++) {
		int64_t shape[3], strides[3], travels[FERRY_MAX_RANK];
		struct ferry_tensor view = *POOL(memory + KIB, 1, 1, 1);
		struct ferry_layout_store *store = ferry_layout_store_get(0);
		struct ferry_data_segment segment = { 0 };
		bool refused;

		for (int i = 0; i < 3; i++) {
			shape[i] = 1 + rand_r(&seed) % 5;
			strides[i] = rand_r(&seed) % 41 - 20;
		}
		view.shape = shape;
		view.strides = strides;
		ASSERT_OK(ferry_data_segment_lay_out(&segment, &view, store, travels, &last));
		refused = segment.layout && ferry_layout_check_disjoint(segment.layout, &last);
		ASSERT_EQ(meets_itself(shape, strides), refused) TH_LOG("round %d", round);
		accepted += !refused;
		ferry_layout_store_put(store);
	}
	EXPECT_LT(5000, accepted);
}

TEST_F(two, strides_stay_on_whole_bytes_and_in_the_address_space)
{
	struct ferry_tensor view = *POOL(memory, 4, 3);

	view.strides = (int64_t[]){ INT64_MAX / 2, 1 };
	EXPECT_REFUSED(post_send, "outside the address space", &view, NULL);
	view.strides = (int64_t[]){ INT64_MIN, 1 };
	EXPECT_REFUSED(post_send, "outside the address space", &view, LIST(3));
	view.strides = (int64_t[]){ -(int64_t)(uintptr_t)memory, 1 };
	EXPECT_REFUSED(post_send, "outside the address space", &view, NULL);

	view.dtype = (struct ferry_dtype){ FERRY_DTYPE_FLOAT4_E2M1FN, 4, 1 };
	view.strides = (int64_t[]){ 4, 1 };
	EXPECT_REFUSED(post_send, "gaps inside a byte", &view, NULL);
	view.strides = NULL;
	EXPECT_REFUSED(post_recv, "gaps inside a byte", &view, LIST(0));
	EXPECT_REFUSED(post_recv, "gaps inside a byte", &view, LIST(1, 2));
}

/* Has node "a" say what its library never would. */
static void say(struct ferry_peer *peer, const struct ferry_message *message)
{
	ferry_engine_lock(peer->session.engine);
	ferry_session_send(&peer->session, message);
	ferry_engine_unlock(peer->session.engine);
}

static void say_part(struct ferry_peer *peer, struct ferry_wire_part part, const void *bytes)
{
	const union ferry_message_body body = { .part = part };

	say(peer, &(struct ferry_message){ FERRY_MESSAGE_LAYOUT, &body, .bytes = bytes });
}

static void say_form(struct ferry_peer *peer, uint64_t send, uint32_t role,
		     const struct ferry_layout_form *form)
{
	size_t bytes = offsetof(struct ferry_layout_form, dimensions) + sizeof(*form->dimensions);

	say_part(peer, (struct ferry_wire_part){ send, role, bytes }, form);
}

#define PLAIN(run, count, stride)             \
	{                                     \
		run, 0, 1, FERRY_NO_AXIS,     \
		{                             \
			{                     \
				count, stride \
			}                     \
		}                             \
	}
#define LISTED(pool, count)              \
	{                                \
		8, pool, 1, 0,           \
		{                        \
			{                \
				count, 8 \
			}                \
		}                        \
	}

TEST(a_peers_malformed_layout_ends_the_link)
{
	static const uint32_t indices[] = { 1, 4, 0 };
	static const struct {
		const char *fault;
		struct ferry_layout_form form;
		uint32_t role, index_bytes;
	} cases[] = {
		{ "no use on this transport", PLAIN(8, 2, 16), FERRY_LAYOUT_DESTINATION },
		{ "no use on this transport", PLAIN(8, 2, 16), 0 },
		{ "is malformed", PLAIN(0, 2, 16), FERRY_LAYOUT_AHEAD },
		{ "is malformed", PLAIN(8, 0, 16), FERRY_LAYOUT_AHEAD },
		{ "is malformed", { 8, 0, 2, FERRY_NO_AXIS, { { 2, 16 } } }, FERRY_LAYOUT_AHEAD },
		{ "is malformed", { 8, 4, 1, 1, { { 2, 16 } } }, FERRY_LAYOUT_AHEAD },
		{ "is malformed", LISTED(0, 2), FERRY_LAYOUT_AHEAD },
		{ "is malformed", LISTED(4, FERRY_MAX_BLOCKS + 1), FERRY_LAYOUT_ASKED },
		{ "spans 2^63", PLAIN(8, 3, INT64_MIN / 2), FERRY_LAYOUT_AHEAD },
		{ "exceeds its credit", LISTED(4, MIB), FERRY_LAYOUT_AHEAD },
		{ "outside its pool", LISTED(4, 2), FERRY_LAYOUT_AHEAD, 8 },
		{ "does not belong", LISTED(5, 2), FERRY_LAYOUT_AHEAD, 12 },
		{ "does not belong", LISTED(5, 2), FERRY_LAYOUT_AHEAD, 7 },
		{ "came twice", PLAIN(8, 2, 16), FERRY_LAYOUT_AHEAD },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct nodes nodes = { 0 };

		ASSERT_OK(nodes_open(&nodes, NULL));
		say_form(nodes.to_b, 7, cases[i].role, &cases[i].form);
		if (cases[i].index_bytes)
			say_part(nodes.to_b,
				 (struct ferry_wire_part){ 7, cases[i].role, cases[i].index_bytes },
				 indices);
		else
			say_form(nodes.to_b, 7, cases[i].role, &cases[i].form);
		EXPECT_OUTCOME(FERRY_DATA_LOSS, post_recv(nodes.to_a, "x", NULL, NULL));
		EXPECT_TOLD(cases[i].fault);
		nodes_close(&nodes);
	}
}

TEST_F(two, a_peers_layout_has_to_fit_its_offer_and_its_mapping)
{
	static const struct {
		const char *fault;
		struct ferry_layout_form form;
		uint64_t span;
	} cases[] = {
		{ "lays out 131072", PLAIN(64 * KIB, 2, 64 * KIB), 128 * KIB },
		{ "that span 1081344", PLAIN(32 * KIB, 2, MIB), 128 * KIB },
		{ "of a region of 1048576", PLAIN(32 * KIB, 2, MIB), MIB + 32 * KIB },
	};
	char *to = pattern_new(64 * KIB, 0);
	struct ferry_peer *to_b = self->nodes.to_b;
	struct ferry_header header = { 0, "x", 1, .tensor = *VECTOR(NULL, 64 * KIB),
				       .bytes = 64 * KIB };
	struct ferry_region *region;
	void *from;

	/* An honest send, so that the region is mapped. */
	ASSERT_OK(ferry_alloc(HOST, MIB, &from, &last));
	post_send(to_b, "x", VECTOR(from, 64 * KIB), NULL);
	EXPECT_DONE(post_recv(self->nodes.to_a, "x", VECTOR(to, 64 * KIB), NULL));
	pattern_fill(from, MIB, 1);
	ASSERT_OK(ferry_region_get(from, MIB, HOST, false, &region, &last));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const union ferry_message_body body = {
			.offer = { 100 + i,
				   { .region = region->id, .span = cases[i].span },
				   .paths = { FERRY_PATH_BIT(FERRY_PATH_SHM_MAP) } }
		};

		say_form(to_b, 100 + i, FERRY_LAYOUT_AHEAD, &cases[i].form);
		say(to_b, &(struct ferry_message){ FERRY_MESSAGE_OFFER, &body, &header });
		EXPECT_OUTCOME(FERRY_DATA_LOSS,
			       post_recv(self->nodes.to_a, "x", VECTOR(to, 64 * KIB), NULL));
		EXPECT_TOLD(cases[i].fault);
	}
	EXPECT_TRUE(pattern_holds(to, 64 * KIB, 0));
	ferry_region_put(region);
	ferry_free(from);
}

/* Two members of two rows. The second lies @distance after the first, which begins its region. */
static void say_bundle(struct ferry_peer *peer, uint64_t id, const struct ferry_region *region,
		       size_t distance)
{
	const struct ferry_bundle_member members[] = {
		{ .tensor = *POOL(region->base, 2, 16 * KIB) },
		{ .tensor = *POOL(region->base + distance, 2, 16 * KIB) },
	};
	const struct ferry_remote_area area = { region->id, (uintptr_t)region->base };
	union ferry_message_body body = { 0 };
	struct ferry_writer encoded = { 0 };
	struct ferry_bundle *bundle;

	if (ferry_bundle_new(members, 2, &(struct ferry_bundle_options){ 0 }, &bundle, &last))
		return;
	bundle->area_count = 1;
	ferry_bundle_encode(bundle, &area, &encoded);
	body.part.bytes = encoded.size;
	say(peer,
	    &(struct ferry_message){ FERRY_MESSAGE_PARCEL, &body, .bytes = encoded.bytes.data });
	say(peer,
	    &(struct ferry_message){ FERRY_MESSAGE_BUNDLE, &(union ferry_message_body){ id } });
	ferry_writer_free(&encoded);
	ferry_bundle_release(bundle);
}

TEST_F(two, a_peers_bundle_has_to_fit_its_mapping_and_its_blocks)
{
	static const uint32_t indices[] = { 1, 0, 0 };
	static const struct {
		const char *fault;
		size_t distance;
		struct ferry_layout_form list;
	} cases[] = {
		{ "of a region of 1048576", MIB - 32 * KIB + 1, LISTED(2, 2) },
		{ "of a region of 1048576", -32 * KIB, LISTED(2, 2) },
		{ "does not fit its bundle", 32 * KIB, LISTED(3, 2) },
		{ "does not fit its bundle", 32 * KIB, LISTED(2, 3) },
		{ "does not fit its bundle", 32 * KIB, PLAIN(8, 2, 16) },
	};
	struct ferry_peer *to_b = self->nodes.to_b;
	struct ferry_header header = {
		0, "x", 1, .tensor = *VECTOR(NULL, 64 * KIB), .bytes = 64 * KIB, .members.blocks = 2
	};
	struct ferry_region *region;
	void *from;

	/* An honest send, so that the region is mapped. */
	ASSERT_OK(ferry_alloc(HOST, MIB, &from, &last));
	post_send(to_b, "x", VECTOR(from, 64 * KIB), NULL);
	EXPECT_DONE(post_recv(self->nodes.to_a, "x", NULL, NULL));
	ASSERT_OK(ferry_region_get(from, MIB, HOST, false, &region, &last));
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct ferry_layout_form *list = &cases[i].list;
		const union ferry_message_body body = {
			.offer = { 100 + i, .paths = { FERRY_PATH_BIT(FERRY_PATH_SHM_MAP) } }
		};
		const struct ferry_wire_part part = { 100 + i, FERRY_LAYOUT_AHEAD,
						      list->dimensions->count * sizeof(*indices) };

		header.description = 1 + i;
		say_bundle(to_b, header.description, region, cases[i].distance);
		say_form(to_b, part.send, part.role, list);
		if (list->axis != FERRY_NO_AXIS)
			say_part(to_b, part, indices);
		say(to_b, &(struct ferry_message){ FERRY_MESSAGE_OFFER, &body, &header });
		EXPECT_OUTCOME(FERRY_DATA_LOSS, post_recv(self->nodes.to_a, "x", NULL, NULL));
		EXPECT_TOLD(cases[i].fault);
	}
	ferry_region_put(region);
	ferry_free(from);
}

static enum ferry_code refuse_to_allocate(struct ferry_tensor *tensor, size_t bytes, void *rank)
{
	*(uint32_t *)rank = tensor->rank;
	return FERRY_RESOURCE_EXHAUSTED;
}

TEST_F(two, a_peers_bundle_has_to_be_announced_as_a_vector_of_bytes)
{
	const struct ferry_header header = { 0,
					     "x",
					     1,
					     .tensor = *POOL(NULL, 2, 2, 16 * KIB),
					     .bytes = 64 * KIB,
					     .description = 1,
					     .members.axis = FERRY_NO_AXIS };
	const union ferry_message_body body = { .offer = { 100 } };
	uint32_t rank = 0;
	struct ferry_op *recv =
		post_recv(self->nodes.to_a, "x", NULL,
			  OPTIONS(.allocator = refuse_to_allocate, .context = &rank));

	say_bundle(self->nodes.to_b, 1, &(struct ferry_region){ .base = memory }, 32 * KIB);
	say(self->nodes.to_b, &(struct ferry_message){ FERRY_MESSAGE_OFFER, &body, &header });
	EXPECT_OUTCOME(FERRY_DATA_LOSS, recv);
	EXPECT_TOLD("as a vector of bytes");
	EXPECT_EQ(0, rank);
}

TEST_HARNESS_MAIN
