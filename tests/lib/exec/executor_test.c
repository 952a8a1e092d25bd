// SPDX-License-Identifier: GPL-2.0-only
/* Devices, and an executor's life. */
#include <ferry/log.h>
#include <ferry/vmm.h>

#include "rig.h"

TEST(platforms_go_by_name)
{
	enum ferry_platform platform;

	OK(ferry_platform_find("CUDA", &platform, &why));
	EXPECT_EQ(FERRY_PLATFORM_CUDA, platform);
	EXPECT_STREQ("host", ferry_platform_name(FERRY_PLATFORM_HOST));
	EXPECT_EQ(NULL, ferry_platform_name(2));
	FAILS(FERRY_NOT_FOUND, "\"opencl\"", ferry_platform_find("opencl", &platform, &why));
}

/* The answers are those of NVIDIA's occupancy calculator for compute capability 9.0. */
TEST(occupancy_follows_each_limit)
{
	struct ferry_device_info hopper = {
		.size = sizeof(hopper),
		.threads_per_block = 1024,
		.threads_per_multiprocessor = 2048,
		.threads_per_warp = 32,
		.blocks_per_multiprocessor = 32,
		.registers_per_multiprocessor = 65536,
		.registers_per_block = 65536,
		.registers_per_thread = 255,
		.shared_bytes_per_multiprocessor = 228 * KIB,
		.shared_bytes_per_block = 227 * KIB,
		.shared_bytes_reserved = KIB,
		.register_granularity = 256,
		.warp_granularity = 4,
		.shared_granularity = 128,
	};

	EXPECT_EQ(32, ferry_device_occupancy(&hopper, 32, 16, 0));
	EXPECT_EQ(8, ferry_device_occupancy(&hopper, 256, 32, 0));
	EXPECT_EQ(6, ferry_device_occupancy(&hopper, 256, 33, 0));
	EXPECT_EQ(4, ferry_device_occupancy(&hopper, 128, 32, 48 * KIB));
	EXPECT_EQ(0, ferry_device_occupancy(&hopper, 1024, 65, 0));
	EXPECT_EQ(0, ferry_device_occupancy(&hopper, 1025, 16, 0));
	EXPECT_EQ(0, ferry_device_occupancy(&hopper, 0, 16, 0));
	EXPECT_EQ(64, ferry_device_register_cap(&hopper, 256, 0, 4));
	EXPECT_EQ(0, ferry_device_register_cap(&hopper, 256, 0, 9));
}

TEST_F(on, the_device_is_described)
{
	struct ferry_device_info info = { .size = sizeof(info) };
	struct ferry_device near, beyond = self->device;
	char value[128], text[4096] = "", line[200];
	const char *name;

	OK(ferry_device_describe(self->device, &info, &why));
	for (size_t i = 0; (name = ferry_device_info_field(&info, i, value, sizeof(value))); i++)
		sprintf(text + strlen(text), "%s=%s\n", name, value);
	snprintf(line, sizeof(line), "name=%s\n", info.name);
	CONTAINS(text, line);
	CONTAINS(text, "max_block=1024x1024x64\n");
	CONTAINS(text, "pools vmm managed");
	EXPECT_GT(info.memory_bytes, 256 * MIB);
	EXPECT_GT(info.multiprocessors, 0);
	if (self->standin)
		EXPECT_STREQ("feed:00:00.0", info.pci_address);

	OK(ferry_device_on_numa_node(self->device.platform, info.numa_node, &near, &why));
	EXPECT_EQ(0, near.ordinal);
	FAILS(FERRY_NOT_FOUND, "node 4096",
	      ferry_device_on_numa_node(near.platform, 4096, &near, &why));
	OK(ferry_device_count(self->device.platform, &beyond.ordinal, &why));
	FAILS(FERRY_NOT_FOUND, "the last is", ferry_device_describe(beyond, &info, &why));
}

static void *get_executor(void *device)
{
	struct ferry_executor *executor = NULL;

	ferry_executor_get(*(struct ferry_device *)device, &executor, NULL);
	return executor;
}

TEST_F(on, threads_get_one_executor_which_outlives_a_close)
{
	struct ferry_stream *stream;
	pthread_t threads[4];
	void *got[4];

	for (size_t i = 0; i < 4; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, get_executor, &self->device));
	for (size_t i = 0; i < 4; i++) {
		pthread_join(threads[i], &got[i]);
		ASSERT_EQ(got[0], got[i]);
	}
	ASSERT_NE(NULL, got[0]);
	ferry_executor_close(got[0]);
	OK(ferry_stream_create(got[0], NULL, &stream, &why));
	ferry_stream_destroy(stream);
	self->standin = NULL; /* the process's executor rightly keeps its context */
}

TEST_F(on, bad_options_are_refused)
{
	struct ferry_executor_options options = { .size = sizeof(options), .schedule = 4 };
	struct ferry_executor *executor;

	FAILS(FERRY_INVALID_ARGUMENT, "schedule number 4",
	      ferry_executor_open(self->device, &options, &executor, &why));
	options = (struct ferry_executor_options){ .size = sizeof(options), .copy_threads = 65 };
	FAILS(FERRY_INVALID_ARGUMENT, "the limit is 64",
	      ferry_executor_open(self->device, &options, &executor, &why));
}

TEST_F(on, every_schedule_waits_and_times_out)
{
	struct ferry_executor_options options = { .size = sizeof(options) };
	struct ferry_executor *executor;
	struct ferry_stream *stream;

	for (; options.schedule <= FERRY_SCHEDULE_SLEEP; options.schedule++) {
		OK(ferry_executor_open(self->device, &options, &executor, &why));
		OK(ferry_stream_create(executor, NULL, &stream, &why));
		gate_open = false;
		STOP_AT_GATE(stream);
		FAILS(FERRY_DEADLINE_EXCEEDED, "all streams",
		      ferry_executor_wait(executor, 5 * NS_PER_MS, &why));
		gate_open = true;
		OK(ferry_executor_wait(executor, PATIENCE, &why));
		ferry_executor_close(executor);
	}
}

TEST_F(on, waiting_for_all_covers_every_stream)
{
	struct ferry_stream *other;

	OK(ferry_stream_create(self->executor, NULL, &other, &why));
	OK(take_time(self->kernels, other, 20 * NS_PER_MS, &why));
	ADD(other, 3);
	OK(ferry_executor_wait(self->executor, PATIENCE, &why));
	EXPECT_WORDS(3);
	fail_stream(other);
	FAILS_AS_STREAM_DID(ferry_executor_wait(self->executor, PATIENCE, &why));
}

static char logged[4096];

static void keep_line(enum ferry_log_level level, const char *line, void *unused)
{
	snprintf(logged + strlen(logged), sizeof(logged) - strlen(logged), "%s\n", line);
}

TEST_F(on, closing_releases_and_names_what_is_left)
{
	struct ferry_buffer range, pooled;
	struct ferry_segment *segment;
	struct ferry_scratch *scratch;
	struct ferry_stream *child;
	struct ferry_event *event;
	struct ferry_timer *timer;
	struct ferry_graph *graph;

	OK(ferry_event_create(self->executor, &event, &why));
	OK(ferry_timer_create(self->executor, FERRY_TIMER_HOLD, &timer, &why));
	OK(ferry_vmm_reserve(self->executor, 2 * MIB, &range, &why));
	OK(ferry_segment_create(self->executor, 2 * MIB, &segment, &why));
	OK(ferry_vmm_map(segment, range, 0, FERRY_ACCESS_READ, &why));
	OK(ferry_stream_alloc(self->stream, 77, &pooled, &why));
	OK(ferry_scratch_create(self->stream, 0, &scratch, &why));
	OK(ferry_scratch_take(scratch, 99, &pooled, &why));
	OK(ferry_graph_begin(self->stream, &why));
	OK(ferry_graph_end(self->stream, &graph, &why));
	OK(ferry_stream_borrow(self->stream, &child, &why));
	OK(ferry_timer_start(timer, child, &why));
	OK(ferry_graph_begin(self->stream, &why));

	ferry_log_set(FERRY_LOG_WARNING, keep_line, NULL);
	ferry_executor_close(self->executor);
	self->executor = NULL;
	CONTAINS(logged, "a live event");
	CONTAINS(logged, "a live timer");
	CONTAINS(logged, "a live graph");
	CONTAINS(logged, "a live segment");
	CONTAINS(logged, "a live program");
	CONTAINS(logged, "a live stream");
	CONTAINS(logged, "4000 live bytes of device memory");
	CONTAINS(logged, "77 live bytes of pool memory");
	EXPECT_EQ(NULL, strstr(logged, "99 live bytes"));
}

static int attempts;

static enum ferry_code make_on_second_try(void *owner, void **resource, struct ferry_status *cause)
{
	*resource = owner;
	return ++attempts == 1 ? FERRY_UNAVAILABLE : FERRY_OK;
}

static void *destroyed[2];

static void note_destroyed(void *resource)
{
	destroyed[destroyed[0] != NULL] = resource;
}

TEST_F(on, resources_are_made_once_and_go_with_their_owner)
{
	static const struct ferry_resource_type type = { sizeof(type), make_on_second_try,
							 note_destroyed };
	void *resource;

	EXPECT_EQ(FERRY_UNAVAILABLE,
		  ferry_executor_resource(self->executor, &type, &resource, &why));
	for (int i = 0; i < 2; i++) {
		OK(ferry_executor_resource(self->executor, &type, &resource, &why));
		EXPECT_EQ(self->executor, resource);
		OK(ferry_stream_resource(self->stream, &type, &resource, &why));
		EXPECT_EQ(self->stream, resource);
	}
	EXPECT_EQ(3, attempts);
	ferry_executor_close(self->executor);
	EXPECT_EQ(self->stream, destroyed[0]);
	EXPECT_EQ(self->executor, destroyed[1]);
	self->executor = NULL;
}

TEST_HARNESS_MAIN
