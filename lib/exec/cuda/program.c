// SPDX-License-Identifier: MIT
/* CUDA modules, their kernels, and launches. */
#include "exec/program.h"

#include <stdlib.h>

#include "exec/cuda/driver.h"

#define JIT_LOG_BYTES 8192
/* What a block may use, static and dynamic together, before the driver has to be asked. */
#define DEFAULT_SHARED_BYTES (48 * KIB)

static struct ferry_executor *owner_of(const struct ferry_kernel *kernel)
{
	return kernel->program->object.executor;
}

static enum ferry_code load_compiled(struct ferry_program *program, const void *image,
				     struct ferry_status *why)
{
	char errors[JIT_LOG_BYTES] = "", notes[JIT_LOG_BYTES] = "";
	CUjit_option options[] = { CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
				   CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES };
	void *values[] = { errors, (void *)(sizeof(errors) - 1), notes,
			   (void *)(sizeof(notes) - 1) };
	CUmodule module;
	enum ferry_code code = CUDA_CALL(program->object.executor, why, ModuleLoadDataEx, &module,
					 image, ARRAY_SIZE(options), options, values);

	ferry_program_add_log(program, errors);
	ferry_program_add_log(program, notes);
	if (!code)
		program->native = module;
	return code;
}

static enum ferry_code cuda_load(struct ferry_program *program, const struct ferry_image *image,
				 struct ferry_status *why)
{
	char *compiled = NULL;
	enum ferry_code code;

	if (image->format == FERRY_IMAGE_COMPILED)
		return load_compiled(program, image->data, why);
	code = ferry_nvrtc_compile(program, image, &compiled, why);
	if (!code)
		code = load_compiled(program, compiled, why);
	free(compiled);
	return code;
}

static void cuda_unload(struct ferry_program *program)
{
	CUDA_RELEASE(program->object.executor, ModuleUnload, program->native);
}

/* The driver has no count of parameters: it refuses the index after the last. */
static enum ferry_code read_parameters(struct ferry_kernel *kernel, struct ferry_status *why)
{
	kernel->info.arguments = -1;
	if (!ferry_cu.FuncGetParamInfo)
		return FERRY_OK;
	for (int32_t i = 0;; i++) {
		size_t offset, bytes;
		CUresult result = CUDA_RESULT(owner_of(kernel), FuncGetParamInfo, kernel->native, i,
					      &offset, &bytes);

		if (result == CUDA_ERROR_INVALID_VALUE) {
			kernel->info.arguments = i;
			return FERRY_OK;
		}
		if (result)
			return ferry_cuda_check(result, "cuFuncGetParamInfo", why);
		if (i == FERRY_MAX_ARGUMENTS)
			return ferry_fail(why, FERRY_UNIMPLEMENTED,
					  "it has more than %d parameters", FERRY_MAX_ARGUMENTS);
		kernel->argument_bytes[i] = bytes;
	}
}

static enum ferry_code cuda_find_kernel(struct ferry_kernel *kernel, const char *symbol,
					struct ferry_status *why)
{
	struct ferry_executor *executor = owner_of(kernel);
	struct ferry_kernel_info *info = &kernel->info;
	const struct {
		CUfunction_attribute attribute;
		uint32_t *value;
	} numbers[] = {
		{ CU_FUNC_ATTRIBUTE_NUM_REGS, &info->registers },
		{ CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, &info->static_shared_bytes },
		{ CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, &info->local_bytes },
		{ CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &info->max_threads },
	};
	CUfunction function = NULL;
	int grid;
	enum ferry_code code = CUDA_CALL(executor, why, ModuleGetFunction, &function,
					 kernel->program->native, symbol);

	if (code == FERRY_NOT_FOUND)
		ferry_status_append(
			why, "; a C++ kernel goes by its mangled name unless it is extern \"C\"");
	kernel->native = function;
	for (size_t i = 0; !code && i < ARRAY_SIZE(numbers); i++)
		code = CUDA_CALL(executor, why, FuncGetAttribute, (int *)numbers[i].value,
				 numbers[i].attribute, function);
	if (!code)
		code = CUDA_CALL(executor, why, OccupancyMaxPotentialBlockSize, &grid,
				 (int *)&info->best_threads, function, NULL, 0, 0);
	return code ? code : read_parameters(kernel, why);
}

static enum ferry_code cuda_find_symbol(struct ferry_program *program, const char *symbol,
					struct ferry_buffer *buffer, struct ferry_status *why)
{
	CUdeviceptr address;
	size_t bytes;
	enum ferry_code code = CUDA_CALL(program->object.executor, why, ModuleGetGlobal, &address,
					 &bytes, program->native, symbol);

	if (!code)
		*buffer = (struct ferry_buffer){ (void *)address, bytes };
	return code;
}

static enum ferry_code allow_shared(struct ferry_kernel *kernel, uint32_t bytes,
				    struct ferry_status *why)
{
	struct ferry_executor *executor = owner_of(kernel);
	enum ferry_code code;

	if (likely(bytes + kernel->info.static_shared_bytes <= DEFAULT_SHARED_BYTES) ||
	    kernel->all_shared_allowed)
		return FERRY_OK;
	code = CUDA_CALL(executor, why, FuncSetAttribute, kernel->native,
			 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
			 executor->info.shared_bytes_per_block - kernel->info.static_shared_bytes);
	if (!code)
		kernel->all_shared_allowed = true;
	return code;
}

static enum ferry_code cuda_occupancy(struct ferry_kernel *kernel, uint32_t threads,
				      uint32_t shared_bytes, uint32_t *blocks,
				      struct ferry_status *why)
{
	enum ferry_code code = allow_shared(kernel, shared_bytes, why);

	if (code)
		return code;
	return CUDA_CALL(owner_of(kernel), why, OccupancyMaxActiveBlocksPerMultiprocessor,
			 (int *)blocks, kernel->native, threads, shared_bytes);
}

static enum ferry_code cuda_prefer(struct ferry_kernel *kernel,
				   enum ferry_cache_preference preference, struct ferry_status *why)
{
	static const CUfunc_cache settings[] = {
		[FERRY_PREFER_NONE] = CU_FUNC_CACHE_PREFER_NONE,
		[FERRY_PREFER_SHARED] = CU_FUNC_CACHE_PREFER_SHARED,
		[FERRY_PREFER_L1] = CU_FUNC_CACHE_PREFER_L1,
		[FERRY_PREFER_EQUAL] = CU_FUNC_CACHE_PREFER_EQUAL,
	};

	return CUDA_CALL(owner_of(kernel), why, FuncSetCacheConfig, kernel->native,
			 settings[preference]);
}

static enum ferry_code launch_with_attributes(struct ferry_kernel *kernel,
					      struct ferry_stream *stream,
					      const struct ferry_launch *launch, void **arguments,
					      struct ferry_status *why)
{
	const struct ferry_dim3 *grid = &launch->grid, *block = &launch->block;
	CUlaunchAttribute attributes[2];
	CUlaunchConfig config = { grid->x,
				  grid->y,
				  grid->z,
				  block->x,
				  block->y,
				  block->z,
				  launch->shared_bytes,
				  stream->native,
				  attributes };

	if (launch->cluster.x)
		attributes[config.numAttrs++] = (CUlaunchAttribute){
			.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
			.value.clusterDim = { launch->cluster.x, launch->cluster.y,
					      launch->cluster.z },
		};
	if (launch->flags & FERRY_LAUNCH_COOPERATIVE)
		attributes[config.numAttrs++] = (CUlaunchAttribute){
			.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
			.value.cooperative = 1,
		};
	return CUDA_CALL(ferry_owner(stream), why, LaunchKernelEx, &config, kernel->native,
			 arguments, NULL);
}

static enum ferry_code cuda_launch(struct ferry_kernel *kernel, struct ferry_stream *stream,
				   const struct ferry_launch *launch, struct ferry_status *why)
{
	enum ferry_code code = allow_shared(kernel, launch->shared_bytes, why);
	void *arguments[FERRY_MAX_ARGUMENTS];

	if (code)
		return code;
	for (size_t i = 0; i < launch->count; i++)
		arguments[i] = (void *)launch->arguments[i].value;
	if (launch->cluster.x || launch->flags)
		return launch_with_attributes(kernel, stream, launch, arguments, why);
	return CUDA_CALL(ferry_owner(stream), why, LaunchKernel, kernel->native, launch->grid.x,
			 launch->grid.y, launch->grid.z, launch->block.x, launch->block.y,
			 launch->block.z, launch->shared_bytes, stream->native,
			 launch->count ? arguments : NULL, NULL);
}

const struct ferry_program_ops ferry_cuda_programs = {
	.load = cuda_load,
	.unload = cuda_unload,
	.find_kernel = cuda_find_kernel,
	.find_symbol = cuda_find_symbol,
	.occupancy = cuda_occupancy,
	.prefer = cuda_prefer,
	.launch = cuda_launch,
};
