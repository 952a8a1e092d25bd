// SPDX-License-Identifier: GPL-2.0-only
/* What only a stand-in can show: a driver that is old, stopped, or fails each call in turn. */
#include <dirent.h>
#include <ferry/loader.h>

#include "exec/cuda/driver.h"
#include "exec/checks.h"
#include "support/exec/twins.h"

#define STAGED_BYTES (2 * MIB)

static const struct ferry_device gpu = { FERRY_PLATFORM_CUDA };
static const struct cuda_standin *standin;

struct tour {
	struct ferry_executor *executor, *peer;
	struct ferry_stream *stream;
	struct ferry_program *kernels;
	struct ferry_buffer words;
	int accepted;
	atomic_int called;
};

static uint32_t pageable[STAGED_BYTES / sizeof(uint32_t)];

#define TRY(call)                              \
	do {                                   \
		enum ferry_code code = (call); \
		if (code)                      \
			return code;           \
	} while (0)

static enum ferry_code visit_devices(struct tour *tour)
{
	struct ferry_memory_usage usage = { .size = sizeof(usage) };
	struct ferry_stream *adopted;

	TRY(ferry_executor_open((struct ferry_device){ FERRY_PLATFORM_CUDA, 1 }, NULL, &tour->peer,
				&why));
	TRY(ferry_executor_enable_peer(tour->executor, tour->peer, &why));
	TRY(ferry_executor_usage(tour->executor, &usage, &why));
	TRY(ferry_gpu_flush_rdma_writes(tour->executor, &why));
	return ferry_stream_adopt(tour->executor, NULL, &adopted, &why);
}

static enum ferry_code visit_memory(struct tour *tour)
{
	struct ferry_ipc_handle handle;
	struct ferry_scratch *scratch;
	struct ferry_pointer pointer;
	struct ferry_buffer buffer;

	TRY(ferry_buffer_alloc(tour->executor, FERRY_SPACE_MANAGED, KIB, &buffer, &why));
	TRY(ferry_fill(tour->executor, buffer, 1, 1, PATIENCE, &why));
	TRY(ferry_buffer_pin(tour->executor, pageable, KIB, 0, &buffer, &why));
	TRY(ferry_stream_alloc(tour->stream, KIB, &buffer, &why));
	TRY(ferry_stream_fill(tour->stream, buffer, 1, 2, &why));
	TRY(ferry_stream_copy_on_device(tour->stream, tour->words, buffer, KIB, &why));
	TRY(ferry_stream_free(tour->stream, buffer, &why));
	TRY(ferry_scratch_create(tour->stream, 0, &scratch, &why));
	TRY(ferry_scratch_take(scratch, KIB, &buffer, &why));
	TRY(ferry_executor_trim(tour->executor, &why));
	TRY(ferry_pointer_describe(tour->words.data, &pointer, &why));
	TRY(ferry_gpu_sync_memops(tour->executor, tour->words.data, &why));
	return ferry_gpu_ipc_export(tour->executor, tour->words.data, &handle, &why);
}

static enum ferry_code visit_staging(struct tour *tour)
{
	const size_t two_pieces = 300 * KIB;
	uint32_t *last = pageable + two_pieces / sizeof(*pageable) - 1;
	struct ferry_buffer buffer;

	*last = 5;
	TRY(ferry_buffer_alloc(tour->executor, FERRY_SPACE_DEVICE, two_pieces, &buffer, &why));
	TRY(ferry_copy_to_device(tour->executor, buffer, pageable, two_pieces, PATIENCE, &why));
	*last = 0;
	TRY(ferry_copy_to_host(tour->executor, pageable, buffer, two_pieces, PATIENCE, &why));
	return *last == 5 ? FERRY_OK : FERRY_DATA_LOSS;
}

static enum ferry_code visit_vmm(struct tour *tour)
{
	struct ferry_buffer range, mapped;
	struct ferry_segment *segment;
	enum ferry_code imported;
	int fd;

	TRY(ferry_vmm_reserve(tour->executor, 4 * MIB, &range, &why));
	TRY(ferry_segment_create(tour->executor, 2 * MIB, &segment, &why));
	TRY(ferry_vmm_map(segment, range, 0, 0, &why));
	TRY(ferry_segment_find(tour->executor, range.data, &segment, &mapped, &why));
	TRY(ferry_segment_export(segment, &fd, &why));
	imported = ferry_segment_import(tour->executor, fd, 2 * MIB, &segment, &why);
	close(fd);
	TRY(imported);
	TRY(ferry_vmm_map(segment, range, 2 * MIB, 0, &why));
	return ferry_vmm_unmap(tour->executor, range, 0, &why);
}

static void count_task(const struct ferry_status *failure, void *tour)
{
	((struct tour *)tour)->called++;
}

static enum ferry_code count_call(const struct ferry_status *failure, void *tour,
				  struct ferry_status *cause)
{
	count_task(failure, tour);
	return FERRY_OK;
}

static enum ferry_code visit_streams(struct tour *tour)
{
	struct ferry_stream *child;
	struct ferry_event *event;
	struct ferry_timer *timer;
	uint64_t ns;

	TRY(ferry_event_create(tour->executor, &event, &why));
	TRY(ferry_stream_borrow(tour->stream, &child, &why));
	TRY(ferry_stream_call(child, count_call, tour, &why));
	tour->accepted++;
	TRY(ferry_stream_notify(child, count_task, tour, &why));
	tour->accepted++;
	TRY(ferry_event_record(event, child, &why));
	TRY(ferry_stream_follow_event(tour->stream, event, &why));
	TRY(ferry_stream_return(child, &why));
	TRY(ferry_event_wait(event, PATIENCE, &why));
	TRY(ferry_timer_create(tour->executor, FERRY_TIMER_HOLD, &timer, &why));
	TRY(ferry_timer_start(timer, tour->stream, &why));
	TRY(ferry_timer_stop(timer, &why));
	return ferry_timer_read(timer, PATIENCE, &ns, &why);
}

static enum ferry_code visit_kernels(struct tour *tour)
{
	struct ferry_graph *inner, *outer;
	struct ferry_kernel *kernel;
	struct ferry_buffer symbol;
	uint32_t blocks;

	TRY(load_kernels(tour->executor, &tour->kernels, &why));
	TRY(ferry_program_symbol(tour->kernels, "primes", &symbol, &why));
	TRY(ferry_program_kernel(tour->kernels, "add_to_all", &kernel, &why));
	TRY(ferry_kernel_prefer(kernel, FERRY_PREFER_L1, &why));
	TRY(ferry_kernel_occupancy(kernel, 32, 100 * KIB, &blocks, &why));
	TRY(ferry_graph_begin(tour->stream, &why));
	TRY(add_to_all(tour->kernels, tour->stream, tour->words, 1, &why));
	TRY(ferry_graph_end(tour->stream, &inner, &why));
	TRY(ferry_graph_begin(tour->stream, &why));
	TRY(ferry_graph_end(tour->stream, &outer, &why));
	TRY(ferry_graph_begin(tour->stream, &why));
	TRY(ferry_graph_launch(inner, tour->stream, &why));
	TRY(ferry_graph_update(outer, tour->stream, &why));
	return ferry_graph_launch(outer, tour->stream, &why);
}

static int open_files(void)
{
	DIR *listing = opendir("/proc/self/fd");
	int count = 0;

	while (listing && readdir(listing))
		count++;
	if (listing)
		closedir(listing);
	return count;
}

FIXTURE(each_call_fails){};

FIXTURE_VARIANT(each_call_fails)
{
	enum ferry_code (*visit)(struct tour * tour);
};

/* clang-format off */
FIXTURE_VARIANT_ADD(each_call_fails, devices) { visit_devices };
FIXTURE_VARIANT_ADD(each_call_fails, memory) { visit_memory };
FIXTURE_VARIANT_ADD(each_call_fails, staging) { visit_staging };
FIXTURE_VARIANT_ADD(each_call_fails, vmm) { visit_vmm };
FIXTURE_VARIANT_ADD(each_call_fails, streams) { visit_streams };
FIXTURE_VARIANT_ADD(each_call_fails, kernels) { visit_kernels };
/* clang-format on */

FIXTURE_SETUP(each_call_fails)
{
	standin = standin_with_twins();
	ASSERT_NE(NULL, standin);
}

FIXTURE_TEARDOWN(each_call_fails)
{
}

static bool is_among(const char *function, const char *list)
{
	char word[64];

	snprintf(word, sizeof(word), " %s ", function);
	return strstr(list, word);
}

/* These prepare or follow another call, which is the one that a message names. */
#define CONTEXT_CALLS \
	" cuCtxGetCurrent cuCtxPushCurrent cuCtxPopCurrent cuThreadExchangeStreamCaptureMode "
/* Without the first the driver copies by itself, and without the second refuses. The rest release. */
#define SURVIVABLE                                                     \
	CONTEXT_CALLS "cuPointerGetAttributes cuStreamGetCaptureInfo " \
		      "cuEventDestroy cuGraphDestroy cuGraphExecDestroy "

static void check_outcome(struct __test_metadata *_metadata, enum ferry_code code,
			  const char *function)
{
	if (!code) {
		EXPECT_TRUE(!function || is_among(function, SURVIVABLE))
		TH_LOG("the failure of %s went unreported", function);
		return;
	}
	ASSERT_NE(NULL, function) TH_LOG("%s", why.message);
	EXPECT_EQ(code, why.code);
	EXPECT_EQ(FERRY_SOURCE_CUDA, why.source);
	EXPECT_EQ(CUDA_ERROR_OPERATING_SYSTEM, why.native);
	CONTAINS(why.message, "CUDA_ERROR_OPERATING_SYSTEM");
	if (!is_among(function, CONTEXT_CALLS))
		CONTAINS(why.message, function);
}

TEST_F_TIMEOUT(each_call_fails, and_is_reported_with_nothing_left_behind, 120)
{
	struct ferry_executor_options options = { sizeof(options), FERRY_SCHEDULE_SLEEP, 2 };
	int files = open_files(), reported = 0;
	uint64_t nth = 0;

	do {
		struct tour tour = { 0 };
		enum ferry_code code;

		OK(ferry_executor_open(gpu, &options, &tour.executor, &why));
		OK(ferry_stream_create(tour.executor, NULL, &tour.stream, &why));
		OK(ferry_buffer_alloc(tour.executor, FERRY_SPACE_DEVICE, KIB, &tour.words, &why));
		standin->fail(NULL, ++nth, CUDA_ERROR_OPERATING_SYSTEM);
		code = variant->visit(&tour);
		if (!code)
			code = ferry_executor_wait(tour.executor, PATIENCE, &why);
		check_outcome(_metadata, code, standin->failed());
		reported += code != FERRY_OK;
		ferry_executor_close(tour.executor);
		ferry_executor_close(tour.peer);
		ASSERT_EQ(0, standin->live()) TH_LOG("after call %lu, %s", nth, standin->failed());
		ASSERT_EQ(tour.accepted, (int)tour.called) TH_LOG("after %s", standin->failed());
		ASSERT_EQ(files, open_files());
	} while (standin->failed());
	EXPECT_GT(reported, 20);
}

/* Opening has calls of its own, and the first of them starts the driver. */
TEST(an_open_that_fails_at_any_call_leaves_nothing_behind)
{
	struct ferry_executor *executor;
	uint64_t nth = 0;

	standin = cuda_standin_select();
	standin->fail("cuInit", 1, CUDA_ERROR_UNKNOWN);
	EXPECT_NE(FERRY_OK, ferry_executor_open(gpu, NULL, &executor, &why));
	CONTAINS(why.message, "cuInit");
	OK(ferry_executor_open(gpu, NULL, &executor, &why));
	ferry_executor_close(executor);
	do {
		struct ferry_stream *stream;
		enum ferry_code code;

		executor = NULL;
		standin->fail(NULL, ++nth, CUDA_ERROR_OPERATING_SYSTEM);
		code = ferry_executor_open(gpu, NULL, &executor, &why);
		if (!code)
			code = ferry_stream_create(executor, NULL, &stream, &why);
		check_outcome(_metadata, code, standin->failed());
		ferry_executor_close(executor);
		ASSERT_EQ(0, standin->live()) TH_LOG("after %s", standin->failed());
	} while (standin->failed());
	EXPECT_GT(nth, 40);
}

TEST(a_stopped_gpu_times_copies_out_and_leaves_pageable_memory_alone)
{
	struct ferry_executor *executor;
	struct ferry_buffer buffer, other;

	standin = cuda_standin_select();
	OK(ferry_executor_open(gpu, NULL, &executor, &why));
	OK(ferry_buffer_alloc(executor, FERRY_SPACE_DEVICE, STAGED_BYTES, &buffer, &why));
	OK(ferry_buffer_alloc(executor, FERRY_SPACE_DEVICE, 4, &other, &why));
	OK(ferry_fill(executor, buffer, 9, 4, PATIENCE, &why));
	standin->pause(true);
	FAILS(FERRY_DEADLINE_EXCEEDED, "device to host",
	      ferry_copy_to_host(executor, pageable, buffer, STAGED_BYTES, 10 * NS_PER_MS, &why));
	FAILS(FERRY_DEADLINE_EXCEEDED, "device to host",
	      ferry_copy_to_host(executor, pageable, buffer, 4, 10 * NS_PER_MS, &why));
	FAILS(FERRY_DEADLINE_EXCEEDED, "filling", ferry_fill(executor, other, 9, 4, 0, &why));
	FAILS(FERRY_DEADLINE_EXCEEDED, "all streams", ferry_executor_wait(executor, 0, &why));
	standin->pause(false);
	OK(ferry_executor_wait(executor, PATIENCE, &why));
	EXPECT_EQ(0, pageable[0]);
	OK(ferry_copy_to_host(executor, pageable, buffer, STAGED_BYTES, PATIENCE, &why));
	EXPECT_EQ(9, pageable[0]);
	ferry_executor_close(executor);
}

TEST(the_oldest_driver_works_without_checking_arguments)
{
	struct ferry_kernel_info info = { .size = sizeof(info) };
	struct ferry_executor *executor;
	struct ferry_program *kernels;
	struct ferry_stream *stream;
	struct ferry_kernel *kernel;

	setenv("CUDA_STANDIN_VERSION", "12000", 1);
	standin_with_twins();
	OK(ferry_executor_get(gpu, &executor, &why));
	OK(ferry_stream_create(executor, NULL, &stream, &why));
	OK(load_kernels(executor, &kernels, &why));
	OK(take_time(kernels, stream, 1, &why));
	OK(ferry_program_kernel(kernels, "take_time", &kernel, &why));
	OK(ferry_kernel_describe(kernel, &info, &why));
	EXPECT_EQ(-1, info.arguments);
}

TEST(a_driver_that_will_not_start_is_explained_and_tried_again)
{
	int32_t count;

	setenv("CUDA_STANDIN_INIT_ERROR", "803", 1);
	cuda_standin_select();
	FAILS(FERRY_FAILED_PRECONDITION, "does not match",
	      ferry_device_count(FERRY_PLATFORM_CUDA, &count, &why));
	EXPECT_TRUE(why.source == FERRY_SOURCE_LOADER && why.native == FERRY_LOAD_DRIVER_MISMATCH);
	CONTAINS(why.message, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
	unsetenv("CUDA_STANDIN_INIT_ERROR");
	OK(ferry_device_count(FERRY_PLATFORM_CUDA, &count, &why));
	EXPECT_EQ(2, count);
}

TEST(only_linked_gpus_become_peers)
{
	struct ferry_executor *first, *third;

	setenv("CUDA_STANDIN_DEVICES", "3", 1);
	standin = cuda_standin_select();
	OK(ferry_platform_enable_peers(FERRY_PLATFORM_CUDA, &why));
	EXPECT_EQ(2, standin->calls("cuCtxEnablePeerAccess"));
	EXPECT_EQ(2, standin->calls("cuDevicePrimaryCtxRetain"));
	OK(ferry_executor_get(gpu, &first, &why));
	OK(ferry_executor_get((struct ferry_device){ FERRY_PLATFORM_CUDA, 2 }, &third, &why));
	FAILS(FERRY_FAILED_PRECONDITION, "cuda:0 reach cuda:2",
	      ferry_executor_enable_peer(first, third, &why));
}

TEST_HARNESS_MAIN
