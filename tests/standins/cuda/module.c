// SPDX-License-Identifier: GPL-2.0-only
/* Modules and launches. A module has a twin or a global if its image holds that name as a word. */
#include <ctype.h>
#include <elf.h>

#include "inside.h"

#define MAX_NAMES 32
#define ARGUMENT_ALIGNMENT 16
#define FATBIN_MAGIC "\x50\xed\x55\xba"

struct CUfunc_st {
	const struct ferry_host_kernel *twin;
	CUcontext context;
	unsigned int shared_limit;
};

struct CUmod_st {
	CUcontext context;
	struct CUfunc_st functions[MAX_NAMES];
	CUdeviceptr globals[MAX_NAMES];
	size_t bytes;
	char image[];
};

static const struct ferry_host_kernel *twins[MAX_NAMES];
static struct {
	const char *name;
	size_t bytes;
} globals[MAX_NAMES];
static size_t twin_count, global_count;

void add_kernel(const struct ferry_host_kernel *twin)
{
	if (twin_count == MAX_NAMES)
		abort();
	twins[twin_count++] = twin;
}

void add_global(const char *name, size_t bytes)
{
	if (global_count == MAX_NAMES)
		abort();
	globals[global_count].name = name;
	globals[global_count++].bytes = bytes;
}

__attribute__((constructor)) static void add_ferry_twins(void)
{
	for (const struct ferry_host_kernel *twin = ferry_twins; twin->name; twin++)
		add_kernel(twin);
}

static size_t binary_bytes(const void *image)
{
	const Elf64_Ehdr *elf = image;

	if (!strncmp(image, FATBIN_MAGIC, 4))
		return ((const uint16_t *)image)[3] + ((const uint64_t *)image)[1];
	if (!strncmp(image, ELFMAG, SELFMAG))
		return elf->e_shoff + elf->e_shnum * elf->e_shentsize;
	return 0;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int count,
			    CUjit_option *options, void **values)
{
	CALL(NEEDS_CONTEXT);
	size_t bytes = binary_bytes(image);

	if (!bytes && !strstr(image, ".target")) {
		for (unsigned int i = 0; i + 1 < count; i++)
			if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
				snprintf(values[i], (size_t)values[i + 1], "no .target directive");
		return CUDA_ERROR_INVALID_PTX;
	}
	bytes = bytes ? bytes : strlen(image);
	*module = zeroed(sizeof(**module) + bytes + 1);
	(*module)->context = current_context();
	(*module)->bytes = bytes;
	memcpy((*module)->image, image, bytes);
	driver.live++;
	return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	return cuModuleLoadDataEx(module, image, 0, NULL, NULL);
}

CUresult cuModuleUnload(CUmodule module)
{
	RELEASE_CALL();
	for (size_t i = 0; i < global_count; i++)
		if (module->globals[i])
			free_global(module->globals[i]);
	free(module);
	driver.live--;
	return entered;
}

static bool in_word(char character)
{
	return isalnum((unsigned char)character) || character == '_';
}

static bool holds(CUmodule module, const char *name)
{
	const char *at = module->image, *end = at + module->bytes;

	while (++at < end && (at = memmem(at, end - at, name, strlen(name))))
		if (!in_word(at[-1]) && !in_word(at[strlen(name)]))
			return true;
	return false;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	CALL(NEEDS_CONTEXT);
	for (size_t i = 0; i < twin_count; i++) {
		if (strcmp(twins[i]->name, name) != 0 || !holds(module, name))
			continue;
		*function = &module->functions[i];
		if (!(*function)->twin)
			**function = (struct CUfunc_st){ twins[i], module->context, 48 * KIB };
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name)
{
	CALL(NEEDS_CONTEXT);
	for (size_t i = 0; i < global_count; i++) {
		if (strcmp(globals[i].name, name) != 0 || !holds(module, name))
			continue;
		REQUIRE(module->globals[i] ||
				!allocate_global(globals[i].bytes, &module->globals[i]),
			OUT_OF_MEMORY);
		*address = module->globals[i];
		*bytes = globals[i].bytes;
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
	CALL(NEEDS_CONTEXT);
	if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
		*value = 1024;
	else
		*value = attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 16 : 0;
	return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
	CALL(NEEDS_CONTEXT);
	REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= 227 * 1024,
		INVALID_VALUE);
	function->shared_limit = value;
	return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference)
{
	CALL(NEEDS_CONTEXT);
	return CUDA_SUCCESS;
}

static size_t offset_of_argument(const struct ferry_host_kernel *twin, size_t index)
{
	size_t offset = 0;

	for (size_t i = 0; i < index; i++)
		offset += ALIGN_UP(twin->argument_bytes[i], ARGUMENT_ALIGNMENT);
	return offset;
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *bytes)
{
	CALL(NEEDS_CONTEXT);
	REQUIRE(index < function->twin->arguments, INVALID_VALUE);
	*offset = offset_of_argument(function->twin, index);
	*bytes = function->twin->argument_bytes[index];
	return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
						     size_t shared_bytes)
{
	CALL(NEEDS_CONTEXT);
	int by_shared = 228 * KIB / ALIGN_UP(shared_bytes + KIB, 128);
	int by_threads = MIN(2048 / ALIGN_UP(threads, 32), 32);

	*blocks = shared_bytes > function->shared_limit ? 0 : MIN(by_shared, by_threads);
	return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *threads, CUfunction function,
					  CUoccupancyB2DSize shared_of, size_t shared_bytes,
					  int limit)
{
	CALL(NEEDS_CONTEXT);
	*grid = 8;
	*threads = 1024;
	return CUDA_SUCCESS;
}

static void run_kernel(const struct work *work)
{
	const struct ferry_host_kernel *twin = work->from;
	struct ferry_host_block block = { .grid = work->grid, .block = work->block };
	void *arguments[FERRY_MAX_ARGUMENTS];
	struct ferry_dim3 *at = &block.index;

	for (size_t i = 0; i < twin->arguments; i++)
		arguments[i] = (char *)work->payload + offset_of_argument(twin, i);
	block.arguments = arguments;
	block.shared = zeroed(work->bytes + 1);
	pthread_mutex_unlock(&driver.lock);
	for (at->z = 0; at->z < work->grid.z; at->z++)
		for (at->y = 0; at->y < work->grid.y; at->y++)
			for (at->x = 0; at->x < work->grid.x; at->x++)
				twin->function(&block);
	pthread_mutex_lock(&driver.lock);
	free(block.shared);
}

static CUresult launch(const CUlaunchConfig *shape, CUfunction function, void **arguments)
{
	const struct ferry_host_kernel *twin = function->twin;
	struct work *work;

	REQUIRE(function->context == current_context(), INVALID_HANDLE);
	REQUIRE(shape->gridDimX && shape->gridDimY && shape->gridDimZ && shape->blockDimX &&
			shape->blockDimY && shape->blockDimZ &&
			shape->sharedMemBytes <= function->shared_limit,
		INVALID_VALUE);
	work = new_work(run_kernel, offset_of_argument(twin, twin->arguments));
	for (size_t i = 0; i < twin->arguments; i++)
		memcpy(work->payload + offset_of_argument(twin, i), arguments[i],
		       twin->argument_bytes[i]);
	work->from = twin;
	work->bytes = shape->sharedMemBytes;
	work->grid = (struct ferry_dim3){ shape->gridDimX, shape->gridDimY, shape->gridDimZ };
	work->block = (struct ferry_dim3){ shape->blockDimX, shape->blockDimY, shape->blockDimZ };
	return queue_work(shape->hStream, work);
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			unsigned int block_z, unsigned int shared_bytes, CUstream stream,
			void **arguments, void **extra)
{
	CALL(NEEDS_CONTEXT);
	return launch(&(CUlaunchConfig){ grid_x, grid_y, grid_z, block_x, block_y, block_z,
					 shared_bytes, stream },
		      function, arguments);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **arguments,
			  void **extra)
{
	CALL(NEEDS_CONTEXT);
	return launch(shape, function, arguments);
}
