// SPDX-License-Identifier: MIT
/*
 * Two pipeline stages in two processes. The first queues a kernel and a send for every micro-batch
 * without waiting for either. The second receives each into one buffer, once its kernel has read the
 * last, and queues that kernel behind the receive. Run it as `pipeline host` or `pipeline cuda`.
 */
#include <ferry/ferry.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_NS (30 * 1000000000ull)
#define BATCHES 8
#define COUNT (1 << 20)
#define THREADS 256

struct stage {
	struct ferry_executor *executor;
	struct ferry_stream *stream;
	struct ferry_kernel *layer;
	struct ferry_node *node;
	struct ferry_peer *peer;
};

static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (!code)
		return;
	fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
	exit(1);
}

static const char source[] = "extern \"C\" __global__ void layer(const int *x, int *y)\n"
			     "{\n"
			     "	int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
			     "	y[i] = 3 * x[i] + i;\n"
			     "}\n";

static void layer(const struct ferry_host_block *block)
{
	const int *x = *(int **)block->arguments[0];
	int *y = *(int **)block->arguments[1];

	for (size_t i = block->index.x * THREADS; i < (block->index.x + 1) * THREADS; i++)
		y[i] = 3 * x[i] + (int)i;
}

static void stage_open(struct stage *stage, const char *platform)
{
	const size_t sizes[] = { sizeof(int *), sizeof(int *) };
	const struct ferry_host_kernel function = { sizeof(function), "layer", layer, sizes, 2 };
	const struct ferry_image image = { sizeof(image), FERRY_IMAGE_CUDA_C, .data = source };
	struct ferry_device device = { 0 };
	struct ferry_program *program;

	must(ferry_platform_find(platform, &device.platform, &why));
	must(ferry_executor_open(device, NULL, &stage->executor, &why));
	must(ferry_stream_create(stage->executor, NULL, &stage->stream, &why));
	if (device.platform == FERRY_PLATFORM_HOST)
		must(ferry_program_from_functions(stage->executor, &function, 1, &program, &why));
	else
		must(ferry_program_load(stage->executor, &image, 1, &program, &why));
	must(ferry_program_kernel(program, "layer", &stage->layer, &why));
}

static struct ferry_buffer new_batch(const struct stage *stage)
{
	struct ferry_buffer batch;

	must(ferry_buffer_alloc(stage->executor, FERRY_SPACE_DEVICE, COUNT * sizeof(int), &batch,
				&why));
	return batch;
}

static struct ferry_tensor tensor_of(const struct stage *stage, struct ferry_buffer batch)
{
	static const int64_t count = COUNT;

	return (struct ferry_tensor){ batch.data,
				      ferry_executor_device(stage->executor),
				      { FERRY_DTYPE_INT, 32, 1 },
				      1,
				      &count };
}

static void queue_layer(const struct stage *stage, struct ferry_buffer x, struct ferry_buffer y)
{
	const struct ferry_argument arguments[] = { FERRY_ARGUMENT(x.data),
						    FERRY_ARGUMENT(y.data) };
	const struct ferry_launch launch = { sizeof(launch), .grid = { COUNT / THREADS },
					     .block = { THREADS }, .arguments = arguments,
					     .count = 2 };

	must(ferry_kernel_launch(stage->layer, stage->stream, &launch, &why));
}

static void stage_finish(struct stage *stage, struct ferry_op **ops)
{
	for (int batch = 0; batch < BATCHES; batch++)
		must(ferry_op_wait(ops[batch], TIMEOUT_NS, &why));
	must(ferry_stream_wait(stage->stream, TIMEOUT_NS, &why));
	ferry_node_close(stage->node);
}

static int first_stage(struct stage *stage, const char *address)
{
	const struct ferry_op_options after_kernel = { sizeof(after_kernel),
						       .stream = stage->stream };
	struct ferry_buffer input = new_batch(stage);
	struct ferry_op *sends[BATCHES];

	must(ferry_node_open(NULL, &stage->node, &why));
	must(ferry_node_connect(stage->node, address, TIMEOUT_NS, &stage->peer, &why));
	for (int batch = 0; batch < BATCHES; batch++) {
		const struct ferry_buffer output = new_batch(stage);
		const struct ferry_tensor tensor = tensor_of(stage, output);

		must(ferry_stream_fill(stage->stream, input, batch + 1, sizeof(int), &why));
		queue_layer(stage, input, output);
		must(ferry_send(stage->peer, "activations", &tensor, &after_kernel, &sends[batch],
				&why));
	}
	stage_finish(stage, sends);
	return 0;
}

static bool is_right(const struct stage *stage, struct ferry_buffer output, int batch)
{
	static int values[COUNT];

	must(ferry_copy_to_host(stage->executor, values, output, sizeof(values), TIMEOUT_NS, &why));
	for (int i = 0; i < COUNT; i++)
		if (values[i] != 3 * (3 * (batch + 1) + i) + i)
			return false;
	return true;
}

static int second_stage(struct stage *stage, const char *address)
{
	const struct ferry_node_options listening = { sizeof(listening), .listen = address };
	const struct ferry_op_options after_kernel = { sizeof(after_kernel),
						       .stream = stage->stream };
	struct ferry_buffer input = new_batch(stage), outputs[BATCHES];
	const struct ferry_tensor into = tensor_of(stage, input);
	struct ferry_op *receives[BATCHES];
	int right = 0;

	for (int batch = 0; batch < BATCHES; batch++)
		outputs[batch] = new_batch(stage);
	must(ferry_node_open(&listening, &stage->node, &why));
	must(ferry_node_accept(stage->node, TIMEOUT_NS, &stage->peer, &why));
	for (int batch = 0; batch < BATCHES; batch++) {
		must(ferry_recv(stage->peer, "activations", &into, &after_kernel, &receives[batch],
				&why));
		must(ferry_op_order_stream(receives[batch], stage->stream, TIMEOUT_NS, &why));
		queue_layer(stage, input, outputs[batch]);
	}
	stage_finish(stage, receives);

	for (int batch = 0; batch < BATCHES; batch++)
		right += is_right(stage, outputs[batch], batch);
	printf("%d of %d micro-batches came through both stages right\n", right, BATCHES);
	return right != BATCHES;
}

int main(int argc, char **argv)
{
	int status = 1, failed;
	struct stage stage;
	char address[64];
	pid_t child;

	snprintf(address, sizeof(address), "unix:/tmp/ferry-pipeline-%d", (int)getpid());
	child = fork();
	if (child < 0)
		return 1;
	stage_open(&stage, argc > 1 ? argv[1] : "host");
	failed = child ? second_stage(&stage, address) : first_stage(&stage, address);
	ferry_executor_close(stage.executor);
	if (child)
		waitpid(child, &status, 0);
	return failed || (child && status);
}
