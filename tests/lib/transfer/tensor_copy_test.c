// SPDX-License-Identifier: GPL-2.0-only
/* ferry_tensor_copy() and ferry_bundle_copy(), on the host, the stand-in libcuda and a real GPU. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/node/gpus.h"
#include "support/node/views.h"

enum place {
	PAGEABLE,
	PINNED_HOST,
	THIS_GPU,
	OTHER_GPU
};

struct dense {
	struct ferry_executor *owner;
	struct ferry_buffer buffer;
	struct ferry_tensor tensor;
};

static bool dense_new(struct dense *dense, enum place place, const struct form *form)
{
	struct ferry_device gpu = { FERRY_PLATFORM_CUDA, place == OTHER_GPU };

	*dense = (struct dense){ .buffer.bytes = form->bytes };
	if (place == PAGEABLE)
		dense->buffer.data = calloc(1, form->bytes);
	else if (ferry_executor_get(gpu, &dense->owner, &last) ||
		 ferry_buffer_alloc(dense->owner,
				    place == PINNED_HOST ? FERRY_SPACE_PINNED : FERRY_SPACE_DEVICE,
				    form->bytes, &dense->buffer, &last))
		return false;
	dense->tensor = (struct ferry_tensor){ dense->buffer.data, place < THIS_GPU ? HOST : gpu,
					       form->dtype, form->rank, form->shape };
	return true;
}

static void dense_free(struct dense *dense)
{
	if (dense->owner)
		ferry_buffer_free(dense->owner, dense->buffer);
	else
		free(dense->buffer.data);
}

static bool dense_holds(const struct dense *dense, struct form form, bool whole_rows)
{
	char *expected = view_elements(form, whole_rows), *found = malloc(form.bytes);
	bool same = true;

	if (dense->tensor.device.platform == FERRY_PLATFORM_HOST)
		memcpy(found, dense->buffer.data, form.bytes);
	else
		same = !ferry_copy_to_host(dense->owner, found, dense->buffer, form.bytes,
					   PATIENCE_NS, &last);
	same = same && !memcmp(found, expected, form.bytes);
	free(found);
	free(expected);
	return same;
}

static bool copies_right(struct form form, bool whole_rows, enum view_memory kind, enum place place,
			 struct ferry_stream *stream)
{
	struct view from;
	struct dense to;
	bool right;

	if (!view_at_random(&from, form, kind, false, whole_rows) || !dense_new(&to, place, &form))
		return false;
	right = !ferry_tensor_copy(&to.tensor, &from.tensor, from.options.blocks, stream, &last) &&
		!(stream && ferry_stream_wait(stream, PATIENCE_NS, &last)) &&
		dense_holds(&to, form, whole_rows);
	dense_free(&to);
	view_free(&from);
	return right;
}

TEST(any_view_on_the_host)
{
	for (unsigned int seed = 0; seed < VIEW_ROUNDS(180); seed++) {
		EXPECT_TRUE(copies_right(form_at_random(seed, seed % 9 ? 3000 : 600 * KIB, 0),
					 false, ON_HEAP, PAGEABLE, NULL))
		TH_LOG("seed %u: %s", seed, last.message);
	}
}

#define EXPECT_REFUSED(text, to, from, blocks)                               \
	do {                                                                 \
		EXPECT_EQ(FERRY_INVALID_ARGUMENT,                            \
			  ferry_tensor_copy(to, from, blocks, NULL, &last)); \
		EXPECT_TOLD(text);                                           \
	} while (0)

TEST(a_misfit_is_named_and_nothing_is_written)
{
	char *from = pattern_new(64, 1), *to = pattern_new(64, 2);
	struct ferry_tensor strided = *POOL(to, 4, 4), wider = *POOL(to, 4, 4);

	strided.strides = (int64_t[]){ 8, 1 };
	wider.dtype.bits = 16;
	EXPECT_REFUSED("uint8[4,4], and the destination is uint8[2,8]", POOL(to, 2, 8),
		       POOL(from, 4, 4), NULL);
	EXPECT_REFUSED("the destination is uint16[4,4]", &wider, POOL(from, 4, 4), NULL);
	EXPECT_REFUSED("it gives uint8[1,4]", POOL(to, 4, 4), POOL(from, 4, 4),
		       BLOCKS(0, 1, (int64_t[]){ 3 }));
	EXPECT_REFUSED("indices[0] is 4", POOL(to, 1, 4), POOL(from, 4, 4),
		       BLOCKS(0, 1, (int64_t[]){ 4 }));
	EXPECT_REFUSED("without gaps", &strided, POOL(from, 4, 4), NULL);
	EXPECT_REFUSED("reaches over", VECTOR(to + 8, 16), VECTOR(to, 16), NULL);
	EXPECT_REFUSED("the source: the tensor is NULL", VECTOR(to, 16), NULL, NULL);
	EXPECT_REFUSED("the destination: the tensor has 16 bytes at", VECTOR(NULL, 16),
		       VECTOR(from, 16), NULL);
	EXPECT_TRUE(pattern_holds(to, 64, 2));
	EXPECT_EQ(FERRY_OK, ferry_tensor_copy(POOL(NULL, 0, 4), POOL(from, 4, 4),
					      BLOCKS(0, 0, NULL), NULL, &last));
}

static unsigned int places(void)
{
	int32_t gpus = 0;

	ferry_device_count(FERRY_PLATFORM_CUDA, &gpus, &last);
	return gpus > 1 ? OTHER_GPU + 1 : OTHER_GPU;
}

TEST_F(gpus, any_view_to_any_place)
{
	struct ferry_stream *stream;

	ASSERT_OK(ferry_stream_create(executor(), NULL, &stream, &last));
	for (unsigned int seed = 0; seed < (variant->real ? 600 : VIEW_ROUNDS(180)); seed++) {
		EXPECT_TRUE(copies_right(form_at_random(seed, seed % 7 ? 3000 : 90 * KIB, 0), false,
					 seed % 5 ? ON_GPU : ON_HEAP, seed / 2 % places(),
					 seed % 2 ? stream : NULL))
		TH_LOG("seed %u: %s", seed, last.message);
	}
	ferry_stream_destroy(stream);
}

TEST_F(gpus, a_large_view_goes_in_pieces)
{
	const size_t rows = 4200, row = 4099;
	char *source = pattern_new(rows * row, 1), *found = pattern_new(rows * row, 0);
	struct ferry_tensor reversed = *POOL(source + (rows - 1) * row, rows, row);
	struct memory gpu = memory_new(MEM_ALLOC, rows * row);

	reversed.strides = (int64_t[]){ -(int64_t)row, 1 };
	ASSERT_OK(
		ferry_tensor_copy(POOL_ON(GPU, gpu.data, rows, row), &reversed, NULL, NULL, &last));
	ASSERT_OK(ferry_tensor_copy(VECTOR(found, row), VECTOR_ON(GPU, gpu.data, row), NULL, NULL,
				    &last));
	EXPECT_EQ(0, memcmp(found, reversed.data, row));
	reversed.data = gpu.data + (rows - 1) * row;
	reversed.device = GPU;
	ASSERT_OK(ferry_tensor_copy(POOL(found, rows, row), &reversed, NULL, NULL, &last));
	EXPECT_TRUE(pattern_holds(found, rows * row, 1));
	memory_free(gpu);
}

static atomic_bool gate_open;

static enum ferry_code wait_at_gate(const struct ferry_status *failure, void *unused,
				    struct ferry_status *why)
{
	uint64_t deadline = ferry_deadline(10 * NS_PER_S);

	while (!gate_open && ferry_time_left(deadline))
		pause_briefly();
	return gate_open ? FERRY_OK : FERRY_DEADLINE_EXCEEDED;
}

/* Behind a gate the source gets its values, is copied, and loses them again. */
static void copy_behind_gate(struct __test_metadata *_metadata, struct ferry_stream *stream,
			     struct form form, enum place place)
{
	struct view from, values;
	struct ferry_buffer source;
	struct dense to;

	ASSERT_TRUE(view_at_random(&values, form, ON_GPU, false, false));
	ASSERT_TRUE(view_at_random(&from, form, ON_GPU, false, false));
	ASSERT_TRUE(dense_new(&to, place, &form));
	source = (struct ferry_buffer){ from.memory, from.memory_bytes };
	/* The first time through, the driver may wait to load kernels and to pin memory. */
	for (int gated = 0; gated < 2; gated++) {
		gate_open = !gated;
		ASSERT_OK(ferry_stream_call(stream, wait_at_gate, NULL, &last));
		ASSERT_OK(ferry_stream_copy_on_device(
			stream, source, (struct ferry_buffer){ values.memory, source.bytes },
			source.bytes, &last));
		if (!gated) {
			ASSERT_OK(ferry_stream_fill(stream, source, 0, 1, &last));
		}
		ASSERT_OK(ferry_tensor_copy(&to.tensor, &from.tensor, from.options.blocks, stream,
					    &last));
		ASSERT_OK(ferry_stream_fill(stream, source, 0, 1, &last));
		gate_open = true;
		ASSERT_OK(ferry_executor_wait(executor(), PATIENCE_NS, &last));
	}
	EXPECT_TRUE(dense_holds(&to, form, false));
	dense_free(&to);
	view_free(&from);
	view_free(&values);
}

TEST_F(gpus, a_queued_copy_takes_its_turn_and_does_not_wait)
{
	struct ferry_stream *stream;

	ASSERT_OK(ferry_stream_create(executor(), NULL, &stream, &last));
	for (unsigned int seed = 0; seed < 24; seed++)
		copy_behind_gate(_metadata, stream, form_at_random(seed, 2000, 0),
				 PINNED_HOST + seed % (places() - PINNED_HOST));
	ferry_stream_destroy(stream);
}

static enum ferry_code fill_late(const struct ferry_status *failure, void *data,
				 struct ferry_status *why)
{
	usleep(20000);
	pattern_fill(data, SMALL, 5);
	return FERRY_OK;
}

TEST_F(gpus, a_host_source_is_read_after_the_streams_work)
{
	char *from = pattern_new(SMALL, 0), *to = pattern_new(SMALL, 0);
	struct ferry_stream *stream;

	ASSERT_OK(ferry_stream_create(executor(), NULL, &stream, &last));
	ASSERT_OK(ferry_stream_call(stream, fill_late, from, &last));
	ASSERT_OK(ferry_tensor_copy(VECTOR(to, SMALL), VECTOR(from, SMALL), NULL, stream, &last));
	EXPECT_TRUE(pattern_holds(to, SMALL, 5));
	ferry_stream_destroy(stream);
}

TEST_F(gpus, a_kernel_is_kept_from_memory_that_is_not_there)
{
	struct memory gpu = memory_new(MEM_ALLOC, SEGMENT);
	struct ferry_tensor beyond = *VECTOR_ON(GPU, gpu.data, 4);
	char to[4];

	beyond.strides = (int64_t[]){ SEGMENT };
	EXPECT_REFUSED("not within an allocation", VECTOR(to, 4), &beyond, NULL);
	EXPECT_TRUE(fill(MEM_ALLOC, gpu.data, SMALL, 1));
	memory_free(gpu);
}

static void *copy_views(void *first_seed)
{
	for (unsigned int seed = (uintptr_t)first_seed; seed < 60; seed += 3)
		if (!copies_right(form_at_random(seed, 2000, 0), false, ON_GPU,
				  seed / 3 % OTHER_GPU, NULL))
			return &gate_open;
	return NULL;
}

TEST_F(gpus, threads_copy_at_once)
{
	pthread_t threads[3];
	void *failed;

	for (uintptr_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, copy_views, (void *)i));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		pthread_join(threads[i], &failed);
		EXPECT_EQ(NULL, failed);
	}
}

#define MEMBERS 5

static struct ferry_bundle *bundle_of(const struct ferry_tensor *const *tensors, size_t count)
{
	struct ferry_bundle_member members[MEMBERS];
	struct ferry_bundle *bundle = NULL;

	for (size_t i = 0; i < count; i++)
		members[i] = (struct ferry_bundle_member){ .tensor = *tensors[i] };
	ferry_bundle_create(members, count, NULL, &bundle, &last);
	return bundle;
}

/* Releases both. */
static enum ferry_code copy_bundle(struct ferry_bundle *to, struct ferry_bundle *from,
				   struct ferry_stream *stream)
{
	enum ferry_code code = ferry_bundle_copy(to, from, stream, &last);

	if (!code && stream)
		code = ferry_stream_wait(stream, PATIENCE_NS, &last);
	ferry_bundle_release(to);
	ferry_bundle_release(from);
	return code;
}

/* The last member is tied to the first. */
static bool bundle_copies_right(unsigned int seed, enum view_memory kind, enum place place,
				struct ferry_stream *stream)
{
	const struct ferry_tensor *sources[MEMBERS], *places[MEMBERS];
	struct view from[MEMBERS - 1];
	struct dense to[MEMBERS - 1];
	bool right;

	for (size_t i = 0; i < ARRAY_SIZE(from); i++) {
		/* A member has no list of blocks. */
		for (;; view_free(&from[i])) {
			seed += 1000;
			if (!view_at_random(&from[i], form_at_random(seed, 3000, 0), kind, false,
					    false))
				return false;
			if (!from[i].options.blocks)
				break;
		}
		if (!dense_new(&to[i], place, &from[i].form))
			return false;
		sources[i] = &from[i].tensor;
		places[i] = &to[i].tensor;
	}
	sources[MEMBERS - 1] = sources[0];
	places[MEMBERS - 1] = places[0];
	right = !copy_bundle(bundle_of(places, MEMBERS), bundle_of(sources, MEMBERS), stream);
	for (size_t i = 0; i < ARRAY_SIZE(from); i++) {
		right = right && dense_holds(&to[i], from[i].form, false);
		dense_free(&to[i]);
		view_free(&from[i]);
	}
	return right;
}

TEST(a_bundle_on_the_host)
{
	for (unsigned int seed = 0; seed < VIEW_ROUNDS(45); seed++) {
		EXPECT_TRUE(bundle_copies_right(seed, ON_HEAP, PAGEABLE, NULL))
		TH_LOG("seed %u: %s", seed, last.message);
	}
}

TEST_F(gpus, a_bundle_to_any_place)
{
	struct ferry_stream *stream;

	ASSERT_OK(ferry_stream_create(executor(), NULL, &stream, &last));
	for (unsigned int seed = 0; seed < (variant->real ? 200 : VIEW_ROUNDS(72)); seed++) {
		EXPECT_TRUE(bundle_copies_right(seed, seed % 5 ? ON_GPU : ON_HEAP,
						seed / 2 % places(), seed % 2 ? stream : NULL))
		TH_LOG("seed %u: %s", seed, last.message);
	}
	ferry_stream_destroy(stream);
}

#define PAIR(first, second) bundle_of((const struct ferry_tensor *[]){ first, second }, 2)

#define EXPECT_BUNDLE_REFUSED(text, to, from)                                   \
	do {                                                                    \
		EXPECT_EQ(FERRY_INVALID_ARGUMENT, copy_bundle(to, from, NULL)); \
		EXPECT_TOLD(text);                                              \
	} while (0)

TEST(a_bundles_misfit_is_named_and_nothing_is_written)
{
	char *from = pattern_new(64, 1), *to = pattern_new(64, 2);
	const struct ferry_tensor *head = VECTOR(from, 8), *tail = VECTOR(from + 8, 8);
	struct ferry_tensor strided = *VECTOR(to + 8, 8);

	strided.strides = (int64_t[]){ 2 };
	EXPECT_BUNDLE_REFUSED("member 1: it is uint8[8], and the destination is uint8[4]",
			      PAIR(VECTOR(to, 8), VECTOR(to + 8, 4)), PAIR(head, tail));
	EXPECT_BUNDLE_REFUSED("member 1: it is tied in the destination",
			      PAIR(VECTOR(to, 8), VECTOR(to, 8)), PAIR(head, tail));
	EXPECT_BUNDLE_REFUSED("gaps", PAIR(VECTOR(to, 8), &strided), PAIR(head, tail));
	EXPECT_BUNDLE_REFUSED("overlap", PAIR(VECTOR(to, 8), VECTOR(to + 4, 8)), PAIR(head, tail));
	EXPECT_BUNDLE_REFUSED("the same members", PAIR(VECTOR(to, 8), VECTOR(to + 8, 8)),
			      bundle_of(&head, 1));
	EXPECT_BUNDLE_REFUSED("the same members", NULL, PAIR(head, tail));
	EXPECT_TRUE(pattern_holds(to, 64, 2));
}

TEST_HARNESS_MAIN
