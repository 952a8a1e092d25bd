// SPDX-License-Identifier: MIT
#include "copy/checksum.h"

#include <ferry/copy.h>
#include <ferry/kernel.h>
#include <string.h>

#include "base/status.h"
#include "base/tensor.h"
#include "exec/interop.h"
#include "exec/stream.h"

#define THREADS 256
#define MOST_BLOCKS 1024

/* clang-format off */
static const char ptx[] =
	".version 6.0\n"
	".target sm_50\n"
	".address_size 64\n"
	".visible .entry " FERRY_CHECKSUM_KERNEL "(.param .u64 p_data, .param .u64 p_bytes,\n"
	"	.param .u64 p_seed, .param .u64 p_sum)\n"
	"{\n"
	"	.reg .pred is;\n"
	"	.reg .b32 block, blocks, threads, lane, low, high;\n"
	"	.reg .b64 data, bytes, seed, index, step, at, end, word, other, sum;\n"
	"	ld.param.u64 data, [p_data];\n"
	"	ld.param.u64 bytes, [p_bytes];\n"
	"	ld.param.u64 seed, [p_seed];\n"
	"	mov.u32 block, %ctaid.x;\n"
	"	mov.u32 blocks, %nctaid.x;\n"
	"	mov.u32 threads, %ntid.x;\n"
	"	mov.u32 lane, %tid.x;\n"
	"	cvt.u64.u32 index, lane;\n"
	"	mad.wide.u32 index, block, threads, index;\n"
	"	mul.wide.u32 step, blocks, threads;\n"
	"	add.u64 end, data, bytes;\n"
	"	mov.u64 sum, 0;\n"
	"WORD:\n"
	"	mad.lo.u64 at, index, 8, data;\n"
	"	setp.ge.u64 is, at, end;\n"
	"	@is bra SUMMED;\n"
	"	add.u64 other, at, 8;\n"
	"	setp.gt.u64 is, other, end;\n"
	"	mov.u64 word, 0;\n"
	"	@is bra BYTE;\n"
	"	ld.global.u64 word, [at];\n"
	"	bra MIX;\n"
	/* The thread that has the last bytes has no more words, so it may move its end. */
	"BYTE:\n"
	"	sub.u64 end, end, 1;\n"
	"	ld.global.u8 other, [end];\n"
	"	mad.lo.u64 word, word, 256, other;\n"
	"	setp.gt.u64 is, end, at;\n"
	"	@is bra BYTE;\n"
	"MIX:\n"
	"	add.u64 other, seed, index;\n"
	"	mad.lo.u64 word, other, 0x9e3779b97f4a7c15, word;\n"
	"	shr.u64 other, word, 30;\n"
	"	xor.b64 word, word, other;\n"
	"	mul.lo.u64 word, word, 0xbf58476d1ce4e5b9;\n"
	"	shr.u64 other, word, 27;\n"
	"	xor.b64 word, word, other;\n"
	"	mul.lo.u64 word, word, 0x94d049bb133111eb;\n"
	"	shr.u64 other, word, 31;\n"
	"	xor.b64 word, word, other;\n"
	"	add.u64 sum, sum, word;\n"
	"	add.u64 index, index, step;\n"
	"	bra WORD;\n"
	/* A warp adds its sums up, and its first lane adds that to the total. */
	"SUMMED:\n"
	"	mov.u32 block, 16;\n"
	"HALVE:\n"
	"	mov.b64 {low, high}, sum;\n"
	"	shfl.sync.bfly.b32 low, low, block, 31, 0xffffffff;\n"
	"	shfl.sync.bfly.b32 high, high, block, 31, 0xffffffff;\n"
	"	mov.b64 other, {low, high};\n"
	"	add.u64 sum, sum, other;\n"
	"	shr.u32 block, block, 1;\n"
	"	setp.ne.u32 is, block, 0;\n"
	"	@is bra.uni HALVE;\n"
	"	and.b32 lane, lane, 31;\n"
	"	setp.eq.u32 is, lane, 0;\n"
	"	ld.param.u64 at, [p_sum];\n"
	"	@is red.global.add.u64 [at], sum;\n"
	"	ret;\n"
	"}\n";
/* clang-format on */

/* A resource of each GPU's shared executor, which is never closed. */
struct ferry_checksum_gpu {
	pthread_mutex_t lock;
	struct ferry_executor *executor;
	struct ferry_stream *stream;
	struct ferry_program *program;
	struct ferry_kernel *kernel;
	struct ferry_buffer sum, read_sum;
	struct ferry_buffer packed; /* freeing it would wait for the whole GPU, so it only grows */
};

static enum ferry_code create_gpu(void *executor, void **resource, struct ferry_status *why)
{
	const struct ferry_image image = { sizeof(image), .data = ptx,
					   .path = FERRY_CHECKSUM_KERNEL };
	struct ferry_checksum_gpu *gpu = malloc(sizeof(*gpu));
	enum ferry_code code;

	if (!gpu)
		return ferry_fail_no_memory(why, "a GPU's checksum kernel");
	*gpu = (struct ferry_checksum_gpu){ PTHREAD_MUTEX_INITIALIZER, executor };
	code = ferry_program_load(executor, &image, 1, &gpu->program, why);
	code = code ?: ferry_program_kernel(gpu->program, FERRY_CHECKSUM_KERNEL, &gpu->kernel, why);
	code = code  ?:
		       ferry_buffer_alloc(executor, FERRY_SPACE_DEVICE, sizeof(uint64_t), &gpu->sum,
					  why);
	code = code  ?:
		       ferry_buffer_alloc(executor, FERRY_SPACE_PINNED, sizeof(uint64_t),
					  &gpu->read_sum, why);
	code = code ?: ferry_stream_create_internal(executor, 0, &gpu->stream, why);
	if (!code) {
		*resource = gpu;
		return FERRY_OK;
	}
	ferry_buffer_free(executor, gpu->sum);
	ferry_buffer_free(executor, gpu->read_sum);
	ferry_program_unload(gpu->program);
	free(gpu);
	return code;
}

static const struct ferry_resource_type gpu_type = { sizeof(gpu_type), create_gpu };

static enum ferry_code leave_gpu(struct ferry_checksum *checksum, struct ferry_status *why)
{
	struct ferry_checksum_gpu *gpu = checksum->gpu;
	enum ferry_code code;

	if (!gpu)
		return FERRY_OK;
	code = ferry_gpu_copy(gpu->stream, FERRY_TO_HOST, gpu->read_sum.data, gpu->sum.data,
			      sizeof(uint64_t), why);
	code = ferry_stream_catch_up(gpu->stream, code ? NULL : why) ?: code;
	checksum->sum += *(uint64_t *)gpu->read_sum.data;
	checksum->gpu = NULL;
	pthread_mutex_unlock(&gpu->lock);
	return code;
}

static enum ferry_code enter_gpu(struct ferry_checksum *checksum, struct ferry_device device,
				 struct ferry_status *why)
{
	struct ferry_checksum_gpu *gpu = NULL;
	struct ferry_executor *executor;
	enum ferry_code code = ferry_executor_get(device, &executor, why);

	if (code || (checksum->gpu && checksum->gpu->executor == executor))
		return code;
	code = leave_gpu(checksum, why) ?:
		       ferry_executor_resource(executor, &gpu_type, (void **)&gpu, why);
	if (code)
		return code;
	pthread_mutex_lock(&gpu->lock);
	checksum->gpu = gpu;
	return ferry_stream_fill(gpu->stream, gpu->sum, 0, sizeof(uint32_t), why);
}

static enum ferry_code pack(const struct ferry_tensor *tensor, void *to,
			    struct ferry_stream *stream, struct ferry_status *why)
{
	struct ferry_tensor dense = *tensor;

	dense.data = to;
	dense.strides = NULL;
	return ferry_tensor_copy(&dense, tensor, NULL, stream, why);
}

static enum ferry_code pack_on_gpu(struct ferry_checksum_gpu *gpu,
				   const struct ferry_tensor *tensor, size_t bytes,
				   struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	size_t size = MIB;

	while (size < bytes)
		size *= 2;
	if (size > gpu->packed.bytes) {
		code = ferry_stream_catch_up(gpu->stream, why);
		if (code)
			return code;
		ferry_buffer_free(gpu->executor, gpu->packed);
		gpu->packed = (struct ferry_buffer){ 0 };
		code = ferry_buffer_alloc(gpu->executor, FERRY_SPACE_DEVICE, size, &gpu->packed,
					  why);
	}
	return code ?: pack(tensor, gpu->packed.data, gpu->stream, why);
}

static enum ferry_code add_on_gpu(struct ferry_checksum_gpu *gpu, const struct ferry_tensor *tensor,
				  uint64_t bytes, uint64_t seed, struct ferry_status *why)
{
	bool is_packed =
		!ferry_tensor_is_dense(tensor) || (uintptr_t)tensor->data % sizeof(uint64_t);
	enum ferry_code code = is_packed ? pack_on_gpu(gpu, tensor, bytes, why) : FERRY_OK;
	void *data = is_packed ? gpu->packed.data : tensor->data;
	const struct ferry_argument arguments[] = { FERRY_ARGUMENT(data), FERRY_ARGUMENT(bytes),
						    FERRY_ARGUMENT(seed),
						    FERRY_ARGUMENT(gpu->sum.data) };
	const struct ferry_launch shape = {
		sizeof(shape),
		.grid = { MIN(DIV_ROUND_UP(bytes, THREADS * sizeof(uint64_t)), MOST_BLOCKS) },
		.block = { THREADS }, .arguments = arguments, .count = ARRAY_SIZE(arguments)
	};

	return code ?: ferry_gpu_launch(gpu->kernel, gpu->stream, &shape, why);
}

static uint64_t sum_on_host(const char *data, size_t bytes, uint64_t position)
{
	uint64_t sum = 0, word;

	for (; bytes >= sizeof(word); bytes -= sizeof(word), data += sizeof(word)) {
		memcpy(&word, data, sizeof(word));
		sum += ferry_checksum_word(word, position++);
	}
	word = 0;
	memcpy(&word, data, bytes);
	return bytes ? sum + ferry_checksum_word(word, position) : sum;
}

enum ferry_code ferry_checksum_add(struct ferry_checksum *checksum,
				   const struct ferry_tensor *tensor, uint64_t seed,
				   struct ferry_status *why)
{
	const char *data = tensor->data;
	size_t bytes = 0;
	enum ferry_code code = ferry_tensor_bytes(tensor, &bytes, why);

	if (code || !bytes)
		return code;
	if (!ferry_device_is_host(tensor->device))
		return enter_gpu(checksum, tensor->device, why) ?:
			       add_on_gpu(checksum->gpu, tensor, bytes, seed, why);
	if (!ferry_tensor_is_dense(tensor)) {
		if (!ferry_bytes_fit(&checksum->packed, bytes))
			return ferry_fail_no_memory(why, "a checksum");
		data = checksum->packed.data;
		code = pack(tensor, checksum->packed.data, NULL, why);
	}
	if (!code)
		checksum->sum += sum_on_host(data, bytes, seed);
	return code;
}

enum ferry_code ferry_checksum_end(struct ferry_checksum *checksum, uint64_t *sum,
				   struct ferry_status *why)
{
	enum ferry_code code = leave_gpu(checksum, why);

	ferry_bytes_free(&checksum->packed);
	*sum = checksum->sum;
	return code;
}
