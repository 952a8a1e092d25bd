// SPDX-License-Identifier: GPL-2.0-only
#include "twins.h"

#include "base/clock.h"
#include "base/macros.h"

#define ARGUMENT(type, index) (*(type *)block->arguments[index])
#define THREADS 256

static const struct cuda_standin *standin;

static uint32_t *reach_words(uint32_t *words, size_t first, size_t count)
{
	return standin ? standin->reach(words + first, count * sizeof(*words)) : words + first;
}

static void add_to_block(const struct ferry_host_block *block)
{
	uint32_t first = block->index.x * block->block.x;
	uint32_t count = MIN(block->block.x, ARGUMENT(uint32_t, 1) - first);
	uint32_t *words = reach_words(ARGUMENT(uint32_t *, 0), first, count);

	for (uint32_t i = 0; words && i < count; i++)
		words[i] += ARGUMENT(uint32_t, 2);
}

static void number_block(const struct ferry_host_block *block)
{
	uint32_t at =
		block->index.x + block->grid.x * (block->index.y + block->grid.y * block->index.z);
	volatile uint32_t *last = (uint32_t *)block->shared + ARGUMENT(uint32_t, 1) - 1;

	*last = at + 1;
	*reach_words(ARGUMENT(uint32_t *, 0), at, 1) = *last;
}

static void sleep_in_block(const struct ferry_host_block *block)
{
	struct timespec span = ferry_timespec(ARGUMENT(uint64_t, 0));

	nanosleep(&span, NULL);
}

static const struct ferry_host_kernel twins[] = {
	{ sizeof(*twins), "add_to_all", add_to_block, (const size_t[]){ 8, 4, 4 }, 3 },
	{ sizeof(*twins), "number_blocks", number_block, (const size_t[]){ 8, 4 }, 2 },
	{ sizeof(*twins), "take_time", sleep_in_block, (const size_t[]){ 8 }, 1 },
	/* add<unsigned int>, which a test compiles. */
	{ sizeof(*twins), "_Z3addIjEvPT_jS0_", add_to_block, (const size_t[]){ 8, 4, 4 }, 3 },
};

const struct cuda_standin *standin_with_twins(void)
{
	standin = cuda_standin_select();
	if (!standin)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(twins); i++)
		standin->add_kernel(&twins[i]);
	standin->add_global("primes", 4 * sizeof(uint32_t));
	return standin;
}

const char *kernels_path(const char *suffix)
{
	static char path[PATH_MAX + 64];
	char program[PATH_MAX] = "";
	char *slash;

	if (readlink("/proc/self/exe", program, sizeof(program) - 1) < 0)
		return "";
	while ((slash = strrchr(program, '/'))) {
		*slash = '\0';
		snprintf(path, sizeof(path), "%s/standins/cuda/kernels.%s", program, suffix);
		if (!access(path, F_OK))
			break;
	}
	return path;
}

enum ferry_code load_kernels(struct ferry_executor *executor, struct ferry_program **program,
			     struct ferry_status *why)
{
	struct ferry_image image = { .size = sizeof(image), .path = kernels_path("fatbin") };

	if (ferry_executor_device(executor).platform == FERRY_PLATFORM_HOST)
		return ferry_program_from_functions(executor, twins, ARRAY_SIZE(twins), program,
						    why);
	return ferry_program_load(executor, &image, 1, program, why);
}

static enum ferry_code launch_by_name(struct ferry_program *program, const char *name,
				      struct ferry_stream *stream,
				      const struct ferry_launch *launch, struct ferry_status *why)
{
	struct ferry_kernel *kernel;
	enum ferry_code code = ferry_program_kernel(program, name, &kernel, why);

	return code ? code : ferry_kernel_launch(kernel, stream, launch, why);
}

enum ferry_code add_to_all(struct ferry_program *program, struct ferry_stream *stream,
			   struct ferry_buffer words, uint32_t amount, struct ferry_status *why)
{
	uint32_t count = words.bytes / sizeof(uint32_t);
	struct ferry_argument arguments[] = { FERRY_ARGUMENT(words.data), FERRY_ARGUMENT(count),
					      FERRY_ARGUMENT(amount) };
	struct ferry_launch launch = { sizeof(launch),
				       { DIV_ROUND_UP(count, THREADS) },
				       { THREADS },
				       .arguments = arguments,
				       .count = ARRAY_SIZE(arguments) };

	return launch_by_name(program, "add_to_all", stream, &launch, why);
}

enum ferry_code take_time(struct ferry_program *program, struct ferry_stream *stream, uint64_t ns,
			  struct ferry_status *why)
{
	struct ferry_argument argument = FERRY_ARGUMENT(ns);
	struct ferry_launch launch = {
		sizeof(launch), { 1 }, { 1 }, .arguments = &argument, .count = 1
	};

	return launch_by_name(program, "take_time", stream, &launch, why);
}
