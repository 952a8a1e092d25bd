// SPDX-License-Identifier: MIT
/*
 * Computes y += a * x three times through a graph, times that, and checks the result.
 * Run it as `executor host` or `executor cuda`: only the making of the program differs.
 */
#include <ferry/event.h>
#include <ferry/graph.h>
#include <ferry/kernel.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (1 << 20)
#define THREADS 256
#define TIMEOUT_NS 30000000000

static struct ferry_status why;
static float values[COUNT];

static void check(enum ferry_code code)
{
	if (code) {
		fprintf(stderr, "%s: %s\n", ferry_code_name(code), why.message);
		exit(1);
	}
}

static const char source[] =
	"extern \"C\" __global__ void axpy(float a, const float *x, float *y)\n"
	"{\n"
	"	int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
	"	y[i] += a * x[i];\n"
	"}\n";

static void axpy(const struct ferry_host_block *block)
{
	float a = *(float *)block->arguments[0];
	const float *x = *(float **)block->arguments[1];
	float *y = *(float **)block->arguments[2];

	for (size_t i = block->index.x * THREADS; i < (block->index.x + 1) * THREADS; i++)
		y[i] += a * x[i];
}

static struct ferry_program *make_program(struct ferry_executor *executor)
{
	const size_t sizes[] = { sizeof(float), sizeof(float *), sizeof(float *) };
	struct ferry_host_kernel function = { sizeof(function), "axpy", axpy, sizes, 3 };
	struct ferry_image image = { sizeof(image), FERRY_IMAGE_CUDA_C, .data = source };
	struct ferry_program *program;

	if (ferry_executor_device(executor).platform == FERRY_PLATFORM_HOST)
		check(ferry_program_from_functions(executor, &function, 1, &program, &why));
	else
		check(ferry_program_load(executor, &image, 1, &program, &why));
	return program;
}

static struct ferry_graph *capture(struct ferry_stream *stream, struct ferry_program *program,
				   float a, struct ferry_buffer x, struct ferry_buffer y)
{
	struct ferry_argument arguments[] = { FERRY_ARGUMENT(a), FERRY_ARGUMENT(x.data),
					      FERRY_ARGUMENT(y.data) };
	struct ferry_launch launch = {
		.size = sizeof(launch),
		.grid = { COUNT / THREADS },
		.block = { THREADS },
		.arguments = arguments,
		.count = 3,
	};
	struct ferry_kernel *kernel;
	struct ferry_graph *graph;

	check(ferry_program_kernel(program, "axpy", &kernel, &why));
	check(ferry_graph_begin(stream, &why));
	check(ferry_kernel_launch(kernel, stream, &launch, &why));
	check(ferry_graph_end(stream, &graph, &why));
	return graph;
}

int main(int argc, char **argv)
{
	struct ferry_device device = { 0 };
	struct ferry_executor *executor;
	struct ferry_stream *stream;
	struct ferry_buffer x, y;
	struct ferry_graph *graph;
	struct ferry_timer *timer;
	uint64_t ns;

	check(ferry_platform_find(argc > 1 ? argv[1] : "host", &device.platform, &why));
	check(ferry_executor_open(device, NULL, &executor, &why));
	check(ferry_stream_create(executor, NULL, &stream, &why));
	check(ferry_timer_create(executor, FERRY_TIMER_HOLD, &timer, &why));
	check(ferry_stream_alloc(stream, sizeof(values), &x, &why));
	check(ferry_stream_alloc(stream, sizeof(values), &y, &why));
	graph = capture(stream, make_program(executor), 2, x, y);

	for (int i = 0; i < COUNT; i++)
		values[i] = i;
	check(ferry_stream_copy_to_device(stream, x, values, sizeof(values), &why));
	check(ferry_stream_fill(stream, y, 0, sizeof(float), &why));
	check(ferry_timer_start(timer, stream, &why));
	for (int i = 0; i < 3; i++)
		check(ferry_graph_launch(graph, stream, &why));
	check(ferry_timer_stop(timer, &why));
	check(ferry_stream_copy_to_host(stream, values, y, sizeof(values), &why));
	check(ferry_stream_wait(stream, TIMEOUT_NS, &why));
	check(ferry_timer_read(timer, TIMEOUT_NS, &ns, &why));
	ferry_executor_close(executor);

	for (int i = 0; i < COUNT; i++) {
		if (values[i] != 6.0f * i) {
			fprintf(stderr, "y[%d] is %g\n", i, values[i]);
			return 1;
		}
	}
	printf("all %d values are right; the kernels took %.1f us\n", COUNT, ns / 1e3);
	return 0;
}
