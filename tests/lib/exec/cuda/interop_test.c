// SPDX-License-Identifier: GPL-2.0-only
/* Living beside other users of CUDA, and what the memory and transfer layers rely on. */
#define RIG_WITHOUT_HOST
#include <fcntl.h>
#include <ferry/loader.h>
#include <spawn.h>

#include "exec/cuda/driver.h"
#include "exec/rig.h"

static CUcontext current_context(void)
{
	CUcontext context = NULL;

	ferry_cu.CtxGetCurrent(&context);
	return context;
}

TEST(asking_about_a_host_pointer_does_not_start_cuda)
{
	const struct cuda_standin *standin;
	struct ferry_pointer pointer;

	OK(ferry_pointer_describe(environ, &pointer, &why));
	EXPECT_EQ(NULL, dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
	standin = cuda_standin_select();
	OK(ferry_pointer_describe(environ, &pointer, &why));
	EXPECT_EQ(FERRY_POINTER_PAGEABLE, pointer.kind);
	EXPECT_EQ(1, standin->calls("cuPointerGetAttributes"));
	EXPECT_EQ(0, standin->calls("cuInit"));
}

TEST_F(on, the_primary_context_is_shared_and_the_current_one_left_alone)
{
	CUcontext primary;

	ADD(self->stream, 1);
	FINISH(self->stream);
	EXPECT_EQ(NULL, current_context());
	ASSERT_EQ(0, ferry_cu.DevicePrimaryCtxRetain(&primary, 0));
	OK(ferry_executor_enter(self->executor, &why));
	OK(ferry_executor_enter(self->executor, &why));
	ferry_executor_leave(self->executor);
	EXPECT_WORDS(1);
	EXPECT_EQ(primary, current_context());
	ferry_executor_leave(self->executor);
	EXPECT_EQ(NULL, current_context());
	ferry_cu.DevicePrimaryCtxRelease(0);
}

TEST_F(on, streams_cross_the_boundary_both_ways)
{
	CUdeviceptr words = ferry_cuda_address(self->words.data);
	struct ferry_stream *adopted, *legacy;
	CUstream native;

	OK(ferry_executor_enter(self->executor, &why));
	ASSERT_EQ(0, ferry_cu.StreamCreateWithPriority(&native, CU_STREAM_NON_BLOCKING, -1));
	OK(ferry_stream_adopt(self->executor, native, &adopted, &why));
	EXPECT_EQ(native, ferry_stream_native(adopted));
	EXPECT_EQ(1, ferry_stream_priority(adopted));
	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	ASSERT_EQ(0, ferry_cu.MemsetD32Async(words, 30, WORDS, ferry_stream_native(self->stream)));
	ferry_executor_leave(self->executor);

	OK(ferry_stream_adopt(self->executor, NULL, &legacy, &why));
	OK(ferry_stream_follow(adopted, &self->stream, 1, &why));
	ADD(adopted, 1);
	OK(ferry_stream_follow(legacy, &adopted, 1, &why));
	ADD(legacy, 2);
	FINISH(legacy);
	EXPECT_WORDS(33);
	ferry_stream_destroy(adopted);
	EXPECT_EQ(0, ferry_cu.StreamDestroy(native));
}

#define EXPECT_KIND(expected, address)                                             \
	do {                                                                       \
		OK(ferry_pointer_describe(address, &pointer, &why));               \
		EXPECT_EQ(expected, pointer.kind);                                 \
		EXPECT_EQ((expected) == FERRY_POINTER_DEVICE, pointer.legacy_ipc); \
		EXPECT_EQ((expected) == FERRY_POINTER_VMM, pointer.shareable_fd);  \
		EXPECT_EQ((expected) > FERRY_POINTER_PINNED, pointer.on_device);   \
	} while (0)

TEST_F(on, pointers_are_told_apart)
{
	struct ferry_buffer buffer, mapped;
	struct ferry_segment *segment;
	struct ferry_pointer pointer;
	enum ferry_space space;

	EXPECT_KIND(FERRY_POINTER_PAGEABLE, self);
	EXPECT_KIND(FERRY_POINTER_DEVICE, (char *)self->words.data + 100);
	EXPECT_EQ(self->words.data, pointer.base);
	EXPECT_EQ(self->words.bytes, pointer.bytes);
	OK(ferry_gpu_sync_memops(self->executor, pointer.base, &why));
	FAILS(FERRY_OUT_OF_RANGE, "past the end",
	      ferry_buffer_locate(self->executor, (struct ferry_buffer){ pointer.base, MIB },
				  &space, &why));
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_PINNED, MIB, &buffer, &why));
	EXPECT_KIND(FERRY_POINTER_PINNED, buffer.data);
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_MANAGED, MIB, &buffer, &why));
	EXPECT_KIND(FERRY_POINTER_MANAGED, buffer.data);
	OK(ferry_stream_alloc(self->stream, MIB, &buffer, &why));
	EXPECT_KIND(FERRY_POINTER_POOL, buffer.data);

	OK(ferry_vmm_reserve(self->executor, 8 * MIB, &buffer, &why));
	OK(ferry_segment_create(self->executor, 2 * MIB, &segment, &why));
	OK(ferry_vmm_map(segment, buffer, 2 * MIB, 0, &why));
	EXPECT_KIND(FERRY_POINTER_VMM, (char *)buffer.data + 3 * MIB);
	EXPECT_TRUE(pointer.base == buffer.data && pointer.bytes == 8 * MIB);
	OK(ferry_gpu_sync_memops(self->executor, (char *)buffer.data + 3 * MIB, &why));
	OK(ferry_segment_find(self->executor, (char *)buffer.data + 3 * MIB, &segment, &mapped,
			      &why));
	EXPECT_TRUE(mapped.data == (char *)buffer.data + 2 * MIB && mapped.bytes == 2 * MIB);
	EXPECT_NE(FERRY_OK,
		  ferry_segment_find(self->executor, self->words.data, &segment, &mapped, &why));
}

TEST_F(on, a_buffer_id_is_not_reused_and_a_stale_pointer_does_no_harm)
{
	struct ferry_pointer before, pointer;
	void *data;

	OK(ferry_gpu_alloc(self->executor, 4 * MIB, &data, &why));
	OK(ferry_pointer_describe(data, &before, &why));
	ferry_gpu_free(self->executor, data);
	EXPECT_KIND(FERRY_POINTER_PAGEABLE, data);
	FAILS(FERRY_INVALID_ARGUMENT, "device to device",
	      ferry_gpu_copy(self->stream, FERRY_ON_DEVICE, self->words.data, data, 8, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "device to host",
	      ferry_gpu_copy(self->stream, FERRY_TO_HOST, &pointer, data, 8, &why));

	OK(ferry_gpu_alloc(self->executor, 4 * MIB, &data, &why));
	OK(ferry_pointer_describe(data, &pointer, &why));
	EXPECT_NE(before.buffer_id, pointer.buffer_id);
	OK(ferry_gpu_copy(self->stream, FERRY_ON_DEVICE, data, self->words.data, 8, &why));
	FINISH(self->stream);
	ferry_gpu_free(self->executor, data);
}

/* The other process: fills the words behind the handle on its standard input. */
static int fill_exported(void)
{
	struct ferry_buffer words = { .bytes = WORDS * sizeof(uint32_t) };
	struct ferry_executor *executor;
	struct ferry_ipc_handle handle;

	if (read(STDIN_FILENO, &handle, sizeof(handle)) != sizeof(handle) ||
	    ferry_executor_get((struct ferry_device){ FERRY_PLATFORM_CUDA }, &executor, &why) ||
	    ferry_gpu_ipc_open(executor, &handle, &words.data, &why) ||
	    ferry_fill(executor, words, 64, 4, PATIENCE, &why)) {
		fprintf(stderr, "# %s\n", why.message);
		return 1;
	}
	ferry_gpu_ipc_close(executor, words.data);
	return 0;
}

TEST_F(on, an_ipc_handle_opens_in_another_process_only)
{
	char program[PATH_MAX] = "", *words[] = { program, "fill-exported", NULL };
	struct ferry_ipc_handle handle;
	int ends[2], status;
	pid_t child;
	void *base;

	OK(ferry_gpu_ipc_export(self->executor, (char *)self->words.data + 40, &handle, &why));
	EXPECT_NE(FERRY_OK, ferry_gpu_ipc_open(self->executor, &handle, &base, &why));
	ASSERT_EQ(0, pipe(ends));
	ASSERT_EQ(sizeof(handle), write(ends[1], &handle, sizeof(handle)));
	ASSERT_EQ(STDIN_FILENO, dup2(ends[0], STDIN_FILENO));
	ASSERT_GT(readlink("/proc/self/exe", program, sizeof(program) - 1), 0);
	ASSERT_EQ(0, posix_spawn(&child, program, NULL, NULL, words, environ));
	ASSERT_EQ(child, waitpid(child, &status, 0));
	EXPECT_EQ(0, status);
	EXPECT_WORDS(64);
}

TEST_F(on, a_dma_buf_is_exported_where_the_gpu_can)
{
	struct ferry_buffer buffer;
	char *page;
	int fd;

	OK(ferry_gpu_flush_rdma_writes(self->executor, &why));
	if (self->standin)
		EXPECT_EQ(1, self->standin->calls("cuFlushGPUDirectRDMAWrites"));
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, 2 * MIB, &buffer, &why));
	page = (char *)buffer.data + 64 * KIB;
	if (!(ferry_executor_info(self->executor)->features & FERRY_FEATURE_DMA_BUF)) {
		FAILS(FERRY_UNIMPLEMENTED, "open kernel module",
		      ferry_gpu_export_dmabuf(self->executor, page, MIB, &fd, &why));
		return;
	}
	FAILS(FERRY_INVALID_ARGUMENT, "as a dma-buf",
	      ferry_gpu_export_dmabuf(self->executor, page + 1, MIB, &fd, &why));
	OK(ferry_gpu_export_dmabuf(self->executor, page, MIB, &fd, &why));
	EXPECT_EQ(MIB, lseek(fd, 0, SEEK_END));
	EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
	close(fd);
}

TEST_F(on, a_forked_child_is_told_why_it_has_no_gpu)
{
	struct ferry_executor *executor;
	struct ferry_pointer pointer;
	pid_t child = fork();
	int status;

	if (!child)
		_exit(ferry_executor_get(self->device, &executor, &why) !=
			      FERRY_FAILED_PRECONDITION ||
		      !strstr(why.message, "forked") ||
		      ferry_pointer_describe(self->words.data, &pointer, &why) || pointer.kind);
	ASSERT_EQ(child, waitpid(child, &status, 0));
	EXPECT_EQ(0, status);
}

TEST_F(on, two_gpus_work_together)
{
	struct ferry_device second = { FERRY_PLATFORM_CUDA, 1 };
	struct ferry_stream *stream, *adopted;
	struct ferry_executor *peer;
	struct ferry_buffer copy;
	CUcontext context;
	bool can;

	if (ferry_device_can_access(second, self->device, &can, &why))
		SKIP(return, "needs two-gpus: %.80s", why.message);
	OK(ferry_executor_open(second, NULL, &peer, &why));
	for (int i = 0; i < 2; i++)
		EXPECT_EQ(can ? FERRY_OK : FERRY_FAILED_PRECONDITION,
			  ferry_executor_enable_peer(peer, self->executor, &why));
	OK(ferry_stream_create(peer, NULL, &stream, &why));
	OK(ferry_buffer_alloc(peer, FERRY_SPACE_DEVICE, self->words.bytes, &copy, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "kernel is on cuda:0, and the stream on cuda:1",
	      add_to_all(self->kernels, stream, copy, 1, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "primary context",
	      ferry_stream_adopt(self->executor, ferry_stream_native(stream), &adopted, &why));

	OK(ferry_executor_enter(peer, &why));
	context = current_context();
	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	ADD(self->stream, 4);
	EXPECT_EQ(context, current_context());
	ferry_executor_leave(peer);
	OK(ferry_stream_follow(stream, &self->stream, 1, &why));
	OK(ferry_stream_copy_on_device(stream, copy, self->words, copy.bytes, &why));
	FINISH(stream);
	EXPECT_EQ(4, common_word(peer, copy));
	ferry_executor_close(peer);
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "fill-exported"))
		return fill_exported();
	return test_harness_run(argc, argv);
}
