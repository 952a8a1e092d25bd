// SPDX-License-Identifier: GPL-2.0-only
/* One-sided access: exposing, reading, writing, notifying and revoking. */
#include "support/node/gpus.h"
#include "support/node/layers.h"
#include "support/node/views.h"

#include "support/memory/process.h"

#define BOTH (FERRY_OP_READABLE | FERRY_OP_WRITABLE)
#define EXPOSED (4 * LARGE)

struct exposure {
	struct ferry_token token;
	struct ferry_op *op;
};

#define EXPOSE(exposure, memory, ...)                                                          \
	ASSERT_OK(ferry_expose(self->nodes.a, memory, OPTIONS(__VA_ARGS__), &(exposure).token, \
			       &(exposure).op, &last))

#define RANGES(...)                                                    \
	(struct ferry_access_range[]){ __VA_ARGS__ },                  \
		sizeof((struct ferry_access_range[]){ __VA_ARGS__ }) / \
			sizeof(struct ferry_access_range)
#define ACCESS(exposure, ...) \
	(&(struct ferry_ranges){ sizeof(struct ferry_ranges), (exposure).token, __VA_ARGS__ })

typedef __typeof__(ferry_read) *access_fn;

static struct ferry_op *post(access_fn call, struct ferry_peer *peer,
			     const struct ferry_ranges *access, const struct ferry_tensor *local,
			     const struct ferry_op_options *options)
{
	struct ferry_op *op = NULL;

	call(peer, access, local, options, &op, &last);
	return op;
}

/*
 * An access orders one node's memory by the other's operation. ThreadSanitizer cannot see that in a
 * ring which they map at two addresses, but does in their locks. No message is waited for.
 */
static void show_order(struct nodes *nodes)
{
	hold_node_for(nodes->a, 0);
	hold_node_for(nodes->b, 0);
}

static void expect_written_and_read(struct __test_metadata *_metadata, struct nodes *nodes,
				    enum kind exposed_kind, enum kind local_kind, size_t bytes)
{
	struct memory exposed = memory_new(exposed_kind, 4 * bytes),
		      local = memory_new(local_kind, 4 * bytes);
	const struct ferry_tensor own = *VECTOR_ON(device_of(local_kind), local.data, 4 * bytes);
	struct exposure it;

	ASSERT_TRUE(fill(exposed_kind, exposed.data, 4 * bytes, 0) &&
		    fill(local_kind, local.data, 4 * bytes, 0));
	ASSERT_TRUE(fill(local_kind, local.data, bytes, 1) &&
		    fill(local_kind, local.data + bytes, bytes - 1, 2));
	ASSERT_OK(ferry_expose(nodes->a,
			       VECTOR_ON(device_of(exposed_kind), exposed.data, 4 * bytes),
			       OPTIONS(.flags = BOTH), &it.token, &it.op, &last));
	EXPECT_DONE(post(ferry_write, nodes->to_a,
			 ACCESS(it, RANGES({ 3 * bytes, 0, bytes }, { 4 * bytes, 0, 0 },
					   { 1, bytes, bytes - 1 })),
			 &own, NULL));
	show_order(nodes);
	EXPECT_TRUE(holds(exposed_kind, exposed.data, 1, 0) &&
		    holds(exposed_kind, exposed.data + 1, bytes - 1, 2));
	EXPECT_TRUE(holds(exposed_kind, exposed.data + bytes, 2 * bytes, 0) &&
		    holds(exposed_kind, exposed.data + 3 * bytes, bytes, 1));
	EXPECT_DONE(post(
		ferry_read, nodes->to_a,
		ACCESS(it, RANGES({ 1, 3 * bytes, bytes - 1 }, { 3 * bytes, 2 * bytes, bytes })),
		&own, NULL));
	EXPECT_TRUE(holds(local_kind, local.data + 2 * bytes, bytes, 1) &&
		    holds(local_kind, local.data + 3 * bytes, bytes - 1, 2));
	EXPECT_TRUE(holds(local_kind, local.data + 4 * bytes - 1, 1, 0));
	ferry_op_release(it.op);
}

TEST_F(linked, ranges_are_written_and_read)
{
	for_both_sizes(bytes) {
		expect_written_and_read(_metadata, &self->nodes, MALLOC, MALLOC, bytes);
		expect_written_and_read(_metadata, &self->nodes, FERRY_HOST, FERRY_HOST, bytes);
	}
}

TEST_F(gpus, ranges_of_a_gpu_are_written_and_read)
{
	for (enum ferry_transport transport = FERRY_TRANSPORT_SHM; transport;
	     transport = transport == FERRY_TRANSPORT_SHM ? FERRY_TRANSPORT_TCP : 0) {
		nodes_close(&self->nodes);
		ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = transport)));
		for_both_sizes(bytes) {
			expect_written_and_read(_metadata, &self->nodes, MEM_ALLOC, MEM_ALLOC,
						bytes);
			expect_written_and_read(_metadata, &self->nodes, MEM_ALLOC, MALLOC, bytes);
			expect_written_and_read(_metadata, &self->nodes, PINNED, MEM_ALLOC, bytes);
		}
	}
}

TEST_F(linked, a_bundle_counts_as_one_row_and_is_registered_once)
{
	struct layers exposed = { 2, 1, { { MALLOC, LARGE }, { MALLOC, LARGE } } }, local = exposed;
	const size_t member = PLANES * LARGE;
	struct exposure it;

	ASSERT_OK(layers_make(&exposed, true) ?: layers_make(&local, false));
	EXPOSE(it, NULL, .flags = BOTH, .bundle = exposed.bundle);
	for (int round = 0; round < 2; round++) {
		struct ferry_op *op;

		counters_mark();
		op = post(ferry_read, self->to_a,
			  ACCESS(it, RANGES({ 0, member, member }, { member, 0, member })), NULL,
			  OPTIONS(.bundle = local.bundle));
		ASSERT_OK(ferry_op_wait_parts(op, 1, PATIENCE_NS, &last));
		EXPECT_TRUE(layer_has(&local, 1, 0, NULL, NULL, 1));
		EXPECT_EQ(2 * member, result_of(op).bytes);
		EXPECT_TRUE(layer_has(&local, 0, 1, NULL, NULL, 1) &&
			    !result_of(op).copies == (variant->transport != FERRY_TRANSPORT_TCP));
		EXPECT_TRUE(!round || !COUNTED(REGISTRATIONS));
	}
	EXPECT_OUTCOME(FERRY_OUT_OF_RANGE,
		       post(ferry_read, self->to_a, ACCESS(it, RANGES({ member - 1, 0, 2 })), NULL,
			    OPTIONS(.bundle = local.bundle)));
	EXPECT_TOLD("goes from one member into the next");
}

TEST_F(linked, what_a_token_does_not_allow_moves_nothing)
{
	char *exposed = pattern_new(64, 1), *local = pattern_new(128, 2);
	struct exposure it, only_read, only_write, forged, revoked;

	EXPOSE(it, VECTOR(exposed, 64), .flags = BOTH);
	EXPOSE(only_read, VECTOR(exposed, 64), .flags = FERRY_OP_READABLE);
	EXPOSE(only_write, VECTOR(exposed, 64), .flags = FERRY_OP_WRITABLE);
	EXPOSE(revoked, VECTOR(exposed, 64), .flags = BOTH);
	ferry_op_cancel(revoked.op);
	EXPECT_OUTCOME(FERRY_CANCELLED, revoked.op);
	forged = it;
	forged.token.bytes[sizeof(forged.token) - 1] ^= 1;
	for (int writes = 0; writes < 2; writes++) {
#define TRY(exposure, ...)                                                                    \
	post(writes ? ferry_write : ferry_read, self->to_a,                                   \
	     ACCESS(exposure, RANGES({ 0, 0, 8 }, __VA_ARGS__), "never"), VECTOR(local, 128), \
	     NULL)
		EXPECT_OUTCOME(FERRY_OUT_OF_RANGE, TRY(it, { 60, 8, 5 }));
		EXPECT_TOLD(
			"the exposed memory: range 1, of 5 bytes at 60, lies outside the 64 bytes");
		EXPECT_OUTCOME(FERRY_OUT_OF_RANGE, TRY(it, { UINT64_MAX, 8, 2 }));
		EXPECT_OUTCOME(FERRY_OUT_OF_RANGE, TRY(it, { 65, 8, 0 }));
		EXPECT_OUTCOME(FERRY_OUT_OF_RANGE, TRY(it, { 8, 127, 2 }));
		EXPECT_TOLD("the local memory: range 1");
		EXPECT_OUTCOME(FERRY_PERMISSION_DENIED,
			       TRY(writes ? only_read : only_write, { 8, 8, 8 }));
		EXPECT_OUTCOME(FERRY_NOT_FOUND, TRY(forged, { 8, 8, 8 }));
		EXPECT_OUTCOME(FERRY_NOT_FOUND, TRY(revoked, { 8, 8, 8 }));
		EXPECT_TOLD("has been revoked");
	}
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post(ferry_read, self->to_a, ACCESS(it, RANGES({ 0, 0, 8 }, { 8, 7, 8 })),
			    VECTOR(local, 128), NULL));
	EXPECT_TOLD("overlaps");
	SYNC();
	EXPECT_TRUE(pattern_holds(exposed, 64, 1) && pattern_holds(local, 128, 2));
	EXPECT_EQ(0, ferry_peer_unreceived(self->to_b));
}

TEST_F(linked, bad_calls_are_refused)
{
	struct ferry_tensor strided = *POOL(pattern_new(64, 0), 4, 4), dense = strided;
	struct exposure it = { 0 };

	strided.strides = (int64_t[]){ 8, 1 };
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_expose(self->nodes.a, &dense, NULL, &it.token, &it.op, &last));
	EXPECT_TOLD("neither FERRY_OP_READABLE nor");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_expose(self->nodes.a, &strided, OPTIONS(.flags = BOTH), &it.token, &it.op,
			       &last));
	EXPECT_TOLD("without gaps");
	EXPECT_OUTCOME(
		FERRY_INVALID_ARGUMENT,
		post(ferry_read, self->to_a, ACCESS(it, NULL, FERRY_MAX_RANGES + 1), &dense, NULL));
	EXPECT_TOLD("the limit is 1048576");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post(ferry_write, self->to_a, ACCESS(it, NULL, 0, ""), &dense, NULL));
	EXPECT_TOLD("the notification's key is empty");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post(ferry_read, self->to_a, ACCESS(it), &dense,
						    OPTIONS(.note = "x", .note_bytes = 1)));
	EXPECT_TOLD("no key to notify");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post(ferry_write, self->to_a, ACCESS(it), NULL, NULL));
	EXPECT_OUTCOME(FERRY_NOT_FOUND, post(ferry_read, self->to_a, ACCESS(it), &dense, NULL));
}

TEST_F(linked, a_notification_comes_after_the_bytes)
{
	char *exposed = pattern_new(EXPOSED, 0), *local = pattern_new(EXPOSED, 0);
	struct exposure it;

	EXPOSE(it, VECTOR(exposed, EXPOSED), .flags = BOTH);
	for (unsigned int seed = 1; seed <= 20; seed++) {
		struct ferry_op *notified = post_recv(self->to_b, "done", NULL, NULL), *op;
		bool writes = seed % 2;

		pattern_fill(writes ? local : exposed, EXPOSED, seed);
		show_order(&self->nodes);
		op = post(writes ? ferry_write : ferry_read, self->to_a,
			  ACCESS(it, RANGES({ 0, 0, EXPOSED }), "done"), VECTOR(local, EXPOSED),
			  OPTIONS(.note = &seed, .note_bytes = sizeof(seed)));
		ASSERT_EQ(sizeof(seed), result_of(notified).note_bytes) TH_LOG("%s", last.message);
		EXPECT_EQ(0, memcmp(result_of(notified).note, &seed, sizeof(seed)));
		show_order(&self->nodes);
		EXPECT_TRUE(pattern_holds(writes ? exposed : local, EXPOSED, seed));
		EXPECT_DONE(op);
	}
	EXPECT_DONE(
		post(ferry_write, self->to_a, ACCESS(it, NULL, 0, "only"), VECTOR(local, 1), NULL));
	EXPECT_DONE(post_recv(self->to_b, "only", NULL, NULL));
}

TEST_F(linked, once_revoked_nothing_lands_and_no_read_succeeds)
{
	char *exposed = pattern_new(2 * EXPOSED, 0), *source = pattern_new(EXPOSED, 1),
	     *read = pattern_new(EXPOSED, 0);

	for (uint64_t lease_ns = 10 * NS_PER_US; lease_ns < 30 * NS_PER_MS;
	     lease_ns += lease_ns / 2) {
		struct ferry_op *writing, *reading;
		struct exposure it;
		bool has_landed;

		pattern_fill(exposed, EXPOSED, 0);
		pattern_fill(exposed + EXPOSED, EXPOSED, 2);
		EXPOSE(it, VECTOR(exposed, 2 * EXPOSED), .flags = BOTH, .timeout_ns = lease_ns);
		writing = post(ferry_write, self->to_a, ACCESS(it, RANGES({ 0, 0, EXPOSED })),
			       VECTOR(source, EXPOSED), NULL);
		reading = post(ferry_read, self->to_a, ACCESS(it, RANGES({ EXPOSED, 0, EXPOSED })),
			       VECTOR(read, EXPOSED), NULL);
		EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED, it.op);
		has_landed = pattern_holds(exposed, EXPOSED, 1);
		pattern_fill(exposed, 2 * EXPOSED, 3);
		EXPECT_TRUE(outcome(writing) ?
				    last.code == FERRY_ABORTED || last.code == FERRY_NOT_FOUND :
				    has_landed)
		TH_LOG("%s", last.message);
		EXPECT_TRUE(outcome(reading) || pattern_holds(read, EXPOSED, 2));
		SYNC();
		EXPECT_TRUE(pattern_holds(exposed, 2 * EXPOSED, 3));
	}
}

/* The two take different streams, and the first has more pieces of work. */
TEST_F(gpus, a_cancelled_write_does_not_land_over_a_later_one)
{
	const size_t half = 9 * MIB;
	struct ferry_op *first, *second;
	struct memory exposed, local;
	struct exposure it;

	/* A real GPU cannot be paused. */
	if (variant->real)
		return;
	setenv("CUDA_STANDIN_DELAY_US", "20000", 1);
	ASSERT_OK(nodes_open(&self->nodes, NULL));
	nodes_act_apart(&self->nodes);
	exposed = memory_new(MEM_ALLOC, 2 * half);
	local = memory_new(FERRY_HOST, 2 * half + LARGE);
	pattern_fill(local.data, 2 * half, 1);
	pattern_fill(local.data + 2 * half, LARGE, 2);
	EXPOSE(it, VECTOR_ON(GPU, exposed.data, 2 * half), .flags = BOTH);
	/* The first round makes the streams, and loads the kernel. */
	for (int cancels = 0; cancels < 2; cancels++) {
		self->standin->pause(cancels);
		counters_mark();
		first = post(ferry_write, self->nodes.to_a,
			     ACCESS(it, RANGES({ 0, 0, half }, { half, half, half })),
			     VECTOR(local.data, 2 * half), NULL);
		EXPECT_TRUE(in_time(COUNTED(GATHER_KERNELS)));
		if (cancels)
			ferry_op_cancel(first);
		EXPECT_OUTCOME(cancels ? FERRY_CANCELLED : FERRY_OK, first);
		second = post(ferry_write, self->nodes.to_a, ACCESS(it, RANGES({ 0, 0, LARGE })),
			      VECTOR(local.data + 2 * half, LARGE), NULL);
		SYNC();
		self->standin->pause(false);
		EXPECT_DONE(second);
	}
	ferry_op_release(it.op);
	EXPECT_TRUE(holds(MEM_ALLOC, exposed.data, LARGE, 2));
}

static enum ferry_code await_go(const struct ferry_status *failure, void *go,
				struct ferry_status *why)
{
	return in_time(*(atomic_bool *)go) ? FERRY_OK : FERRY_DEADLINE_EXCEEDED;
}

TEST_F(linked, reads_and_writes_wait_for_the_stream_of_their_exposure)
{
	char *exposed = pattern_new(2 * LARGE, 0), *local = pattern_new(2 * LARGE, 1);
	struct ferry_op *writing, *reading, *cancelled, *never;
	struct ferry_executor *executor;
	struct exposure it, revoked;
	struct ferry_stream *stream;
	static atomic_bool go;

	ASSERT_OK(ferry_executor_get(HOST, &executor, &last) ?:
			  ferry_stream_create(executor, NULL, &stream, &last));
	ASSERT_OK(ferry_stream_call(stream, await_go, &go, &last));
	EXPOSE(it, VECTOR(exposed, 2 * LARGE), .flags = BOTH, .stream = stream);
	EXPOSE(revoked, VECTOR(exposed, 2 * LARGE), .flags = BOTH, .stream = stream);
	writing = post(ferry_write, self->to_a, ACCESS(it, RANGES({ 0, 0, LARGE })),
		       VECTOR(local, LARGE), NULL);
	cancelled = post(ferry_write, self->to_a, ACCESS(it, RANGES({ LARGE, 0, LARGE })),
			 VECTOR(local, LARGE), NULL);
	never = post(ferry_write, self->to_a, ACCESS(revoked, RANGES({ LARGE, 0, LARGE })),
		     VECTOR(local, LARGE), NULL);
	reading = post(ferry_read, self->to_a, ACCESS(it, RANGES({ LARGE, LARGE, LARGE })),
		       VECTOR(local, 2 * LARGE), NULL);
	SYNC();
	ferry_op_cancel(cancelled);
	ferry_op_release(revoked.op);
	EXPECT_OUTCOME(FERRY_CANCELLED, cancelled);
	EXPECT_OUTCOME(FERRY_ABORTED, never);
	SYNC();
	EXPECT_TRUE(!ferry_op_done(writing) && !ferry_op_done(reading) &&
		    pattern_holds(exposed, 2 * LARGE, 0));
	pattern_fill(exposed + LARGE, LARGE, 2);
	go = true;
	EXPECT_DONE(writing);
	EXPECT_DONE(reading);
	show_order(&self->nodes);
	EXPECT_TRUE(pattern_holds(exposed, LARGE, 1) && pattern_holds(local + LARGE, LARGE, 2));
	ferry_stream_destroy(stream);
}

TEST_F(linked, many_ranges_move_in_one_operation)
{
	const size_t count = VIEW_ROUNDS(65536), width = 100;
	struct ferry_access_range *ranges = pattern_new(count * sizeof(*ranges), 0);
	char *exposed = pattern_new(count * width, 0), *from = pattern_new(count * width, 1),
	     *to = pattern_new(count * width, 0);
	int64_t *order = shuffled(count, 5);
	struct exposure it;

	for (size_t i = 0; i < count; i++)
		ranges[i] = (struct ferry_access_range){ order[i] * width, i * width, width };
	free(order);
	EXPOSE(it, VECTOR(exposed, count * width), .flags = BOTH);
	EXPECT_DONE(post(ferry_write, self->to_a, ACCESS(it, ranges, count),
			 VECTOR(from, count * width), NULL));
	show_order(&self->nodes);
	EXPECT_EQ(0, memcmp(exposed + ranges[7].remote, from + 7 * width, width));
	EXPECT_DONE(post(ferry_read, self->to_a, ACCESS(it, ranges, count),
			 VECTOR(to, count * width), NULL));
	EXPECT_TRUE(pattern_holds(to, count * width, 1));
}

TEST_HARNESS_MAIN
