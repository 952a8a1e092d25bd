// SPDX-License-Identifier: GPL-2.0-only
/* Checked launches, and graphs. */
#include "rig.h"

struct numbering {
	struct ferry_kernel *kernel;
	uint32_t shared_words;
	struct ferry_argument arguments[2];
	struct ferry_launch launch;
};

/* A sound launch of number_blocks over 4 x 3 x 2 blocks, for a test to vary. */
static enum ferry_code prepare(FIXTURE_DATA(on) * rig, struct numbering *it, uint32_t shared_bytes)
{
	*it = (struct numbering){
		.shared_words = shared_bytes / 4,
		.arguments = { FERRY_ARGUMENT(rig->words.data), FERRY_ARGUMENT(it->shared_words) },
		.launch = { sizeof(it->launch),
			    { 4, 3, 2 },
			    { 2, 2, 2 },
			    .shared_bytes = shared_bytes,
			    .arguments = it->arguments,
			    .count = 2 },
	};
	return ferry_program_kernel(rig->kernels, "number_blocks", &it->kernel, &why);
}

/* Launches, and counts the blocks that wrote their number. */
static int numbered(FIXTURE_DATA(on) * rig, struct numbering *it)
{
	uint32_t words[WORDS] = { 0 };
	int count = 0;

	if (ferry_stream_fill(rig->stream, rig->words, 0, 4, &why) ||
	    ferry_kernel_launch(it->kernel, rig->stream, &it->launch, &why) ||
	    ferry_stream_copy_to_host(rig->stream, words, rig->words, sizeof(words), &why) ||
	    ferry_stream_wait(rig->stream, PATIENCE, &why))
		return -1;
	while (words[count] == count + 1)
		count++;
	return count;
}

#define EXPECT_NUMBERED(blocks) EXPECT_EQ(blocks, numbered(self, &it)) TH_LOG("%s", why.message)

TEST_F(on, every_block_runs_with_all_the_shared_memory_there_is)
{
	struct ferry_device_info device = { .size = sizeof(device) };
	struct numbering it;

	OK(ferry_device_describe(self->device, &device, &why));
	OK(prepare(self, &it, 4));
	EXPECT_NUMBERED(24);
	OK(prepare(self, &it, device.shared_bytes_per_block));
	OK(ferry_kernel_prefer(it.kernel, FERRY_PREFER_SHARED, &why));
	EXPECT_NUMBERED(24);

	OK(prepare(self, &it, 4));
	it.launch.cluster = (struct ferry_dim3){ 2, 3 };
	EXPECT_NUMBERED(device.features & FERRY_FEATURE_CLUSTERS ? 24 : -1);
	it.launch.cluster = (struct ferry_dim3){ 3 };
	EXPECT_NUMBERED(-1);
	CONTAINS(why.message, "cluster");

	OK(prepare(self, &it, 4));
	it.launch.flags = FERRY_LAUNCH_COOPERATIVE;
	EXPECT_NUMBERED(device.features & FERRY_FEATURE_COOPERATIVE ? 24 : -1);
	it.launch.grid.x = 1000000;
	EXPECT_NUMBERED(-1);
	CONTAINS(why.message, "cooperat");
	FINISH(self->stream);
}

#define REFUSED(change, text)                                                          \
	do {                                                                           \
		OK(prepare(self, &it, 4));                                             \
		(change);                                                              \
		FAILS(FERRY_INVALID_ARGUMENT, text,                                    \
		      ferry_kernel_launch(it.kernel, self->stream, &it.launch, &why)); \
		CONTAINS(why.message, "launching number_blocks");                      \
	} while (0)

TEST_F(on, a_bad_launch_is_refused_and_leaves_the_stream_sound)
{
	struct numbering it;

	REFUSED(it.launch.count = 1, "takes 2 arguments, not 1");
	REFUSED(it.arguments[1].bytes = 8, "argument 1 takes 4 bytes, not 8");
	REFUSED(it.arguments[0].value = NULL, "argument 0 is missing");
	REFUSED(it.launch.grid.x = 0, "the grid is 0x3x2");
	REFUSED(it.launch.grid.y = 65536, "the grid is 4x65536x2");
	REFUSED(it.launch.block.z = 65, "the block is 2x2x65");
	REFUSED(it.launch.block.x = 257, "1028 threads");
	REFUSED(it.launch.shared_bytes = UINT32_MAX, "shared memory");
	REFUSED(it.launch.flags = 2, "flags 0x2");
	REFUSED(it.launch.size = 0, "ferry_launch.size");
	FAILS(FERRY_INVALID_ARGUMENT, "number 4", ferry_kernel_prefer(it.kernel, 4, &why));
	FAILS(FERRY_NOT_FOUND, "kernel absent",
	      ferry_program_kernel(self->kernels, "absent", &it.kernel, &why));
	OK(prepare(self, &it, 4));
	EXPECT_NUMBERED(24);
}

TEST_F(on, the_platform_and_the_formula_agree_on_occupancy)
{
	struct ferry_device_info device = { .size = sizeof(device) };
	struct ferry_kernel_info info = { .size = sizeof(info) };
	struct numbering it;
	uint32_t blocks;

	OK(prepare(self, &it, 4));
	OK(ferry_device_describe(self->device, &device, &why));
	OK(ferry_kernel_describe(it.kernel, &info, &why));
	EXPECT_STREQ("number_blocks", info.name);
	EXPECT_EQ(2, info.arguments);
	EXPECT_TRUE(info.best_threads && info.best_threads <= info.max_threads);
	for (uint32_t threads = 1; threads < 1100; threads += 73) {
		for (uint32_t shared = 0; shared < 260000; shared = shared * 2 + 999) {
			OK(ferry_kernel_occupancy(it.kernel, threads, shared, &blocks, &why));
			EXPECT_EQ(ferry_device_occupancy(&device, threads, info.registers, shared),
				  blocks)
			TH_LOG("%u threads, %u bytes", threads, shared);
		}
	}
}

static void do_nothing(const struct ferry_host_block *block)
{
}

TEST(host_programs_are_checked)
{
	struct ferry_host_kernel two[] = { { sizeof(*two), "same", do_nothing },
					   { sizeof(*two), "same", do_nothing } };
	struct ferry_executor *host;
	struct ferry_program *program;

	OK(ferry_executor_get((struct ferry_device){ 0 }, &host, &why));
	FAILS(FERRY_ALREADY_EXISTS, "host kernel 1",
	      ferry_program_from_functions(host, two, 2, &program, &why));
	two->arguments = 1;
	FAILS(FERRY_INVALID_ARGUMENT, "size of each argument",
	      ferry_program_from_functions(host, two, 1, &program, &why));
	FAILS(FERRY_UNIMPLEMENTED, "no GPU code",
	      ferry_program_load(host, NULL, 0, &program, &why));
}

TEST_F(on, a_graph_runs_only_when_launched_and_nests)
{
	struct ferry_graph *inner, *outer;

	OK(ferry_graph_begin(self->stream, &why));
	EXPECT_TRUE(ferry_stream_capturing(self->stream));
	ADD(self->stream, 1);
	ADD(self->stream, 2);
	OK(ferry_graph_end(self->stream, &inner, &why));
	FINISH(self->stream);
	EXPECT_WORDS(0);

	OK(ferry_graph_begin(self->stream, &why));
	OK(ferry_stream_fill(self->stream, self->words, 100, 4, &why));
	OK(ferry_graph_launch(inner, self->stream, &why));
	ADD(self->stream, 10);
	OK(ferry_graph_end(self->stream, &outer, &why));

	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	OK(ferry_graph_launch(outer, self->stream, &why));
	OK(ferry_graph_launch(inner, self->stream, &why));
	OK(ferry_graph_launch(inner, self->stream, &why));
	ferry_graph_destroy(inner);
	ferry_graph_destroy(outer);
	FINISH(self->stream);
	EXPECT_WORDS(119);
}

TEST_F(on, an_update_changes_later_launches_only)
{
	struct ferry_graph *graph;

	OK(ferry_graph_begin(self->stream, &why));
	ADD(self->stream, 1);
	OK(ferry_graph_end(self->stream, &graph, &why));
	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	for (int nodes = 1; nodes <= 2; nodes++) {
		OK(ferry_graph_launch(graph, self->stream, &why));
		OK(ferry_graph_begin(self->stream, &why));
		for (int i = 0; i < nodes; i++)
			ADD(self->stream, 10);
		OK(ferry_graph_update(graph, self->stream, &why));
	}
	OK(ferry_graph_launch(graph, self->stream, &why));
	FINISH(self->stream);
	EXPECT_WORDS(1 + 10 + 20);
}

#define NOT_IN_A_GRAPH(call) FAILS(FERRY_FAILED_PRECONDITION, "capture", call)

TEST_F(on, a_capture_takes_in_sub_streams_and_outlives_refusals)
{
	struct ferry_stream *child, *outside;
	struct ferry_buffer pinned, pooled;
	struct ferry_event *event;
	struct ferry_graph *graph;

	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_PINNED, 4, &pinned, &why));
	OK(ferry_stream_create(self->executor, NULL, &outside, &why));
	OK(ferry_event_create(self->executor, &event, &why));
	NOT_IN_A_GRAPH(ferry_graph_end(self->stream, &graph, &why));
	OK(ferry_graph_begin(self->stream, &why));
	ADD(self->stream, 1);
	OK(ferry_stream_borrow(self->stream, &child, &why));
	ADD(child, 2);
	OK(ferry_event_record(event, child, &why));
	OK(ferry_stream_return(child, &why));
	OK(ferry_stream_copy_to_host(self->stream, pinned.data, self->words, 4, &why));

	NOT_IN_A_GRAPH(ferry_graph_begin(self->stream, &why));
	NOT_IN_A_GRAPH(ferry_stream_wait(self->stream, 0, &why));
	NOT_IN_A_GRAPH(ferry_stream_alloc(self->stream, 4, &pooled, &why));
	NOT_IN_A_GRAPH(ferry_stream_call(self->stream, wait_at_gate, NULL, &why));
	NOT_IN_A_GRAPH(ferry_stream_follow(self->stream, &outside, 1, &why));
	NOT_IN_A_GRAPH(ferry_event_wait(event, 0, &why));
	OK(ferry_executor_wait(self->executor, PATIENCE, &why));
	EXPECT_WORDS(0);

	OK(ferry_graph_end(self->stream, &graph, &why));
	EXPECT_FALSE(ferry_stream_capturing(child));
	NOT_IN_A_GRAPH(ferry_stream_follow_event(outside, event, &why));
	OK(ferry_graph_launch(graph, outside, &why));
	OK(ferry_graph_launch(graph, outside, &why));
	FINISH(outside);
	EXPECT_EQ(6, *(uint32_t *)pinned.data);

	OK(ferry_graph_begin(self->stream, &why));
	fail_stream(self->stream);
	FAILS_AS_STREAM_DID(ferry_graph_end(self->stream, &graph, &why));
	EXPECT_FALSE(ferry_stream_capturing(self->stream));
}

TEST_HARNESS_MAIN
