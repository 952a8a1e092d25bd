// SPDX-License-Identifier: GPL-2.0-only
/* Buffers, the pool, scratch memory and VMM. */
#include <fcntl.h>
#include <ferry/vmm.h>

#include "rig.h"

static struct ferry_memory_usage usage_of(struct ferry_executor *executor)
{
	struct ferry_memory_usage usage = { .size = sizeof(usage) };

	ferry_executor_usage(executor, &usage, &why);
	return usage;
}

TEST(slices_stay_inside)
{
	char bytes[100];
	struct ferry_buffer whole = { bytes, sizeof(bytes), 5 }, slice;

	OK(ferry_buffer_slice(whole, 40, 60, &slice, &why));
	EXPECT_EQ(bytes + 40, slice.data);
	EXPECT_EQ(60, slice.bytes);
	EXPECT_EQ(0, slice.id);
	OK(ferry_buffer_slice(whole, 100, 0, &slice, &why));
	FAILS(FERRY_OUT_OF_RANGE, "61 bytes at offset 40",
	      ferry_buffer_slice(whole, 40, 61, &slice, &why));
	FAILS(FERRY_OUT_OF_RANGE, "do not fit",
	      ferry_buffer_slice(whole, 2, SIZE_MAX, &slice, &why));
	FAILS(FERRY_OUT_OF_RANGE, "do not fit",
	      ferry_buffer_slice(whole, SIZE_MAX, 2, &slice, &why));
}

TEST_F(on, kernels_reach_every_space)
{
	for (enum ferry_space space = 0, found; space <= FERRY_SPACE_MANAGED; space++) {
		struct ferry_buffer buffer;

		OK(ferry_buffer_alloc(self->executor, space, 4 * KIB, &buffer, &why));
		EXPECT_EQ(0, (uintptr_t)buffer.data % 256);
		OK(ferry_buffer_locate(self->executor, buffer, &found, &why));
		EXPECT_EQ(variant->place == ON_HOST ? FERRY_SPACE_DEVICE : space, found);
		OK(ferry_stream_fill(self->stream, buffer, 40, 4, &why));
		OK(add_to_all(self->kernels, self->stream, buffer, 2, &why));
		FINISH(self->stream);
		EXPECT_EQ(42, common_word(self->executor, buffer));
		if (space != FERRY_SPACE_DEVICE)
			EXPECT_EQ(42, *(uint32_t *)buffer.data);
		ferry_buffer_free(self->executor, buffer);
	}
}

TEST_F(on, only_a_live_buffer_is_freed)
{
	struct ferry_buffer first, second, view, many[200];

	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, KIB, &first, &why));
	ferry_buffer_free(self->executor, first);
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, KIB, &second, &why));
	OK(ferry_buffer_slice(second, 0, KIB, &view, &why));
	ferry_buffer_free(self->executor, first);
	ferry_buffer_free(self->executor, view);
	OK(ferry_fill(self->executor, second, 9, 4, PATIENCE, &why));
	EXPECT_EQ(self->words.bytes + KIB, usage_of(self->executor).held_bytes);

	for (size_t i = 0; i < ARRAY_SIZE(many); i++)
		OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, KIB, &many[i], &why));
	for (size_t i = 0; i < ARRAY_SIZE(many); i++)
		ferry_buffer_free(self->executor, many[i]);
	EXPECT_EQ(2, usage_of(self->executor).buffers);
	EXPECT_EQ(1, usage_of(self->executor).streams);
	EXPECT_EQ(self->words.bytes + 201 * KIB, usage_of(self->executor).peak_bytes);
	EXPECT_GT(usage_of(self->executor).free_bytes, 0);
	EXPECT_LT(usage_of(self->executor).free_bytes, usage_of(self->executor).total_bytes);
}

TEST_F(on, too_much_memory_is_refused_and_harms_nothing)
{
	struct ferry_buffer buffer;

	FAILS(FERRY_RESOURCE_EXHAUSTED, "1125899906842624 bytes of device memory",
	      ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, 1ul << 50, &buffer, &why));
	FAILS(FERRY_RESOURCE_EXHAUSTED, "from the pool",
	      ferry_stream_alloc(self->stream, 1ul << 50, &buffer, &why));
	FAILS(FERRY_RESOURCE_EXHAUSTED, "that much",
	      ferry_buffer_alloc(self->executor, FERRY_SPACE_PINNED, SIZE_MAX, &buffer, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "space number 3",
	      ferry_buffer_alloc(self->executor, FERRY_SPACE_PAGEABLE, 1, &buffer, &why));
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, 0, &buffer, &why));
	EXPECT_EQ(NULL, buffer.data);
	ADD(self->stream, 1);
	FINISH(self->stream);
	EXPECT_WORDS(1);
}

TEST_F(on, the_limit_covers_buffers_and_the_pool)
{
	struct ferry_executor_options options = { sizeof(options), .memory_limit_bytes = MIB };
	struct ferry_executor *executor;
	struct ferry_buffer most, rest;
	struct ferry_stream *stream;

	OK(ferry_executor_open(self->device, &options, &executor, &why));
	OK(ferry_stream_create(executor, NULL, &stream, &why));
	OK(ferry_buffer_alloc(executor, FERRY_SPACE_DEVICE, MIB - 8, &most, &why));
	FAILS(FERRY_RESOURCE_EXHAUSTED, "limit is 1048576",
	      ferry_stream_alloc(stream, 9, &rest, &why));
	OK(ferry_stream_alloc(stream, 8, &rest, &why));
	OK(ferry_buffer_alloc(executor, FERRY_SPACE_PINNED, MIB, &rest, &why));
	ferry_buffer_free(executor, most);
	OK(ferry_stream_alloc(stream, MIB - 8, &most, &why));
	ferry_executor_close(executor);
}

TEST_F(on, registered_memory_is_read_in_stream_order)
{
	uint32_t *host =
		mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ferry_buffer pinned;

	OK(ferry_buffer_pin(self->executor, host, MIB, 0, &pinned, &why));
	STOP_AT_GATE(self->stream);
	OK(ferry_stream_copy_to_device(self->stream, self->words, host, self->words.bytes, &why));
	memset(host, 1, MIB);
	gate_open = true;
	FINISH(self->stream);
	EXPECT_WORDS(0x01010101);
	ferry_buffer_free(self->executor, pinned);

	mprotect(host, MIB, PROT_READ);
	OK(ferry_buffer_pin(self->executor, host, MIB, FERRY_PIN_READ_ONLY, &pinned, &why));
	ferry_buffer_free(self->executor, pinned);
	FAILS(FERRY_INVALID_ARGUMENT, "flags 0x2",
	      ferry_buffer_pin(self->executor, host, MIB, 2, &pinned, &why));
	munmap(host, MIB);
	EXPECT_NE(FERRY_OK, ferry_buffer_pin(self->executor, (void *)4096, 4096, 0, &pinned, &why));
	CONTAINS(why.message, "pinning 4096 bytes at 0x1000");
}

TEST_F(on, pool_memory_lasts_until_the_stream_reaches_its_free)
{
	struct ferry_buffer pooled;

	OK(ferry_stream_alloc(self->stream, self->words.bytes, &pooled, &why));
	OK(ferry_stream_fill(self->stream, pooled, 6, 4, &why));
	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	OK(ferry_stream_copy_on_device(self->stream, self->words, pooled, pooled.bytes, &why));
	OK(ferry_stream_free(self->stream, pooled, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "no live buffer",
	      ferry_stream_free(self->stream, pooled, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "no live buffer",
	      ferry_stream_free(self->stream, self->words, &why));
	FINISH(self->stream);
	EXPECT_WORDS(6);
	OK(ferry_executor_trim(self->executor, &why));

	OK(ferry_stream_alloc(self->stream, KIB, &pooled, &why));
	fail_stream(self->stream);
	OK(ferry_stream_free(self->stream, pooled, &why));
	EXPECT_EQ(1, usage_of(self->executor).buffers);
}

TEST_F(on, scratch_keeps_its_limit_and_goes_with_its_stream)
{
	struct ferry_scratch *scratch;
	struct ferry_buffer taken;

	OK(ferry_scratch_create(self->stream, 10 * self->words.bytes + 1, &scratch, &why));
	for (int i = 0; i < 10; i++)
		OK(ferry_scratch_take(scratch, self->words.bytes, &taken, &why));
	EXPECT_EQ(1, ferry_scratch_left(scratch));
	FAILS(FERRY_RESOURCE_EXHAUSTED, "1 of 40001 are left",
	      ferry_scratch_take(scratch, 2, &taken, &why));
	OK(ferry_stream_fill(self->stream, taken, 8, 4, &why));
	OK(ferry_stream_copy_on_device(self->stream, self->words, taken, taken.bytes, &why));
	ferry_scratch_release(scratch);
	OK(ferry_scratch_take(scratch, 40001, &taken, &why));
	EXPECT_EQ(2, usage_of(self->executor).buffers);
	ferry_stream_destroy(self->stream);
	EXPECT_EQ(1, usage_of(self->executor).buffers);
	EXPECT_WORDS(8);
}

TEST_F(on, an_exported_segment_is_the_same_memory)
{
	struct ferry_segment *segment, *imported;
	struct ferry_buffer range, low, high;
	size_t unit;
	int fd;

	OK(ferry_vmm_granularity(self->executor, &unit, &why));
	OK(ferry_vmm_reserve(self->executor, 2 * unit, &range, &why));
	OK(ferry_segment_create(self->executor, unit, &segment, &why));
	OK(ferry_segment_export(segment, &fd, &why));
	EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
	OK(ferry_segment_import(self->executor, fd, unit, &imported, &why));
	EXPECT_EQ(0, close(fd));
	OK(ferry_vmm_map(segment, range, 0, FERRY_ACCESS_NONE, &why));
	OK(ferry_vmm_map(imported, range, unit, FERRY_ACCESS_READ, &why));
	ferry_segment_destroy(segment);
	ferry_segment_destroy(imported);

	OK(ferry_buffer_slice(range, 0, unit, &low, &why));
	OK(ferry_buffer_slice(range, unit, unit, &high, &why));
	OK(ferry_vmm_protect(self->executor, low, FERRY_ACCESS_READ_WRITE, &why));
	OK(ferry_fill(self->executor, low, 11, 4, PATIENCE, &why));
	EXPECT_EQ(11, common_word(self->executor, range));
	OK(ferry_vmm_unmap(self->executor, range, 0, &why));
	EXPECT_EQ(11, common_word(self->executor, high));
	ferry_buffer_free(self->executor, range);
}

TEST_F(on, bad_mappings_are_refused)
{
	struct ferry_segment *segment;
	struct ferry_buffer range;
	size_t unit;

	OK(ferry_vmm_granularity(self->executor, &unit, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "multiple",
	      ferry_vmm_reserve(self->executor, 1, &range, &why));
	OK(ferry_vmm_reserve(self->executor, 3 * unit, &range, &why));
	OK(ferry_segment_create(self->executor, 2 * unit, &segment, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "multiple", ferry_vmm_map(segment, range, 8, 0, &why));
	FAILS(FERRY_OUT_OF_RANGE, "do not fit", ferry_vmm_map(segment, range, 2 * unit, 0, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "no range", ferry_vmm_map(segment, self->words, 0, 0, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "access number 9", ferry_vmm_map(segment, range, 0, 9, &why));
	OK(ferry_vmm_map(segment, range, 0, 0, &why));
	FAILS(FERRY_ALREADY_EXISTS, "offset 0", ferry_vmm_map(segment, range, unit, 0, &why));
	FAILS(FERRY_NOT_FOUND, "no mapping", ferry_vmm_unmap(self->executor, range, unit, &why));
	EXPECT_NE(FERRY_OK, ferry_segment_import(self->executor, 999, unit, &segment, &why));
	CONTAINS(why.message, "descriptor 999");
}

TEST_HARNESS_MAIN
