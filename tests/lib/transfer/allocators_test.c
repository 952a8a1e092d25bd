// SPDX-License-Identifier: GPL-2.0-only
/* GPU memory from every allocator, as source and as destination, and what becomes of it when freed. */
#include "support/node/gpus.h"

#include "support/memory/process.h"

#define BYTES (4 * SEGMENT)

static const enum kind kinds[] = { MEM_ALLOC, VMM, PRIVATE_VMM, POOL, MANAGED };

/* In VMM memory the second covers a segment and part of two more. The last ends with the memory. */
static const struct view {
	size_t offset, bytes;
} views[] = {
	{ 3, SMALL },
	{ SEGMENT - 4097, SEGMENT + 64 * KIB + 5 },
	{ 2 * SEGMENT + MIB, 64 * KIB },
	{ BYTES - LARGE, LARGE },
};

static unsigned int seed_of(size_t kind, size_t view)
{
	return 1 + kind * ARRAY_SIZE(views) + view;
}

/* Mirrored, so that an offset that is taken from the wrong end shows. */
static char *destination_of(struct memory memory, const struct view *view)
{
	return memory.data + BYTES - view->offset - view->bytes;
}

static int send_views(struct ferry_peer *parent, void *argument)
{
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct memory from = memory_new(kinds[i], BYTES);

		CHILD_CHECK(from.data);
		for (size_t v = 0; v < ARRAY_SIZE(views); v++)
			CHILD_CHECK(fill(from.kind, from.data + views[v].offset, views[v].bytes,
					 seed_of(i, v)));
		for (size_t n = 0; n < ARRAY_SIZE(kinds) * ARRAY_SIZE(views); n++) {
			const struct view *view = &views[n % ARRAY_SIZE(views)];

			CHILD_CHECK(post_send(parent, "x",
					      VECTOR_ON(GPU, from.data + view->offset, view->bytes),
					      NULL));
		}
	}
	CHILD_CHECK(await_signal(parent, "end"));
	return 0;
}

static void expect_path(struct __test_metadata *_metadata, enum ferry_transport transport,
			enum ferry_path demand, enum kind from, struct ferry_result got)
{
	const char *local = demand			     ? "cuda-staged/1" :
			    from == MEM_ALLOC || from == VMM ? "cuda-ipc/0" :
							       "shm-staged/1";
	char took[64];

	snprintf(took, sizeof(took), "%s/%u", ferry_path_name(got.path), got.copies);
	/* Over verbs the copies depend on what the NIC can reach. */
	if (transport == FERRY_TRANSPORT_VERBS) {
		EXPECT_NE(NULL, strstr(took, "verbs"));
		return;
	}
	EXPECT_STREQ(transport == FERRY_TRANSPORT_TCP ? "tcp-staged/3" : local, took);
}

static void expect_gaps_untouched(struct __test_metadata *_metadata, struct memory to)
{
	char *start = to.data;

	for (size_t v = ARRAY_SIZE(views); v--;) {
		char *end = destination_of(to, &views[v]);

		EXPECT_TRUE(start == end || holds(to.kind, start, end - start, 0));
		start = end + views[v].bytes;
	}
	EXPECT_TRUE(holds(to.kind, start, to.data + BYTES - start, 0));
}

static void receive_views(struct __test_metadata *_metadata, struct remote *remote,
			  enum ferry_transport transport, enum ferry_path demand)
{
	struct memory to[ARRAY_SIZE(kinds)];

	ASSERT_OK(remote_start(remote, NODE_OPTIONS(.transport = transport), send_views, NULL));
	for (size_t j = 0; j < ARRAY_SIZE(kinds); j++) {
		to[j] = memory_new(kinds[j], BYTES);
		ASSERT_TRUE(to[j].data && fill(kinds[j], to[j].data, BYTES, 0))
		TH_LOG("%s", last.message);
	}
	for (size_t n = 0; n < ARRAY_SIZE(kinds) * ARRAY_SIZE(kinds); n++) {
		size_t i = n / ARRAY_SIZE(kinds), j = n % ARRAY_SIZE(kinds);
		struct ferry_op *recvs[ARRAY_SIZE(views)];

		for (size_t v = 0; v < ARRAY_SIZE(views); v++)
			recvs[v] = post_recv(
				remote->peer, "x",
				VECTOR_ON(GPU, destination_of(to[j], &views[v]), views[v].bytes),
				OPTIONS(.path = demand));
		for (size_t v = 0; v < ARRAY_SIZE(views); v++) {
			ASSERT_EQ(FERRY_OK, outcome(recvs[v]))
			TH_LOG("kind %d to %d: %s", kinds[i], kinds[j], last.message);
			expect_path(_metadata, transport, demand, kinds[i], result_of(recvs[v]));
			EXPECT_TRUE(holds(kinds[j], destination_of(to[j], &views[v]),
					  views[v].bytes, seed_of(i, v)))
			TH_LOG("kind %d to %d, view %zu", kinds[i], kinds[j], v);
		}
	}
	for (size_t j = 0; j < ARRAY_SIZE(kinds); j++)
		expect_gaps_untouched(_metadata, to[j]);
	EXPECT_TRUE(signal_peer(remote->peer, "end"));
	EXPECT_EQ(0, remote_finish(remote));
}

TEST_F_TIMEOUT(gpus, four_views_between_all_allocators_on_one_machine, 120)
{
	receive_views(_metadata, &self->remote, FERRY_TRANSPORT_SHM, 0);
}

TEST_F_TIMEOUT(gpus, four_views_between_all_allocators_through_gpu_slots, 120)
{
	receive_views(_metadata, &self->remote, FERRY_TRANSPORT_SHM, FERRY_PATH_CUDA_STAGED);
}

TEST_F_TIMEOUT(gpus, four_views_between_all_allocators_over_tcp, 120)
{
	receive_views(_metadata, &self->remote, FERRY_TRANSPORT_TCP, 0);
}

TEST_F_TIMEOUT(gpus, four_views_between_all_allocators_over_verbs, 120)
{
	struct memory from, to;

	SKIP_WITHOUT(FERRY_TRANSPORT_VERBS);
	/* The stand-in NIC reaches no other process. */
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_VERBS)));
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		from = memory_new(kinds[i], BYTES);
		to = memory_new(kinds[(i + 1) % ARRAY_SIZE(kinds)], BYTES);
		ASSERT_TRUE(from.data && to.data && fill(to.kind, to.data, BYTES, 0));
		for (size_t v = 0; v < ARRAY_SIZE(views); v++) {
			char *source = from.data + views[v].offset,
			     *into = destination_of(to, &views[v]);

			ASSERT_TRUE(fill(from.kind, source, views[v].bytes, seed_of(i, v)));
			expect_path(_metadata, FERRY_TRANSPORT_VERBS, 0, from.kind,
				    move_tensor(&self->nodes,
						VECTOR_ON(GPU, source, views[v].bytes),
						VECTOR_ON(GPU, into, views[v].bytes), 0));
			EXPECT_TRUE(holds(to.kind, into, views[v].bytes, seed_of(i, v)));
		}
		expect_gaps_untouched(_metadata, to);
	}
}

TEST_F(gpus, pool_memory_is_cached_until_it_is_freed)
{
	struct memory from = memory_new(POOL, MIB);
	const struct ferry_tensor *into = VECTOR(pattern_new(KIB, 0), KIB);

	ASSERT_OK(nodes_open(&self->nodes, NULL));
	for (unsigned int round = 1; round <= 2; round++) {
		for (size_t offset = 0; offset < MIB; offset += MIB / 2)
			ASSERT_TRUE(move_tensor(&self->nodes,
						VECTOR_ON(GPU, from.data + offset, KIB), into, 0)
					    .bytes);
		EXPECT_EQ(round, COUNTED(CACHE_MISSES));
		memory_free(from);
		from = memory_new(POOL, MIB);
	}
}

/* The driver keeps a little for itself, such as page tables. */
#define FREED_BYTES (32 * MIB)
#define SLACK_BYTES (8 * MIB)

enum release {
	BY_SWEEP,
	BY_SENDERS_FLUSH,
	BY_RECEIVERS_FLUSH,
	BY_RECEIVERS_IDLE_TIME
};

static const struct {
	enum kind kind;
	enum release release;
} rounds[] = {
	{ MEM_ALLOC, BY_SWEEP },	   { VMM, BY_SWEEP },
	{ MEM_ALLOC, BY_SENDERS_FLUSH },   { VMM, BY_SENDERS_FLUSH },
	{ MEM_ALLOC, BY_RECEIVERS_FLUSH }, { VMM, BY_RECEIVERS_IDLE_TIME },
};

static bool is_back(uint64_t free_while_held)
{
	return gpu_free_bytes() >= free_while_held + FREED_BYTES - SLACK_BYTES;
}

static bool nothing_is_mapped(void)
{
	return COUNTED(IMPORTS) == COUNTED(IMPORTS_CLOSED);
}

static int send_and_free(struct ferry_peer *parent, void *argument)
{
	uint64_t free_while_held;

	CHILD_CHECK(executor() && !CONFIGURE_CACHE(.idle_timeout_ns = FERRY_FOREVER));
	for (size_t n = 0; n < ARRAY_SIZE(rounds); n++) {
		struct memory from = memory_new(rounds[n].kind, FREED_BYTES);

		CHILD_CHECK(!outcome(
			post_send(parent, "x", VECTOR_ON(GPU, from.data, FREED_BYTES), NULL)));
		free_while_held = gpu_free_bytes();
		CHILD_CHECK(await_signal(parent, "held"));
		if (rounds[n].release == BY_SENDERS_FLUSH)
			ferry_cache_flush();
		/* Otherwise the free alone would lead the sweep to it. */
		if (rounds[n].release != BY_SWEEP)
			CHILD_CHECK(await_signal(parent, "unmapped"));
		memory_free(from);
		CHILD_CHECK(in_time(is_back(free_while_held)));
		CHILD_CHECK(signal_peer(parent, "back") && await_signal(parent, "back"));
	}
	return 0;
}

TEST_F_TIMEOUT(gpus, freed_memory_comes_back_in_both_processes, 120)
{
	struct ferry_peer *peer;
	uint64_t free_while_held;
	struct memory to;

	ASSERT_OK(CONFIGURE_CACHE(.idle_timeout_ns = FERRY_FOREVER));
	ASSERT_OK(remote_start(&self->remote, NULL, send_and_free, NULL));
	peer = self->remote.peer;
	to = memory_new(MEM_ALLOC, FREED_BYTES);
	for (size_t n = 0; n < ARRAY_SIZE(rounds); n++) {
		ASSERT_OK(outcome(post_recv(peer, "x", VECTOR_ON(GPU, to.data, FREED_BYTES),
					    OPTIONS(.path = FERRY_PATH_CUDA_IPC))));
		free_while_held = gpu_free_bytes();
		ASSERT_TRUE(signal_peer(peer, "held"));
		if (rounds[n].release == BY_RECEIVERS_FLUSH)
			ferry_cache_flush();
		if (rounds[n].release == BY_RECEIVERS_IDLE_TIME)
			ASSERT_OK(CONFIGURE_CACHE(.idle_timeout_ns = NS_PER_MS));
		ASSERT_TRUE(in_time(nothing_is_mapped())) TH_LOG("round %zu", n);
		ASSERT_OK(CONFIGURE_CACHE(.idle_timeout_ns = FERRY_FOREVER));
		if (rounds[n].release != BY_SWEEP)
			ASSERT_TRUE(signal_peer(peer, "unmapped"));
		ASSERT_TRUE(in_time(is_back(free_while_held))) TH_LOG("round %zu", n);
		ASSERT_TRUE(await_signal(peer, "back") && signal_peer(peer, "back"));
	}
	EXPECT_EQ(0, remote_finish(&self->remote));
}

TEST_HARNESS_MAIN
