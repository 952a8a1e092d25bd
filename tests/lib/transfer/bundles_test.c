// SPDX-License-Identifier: GPL-2.0-only
/* Bundles on every path: whole and by blocks, on several devices, and what they cost. */
#include "support/node/gpus.h"
#include "support/node/layers.h"
#include "support/node/views.h"

#include "support/memory/process.h"

#define BLOCK_COUNT 24
#define PICKED 9

static const int64_t from_list[PICKED] = { 23, 4, 5, 6, 4, 0, 17, 9, 11 };
static const int64_t to_list[PICKED] = { 1, 2, 3, 20, 8, 23, 0, 12, 7 };

/* One is empty, one is not aligned, one is longer than a bounce buffer, and two are alike. */
static struct layers shapes(const enum kind kinds[2], unsigned int gaps, size_t blocks)
{
	static const size_t rows[] = { 4 * KIB, 0, 4 * KIB + 3, 64 * KIB, 8 * KIB, 8 * KIB };
	struct layers layers = { ARRAY_SIZE(rows), blocks };

	for (size_t i = 0; i < layers.count; i++)
		layers.of[i] = (struct layer){ kinds[i / 2 % 2], rows[i], gaps >> i & 1 };
	return layers;
}

struct way {
	enum ferry_path path;
	enum kind from[2], to[2];
	bool is_chosen; /* without being demanded */
};

#define ALL(kind)          \
	{                  \
		kind, kind \
	}

static void expect_moved(struct __test_metadata *_metadata, struct nodes *nodes, struct way way,
			 unsigned int round)
{
	bool has_gaps = round & 1, from_blocks = round & 2, to_blocks = round & 4;
	size_t count = round & 6 ? PICKED : BLOCK_COUNT;
	struct layers from =
		shapes(way.from, has_gaps ? 0x31 : 0, from_blocks ? BLOCK_COUNT : count);
	struct layers to = shapes(way.to, has_gaps ? 0x0d : 0, to_blocks ? BLOCK_COUNT : count);
	enum ferry_path demand = way.is_chosen ? FERRY_PATH_AUTO : way.path;
	struct ferry_op *send, *recv;

	ASSERT_OK(layers_make(&from, true) ?: layers_make(&to, false));
	send = post_send(nodes->to_b, "kv", NULL,
			 OPTIONS(.bundle = from.bundle, .path = demand,
				 .blocks = from_blocks ? BLOCKS(1, PICKED, from_list) : NULL));
	recv = post_recv(nodes->to_a, "kv", NULL,
			 OPTIONS(.bundle = to.bundle, .path = demand,
				 .blocks = to_blocks ? BLOCKS(1, PICKED, to_list) : NULL));
	EXPECT_DONE(recv);
	EXPECT_DONE(send);
	EXPECT_TRUE(
		layers_have(&to, to_blocks ? to_list : NULL, from_blocks ? from_list : NULL, count))
	TH_LOG("%s, round %u", ferry_path_name(way.path), round);
	EXPECT_TRUE(!way.path || result_of(recv).path == way.path)
	TH_LOG("%s for %s", ferry_path_name(result_of(recv).path), ferry_path_name(way.path));
	ferry_op_release(send);
	ferry_op_release(recv);
	layers_free(&from);
	layers_free(&to);
}

/* TSan is slow at comparing, so it gets only the round with no gaps or blocks, and that with all. */
#ifdef __SANITIZE_THREAD__
#define ROUND_STEP 7
#else
#define ROUND_STEP 1
#endif

#define EXPECT_MOVED(...)                                            \
	for (unsigned int round = 0; round < 8; round += ROUND_STEP) \
	expect_moved(_metadata, &self->nodes, (struct way){ __VA_ARGS__ }, round)

TEST_F(linked, host_members_arrive_in_their_places)
{
	if (variant->one_process) {
		EXPECT_MOVED(FERRY_PATH_LOCAL, ALL(MALLOC), ALL(MALLOC), true);
	} else if (variant->transport == FERRY_TRANSPORT_SHM) {
		EXPECT_MOVED(FERRY_PATH_SHM_MAP, ALL(FERRY_HOST), ALL(MALLOC), true);
		EXPECT_MOVED(FERRY_PATH_SHM_READ, ALL(MALLOC), ALL(FERRY_HOST));
		EXPECT_MOVED(FERRY_PATH_SHM_STAGED, ALL(MALLOC), ALL(MALLOC));
	} else if (variant->transport == FERRY_TRANSPORT_VERBS) {
		EXPECT_MOVED(FERRY_PATH_VERBS, ALL(FERRY_HOST), ALL(FERRY_HOST), true);
		EXPECT_MOVED(FERRY_PATH_VERBS, { MALLOC, FERRY_HOST }, ALL(MALLOC));
		EXPECT_MOVED(FERRY_PATH_VERBS_STAGED, ALL(MALLOC), ALL(MALLOC));
	} else {
		EXPECT_MOVED(FERRY_PATH_TCP, ALL(MALLOC), ALL(MALLOC), true);
		EXPECT_MOVED(FERRY_PATH_TCP_STAGED, ALL(MALLOC), ALL(MALLOC));
	}
}

TEST_F(gpus, members_arrive_within_a_process)
{
	ASSERT_OK(nodes_open(&self->nodes, NULL));
	EXPECT_MOVED(FERRY_PATH_LOCAL, { FERRY_GPU, VMM }, ALL(MEM_ALLOC), true);
	EXPECT_MOVED(FERRY_PATH_LOCAL, ALL(MEM_ALLOC), ALL(PINNED), true);
	EXPECT_MOVED(FERRY_PATH_LOCAL, ALL(PINNED), ALL(MEM_ALLOC), true);
	EXPECT_MOVED(FERRY_PATH_SHM_STAGED, ALL(MEM_ALLOC), ALL(FERRY_GPU));
	EXPECT_MOVED(FERRY_PATH_AUTO, { MEM_ALLOC, MALLOC }, { MEM_ALLOC, MALLOC });
	EXPECT_MOVED(FERRY_PATH_AUTO, { MALLOC, MEM_ALLOC }, ALL(MEM_ALLOC));
	EXPECT_MOVED(FERRY_PATH_AUTO, ALL(MEM_ALLOC), { MALLOC, MEM_ALLOC });
}

TEST_F(gpus, members_arrive_over_tcp)
{
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_TCP)));
	EXPECT_MOVED(FERRY_PATH_TCP_STAGED, ALL(MEM_ALLOC), ALL(MEM_ALLOC), true);
	EXPECT_MOVED(FERRY_PATH_AUTO, { MEM_ALLOC, MALLOC }, { MALLOC, MEM_ALLOC });
	EXPECT_MOVED(FERRY_PATH_AUTO, { MEM_ALLOC, MALLOC }, { MEM_ALLOC, MALLOC });
}

static const struct way ways_apart[] = {
	{ FERRY_PATH_CUDA_IPC, { MEM_ALLOC, VMM }, ALL(MEM_ALLOC), true },
	{ FERRY_PATH_CUDA_IPC, ALL(MEM_ALLOC), ALL(PINNED), true },
	{ FERRY_PATH_CUDA_STAGED, ALL(PRIVATE_VMM), ALL(MEM_ALLOC), true },
	{ FERRY_PATH_CUDA_STAGED, ALL(PINNED), ALL(MEM_ALLOC) },
	{ FERRY_PATH_SHM_MAP, ALL(FERRY_HOST), ALL(MEM_ALLOC), true },
	{ FERRY_PATH_CUDA_IPC, { MALLOC, MEM_ALLOC }, { MALLOC, MEM_ALLOC }, true },
};

static int send_each_way_twice(struct ferry_peer *parent, void *unused)
{
	for (const struct way *way = ways_apart; way < ways_apart + ARRAY_SIZE(ways_apart); way++) {
		struct layers from = shapes(way->from, 0x31, BLOCK_COUNT);

		CHILD_CHECK(!layers_make(&from, true));
		for (int round = 0; round < 2; round++)
			CHILD_CHECK(!outcome(
				post_send(parent, "kv", NULL,
					  OPTIONS(.bundle = from.bundle,
						  .blocks = BLOCKS(1, PICKED, from_list)))));
	}
	CHILD_CHECK(ferry_counter_read(FERRY_COUNTER_BUNDLES_DESCRIBED) == ARRAY_SIZE(ways_apart));
	CHILD_CHECK(await_signal(parent, "end"));
	return 0;
}

TEST_F(gpus, between_processes_one_kernel_moves_what_was_mapped_once)
{
	ASSERT_OK(remote_start(&self->remote, NULL, send_each_way_twice, NULL));
	for (size_t round = 0; round < 2 * ARRAY_SIZE(ways_apart); round++) {
		const struct way *way = &ways_apart[round / 2];
		struct layers to = shapes(way->to, 0x0d, BLOCK_COUNT);
		struct ferry_op *recv;

		ASSERT_OK(layers_make(&to, false));
		counters_mark();
		recv = post_recv(self->remote.peer, "kv", NULL,
				 OPTIONS(.bundle = to.bundle, .blocks = BLOCKS(1, PICKED, to_list),
					 .path = way->is_chosen ? 0 : way->path));
		EXPECT_DONE(recv);
		EXPECT_EQ(way->path, result_of(recv).path) TH_LOG("way %zu", round / 2);
		EXPECT_TRUE(layers_have(&to, to_list, from_list, PICKED))
		TH_LOG("way %zu", round / 2);
		EXPECT_EQ(way->to[0] == MALLOC ? 2 : 5, ferry_op_members_by_path(recv, way->path));
		EXPECT_EQ(1, COUNTED(GATHER_KERNELS));
		EXPECT_TRUE(round % 2 == 0 || !COUNTED(IMPORTS));
	}
	ASSERT_TRUE(signal_peer(self->remote.peer, "end"));
	EXPECT_EQ(0, remote_finish(&self->remote));
}

TEST_F(linked, a_bundle_is_registered_and_described_once)
{
	struct layers from = shapes((enum kind[])ALL(MALLOC), 0, BLOCK_COUNT),
		      to = shapes((enum kind[])ALL(MALLOC), 0, BLOCK_COUNT);
	bool is_rdma = variant->transport == FERRY_TRANSPORT_VERBS;

	ASSERT_OK(layers_make(&from, true) ?: layers_make(&to, false));
	for (int round = 0; round < 3; round++) {
		struct ferry_op *recv, *send;

		counters_mark();
		recv = post_recv(
			self->to_a, "kv", NULL,
			OPTIONS(.bundle = to.bundle, .blocks = BLOCKS(1, PICKED - round, to_list)));
		send = post_send(self->to_b, "kv", NULL,
				 OPTIONS(.bundle = from.bundle,
					 .blocks = BLOCKS(1, PICKED - round, from_list)));
		EXPECT_DONE(recv);
		EXPECT_DONE(send);
		EXPECT_EQ(round ? 0 : 1 + is_rdma, COUNTED(BUNDLES_DESCRIBED));
		EXPECT_EQ(!round && is_rdma, COUNTED(REGISTRATIONS) > 0);
		EXPECT_TRUE(!is_rdma || COUNTED(RDMA_BATCHES) * 4 < COUNTED(RDMA_WRITES));
	}
	EXPECT_TRUE(layers_have(&to, to_list, from_list, PICKED));
}

static atomic_bool last_member_may_go;

/* Its sender asks about each member as its turn comes, and this stops the sender at the last. */
static bool hold_last(void *asked_about_all, size_t index)
{
	return index < MAX_LAYERS - 1 || !*(atomic_bool *)asked_about_all ||
	       in_time(last_member_may_go);
}

TEST_F(linked, the_first_members_are_told_of_before_the_last_has_left)
{
	struct layers from = { MAX_LAYERS, 1 }, to;
	const struct ferry_bundle_member *members;
	static atomic_bool is_offered;
	struct ferry_op *send, *recv;
	struct ferry_bundle *held;
	size_t count;

	for (size_t i = 0; i < MAX_LAYERS; i++)
		from.of[i] = (struct layer){ FERRY_HOST, MIB };
	to = from;
	ASSERT_OK(layers_make(&from, true) ?: layers_make(&to, false));
	members = ferry_bundle_members(from.bundle, &count);
	ASSERT_OK(ferry_bundle_create(
		members, count,
		&(struct ferry_bundle_options){ sizeof(struct ferry_bundle_options),
						.intact = hold_last, .context = &is_offered },
		&held, &last));
	send = post_send(self->to_b, "kv", NULL,
			 OPTIONS(.bundle = held, .path = variant->transport == FERRY_TRANSPORT_SHM ?
								 FERRY_PATH_SHM_STAGED :
								 0));
	is_offered = true;
	recv = post_recv(self->to_a, "kv", NULL, OPTIONS(.bundle = to.bundle));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_op_wait_parts(recv, MAX_LAYERS + 1, 0, &last));
	ASSERT_OK(ferry_op_wait_parts(recv, 2, PATIENCE_NS, &last));
	EXPECT_TRUE(layer_has(&to, 0, 0, NULL, NULL, 1) && layer_has(&to, 1, 1, NULL, NULL, 1));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_wait_parts(recv, MAX_LAYERS, NS_PER_MS, &last));
	last_member_may_go = true;
	ASSERT_OK(ferry_op_wait_parts(recv, MAX_LAYERS, PATIENCE_NS, &last));
	EXPECT_TRUE(layers_have_all(&to));
	EXPECT_DONE(recv);
	EXPECT_DONE(send);
}

static void expect_each_part_in_place(struct __test_metadata *_metadata, struct nodes *nodes,
				      enum kind kind)
{
	struct layers from = { MAX_LAYERS, 2 }, to;
	struct ferry_op *recv;

	for (size_t i = 0; i < MAX_LAYERS; i++)
		from.of[i] = (struct layer){ kind, MIB / 2 };
	to = from;
	ASSERT_OK(layers_make(&from, true) ?: layers_make(&to, false));
	recv = post_recv(nodes->to_a, "kv", NULL, OPTIONS(.bundle = to.bundle));
	post_send(nodes->to_b, "kv", NULL, OPTIONS(.bundle = from.bundle));
	for (size_t i = 0; i < MAX_LAYERS; i++) {
		ASSERT_OK(ferry_op_wait_parts(recv, i + 1, PATIENCE_NS, &last));
		EXPECT_TRUE(layer_has(&to, i, i, NULL, NULL, 2)) TH_LOG("layer %zu", i);
	}
	EXPECT_DONE(recv);
}

TEST_F(linked, a_part_that_is_told_of_is_in_place)
{
	expect_each_part_in_place(_metadata, &self->nodes, FERRY_HOST);
}

TEST_F(gpus, a_part_that_a_kernel_tells_of_is_in_place)
{
	ASSERT_OK(nodes_open(&self->nodes, NULL));
	expect_each_part_in_place(_metadata, &self->nodes, MEM_ALLOC);
}

TEST_HARNESS_MAIN
