// SPDX-License-Identifier: MIT
/* ferry bench gpu-*: the options, the set-up and the report that the executor's cases share. */
#include <ferry/executor.h>
#include <ferry/loader.h>
#include <stdio.h>

#include "cli.h"
#include "commands.h"
#include "json.h"
#include "measure.h"
#include "units.h"

struct settings {
	struct ferry_device device;
	uint64_t bytes, rounds, threads;
	bool json, check;
};

#if FERRY_WITH_CUDA
#include "bench_exec.h"

static const char spin_ptx[] = ".version 6.0\n"
			       ".target sm_50\n"
			       ".address_size 64\n"
			       ".visible .entry spin(.param .u64 p_ns)\n"
			       "{\n"
			       "	.reg .pred more;\n"
			       "	.reg .b64 end, now;\n"
			       "	ld.param.u64 end, [p_ns];\n"
			       "	mov.u64 now, %globaltimer;\n"
			       "	add.u64 end, end, now;\n"
			       "again:\n"
			       "	mov.u64 now, %globaltimer;\n"
			       "	setp.lt.u64 more, now, end;\n"
			       "	@more bra again;\n"
			       "	ret;\n"
			       "}\n";

enum ferry_code bare_result(struct gpu_bench *bench, const char *call, CUresult result)
{
	if (!result)
		return FERRY_OK;
	return fail(&bench->why, FERRY_UNKNOWN, "the bare %s gave CUDA error %d", call, result);
}

enum ferry_code launch_spin(struct gpu_bench *bench, bool ferry, uint64_t ns)
{
	struct ferry_argument argument = FERRY_ARGUMENT(ns);
	void *value = &ns;

	if (!ferry)
		return BARE(bench, cuLaunchKernel, bench->bare_spin, 1, 1, 1, 1, 1, 1, 0,
			    bench->native, &value, NULL);
	return ferry_kernel_launch(bench->spin, bench->stream,
				   &(struct ferry_launch){ sizeof(struct ferry_launch),
							   { 1 },
							   { 1 },
							   .arguments = &argument,
							   .count = 1 },
				   &bench->why);
}

enum ferry_code compare(struct gpu_bench *bench, round_fn *round, void *context,
			struct comparison *comparison)
{
	double figures[2][MAX_ROUNDS + 1];

	for (size_t i = 0; i < 2 * (bench->rounds + 1); i++) {
		/* Each side goes first in every other round. */
		bool ferry = (i + i / 2) % 2;
		enum ferry_code code = round(bench, context, ferry, &figures[ferry][i / 2]);

		if (code)
			return code;
	}
	comparison->driver = median(figures[false] + 1, bench->rounds);
	comparison->ferry = median(figures[true] + 1, bench->rounds);
	return FERRY_OK;
}

void report(struct gpu_bench *bench, const struct comparison *comparison)
{
	double ratio = comparison->ferry / comparison->driver, target = comparison->target;
	bool speed = comparison->kind == SPEED;
	bool met = !target || (speed ? ratio >= target : ratio <= target);
	struct figure (*format)(double) = speed ? format_speed : format_duration;

	bench->missed += !met;
	if (!bench->json) {
		printf("%-38s %11s %11s %7.3f", comparison->work, format(comparison->ferry).text,
		       format(comparison->driver).text, ratio);
		if (target)
			printf("  %s %g: %s", speed ? ">=" : "<=", target, met ? "met" : "MISSED");
		putchar('\n');
		return;
	}
	json_open_object(bench->json, NULL);
	json_string(bench->json, "work", comparison->work);
	json_string(bench->json, "unit", speed ? "bytes_per_second" : "seconds");
	json_number(bench->json, "ferry", comparison->ferry);
	json_number(bench->json, "driver", comparison->driver);
	json_number(bench->json, "ratio", ratio);
	if (target) {
		json_number(bench->json, "target", target);
		json_bool(bench->json, "met", met);
	}
	json_close_object(bench->json);
}

/* cuda.h turns some names into those of later versions, and these must follow. */
#define SPELLED(name) #name
#define DESCRIBE(name) { SPELLED(name), offsetof(struct gpu_bench, bare.name) },

static enum ferry_code prepare(struct gpu_bench *bench, CUmodule *module)
{
	static const struct ferry_symbol symbols[] = { BARE_CALLS(DESCRIBE) };
	struct ferry_image image = { .size = sizeof(image), .data = spin_ptx };
	struct ferry_program *program;
	enum ferry_code code = ferry_library_bind(FERRY_LIBRARY_CUDA, symbols, ARRAY_SIZE(symbols),
						  bench, &bench->why);

	if (!code)
		code = ferry_stream_create(bench->executor, NULL, &bench->stream, &bench->why);
	if (!code)
		code = ferry_program_load(bench->executor, &image, 1, &program, &bench->why);
	if (!code)
		code = ferry_program_kernel(program, "spin", &bench->spin, &bench->why);
	if (!code)
		code = BARE(bench, cuModuleLoadData, module, spin_ptx);
	if (!code)
		code = BARE(bench, cuModuleGetFunction, &bench->bare_spin, *module, "spin");
	if (!code)
		bench->native = ferry_stream_native(bench->stream);
	return code;
}

typedef enum ferry_code case_fn(struct gpu_bench *bench);

static enum ferry_code measure_and_report(struct gpu_bench *bench, const struct settings *settings,
					  case_fn *measure)
{
	struct ferry_device_info info = { .size = sizeof(info) };
	enum ferry_code code = ferry_device_describe(settings->device, &info, &bench->why);

	if (code)
		return code;
	if (settings->json) {
		bench->json = json_begin();
		json_string(bench->json, "device", info.name);
		json_open_array(bench->json, "results");
	} else {
		printf("%-38s %11s %11s %7s  %s\n", info.name, "Ferry", "driver", "ratio",
		       "target");
	}
	code = measure(bench);
	if (bench->json) {
		json_close_array(bench->json);
		json_end(bench->json);
	}
	if (!code && settings->check && bench->missed)
		return fail(&bench->why, FERRY_OUT_OF_RANGE, "targets missed: %u", bench->missed);
	return code;
}

static int run(const struct settings *settings, case_fn *measure)
{
	struct ferry_executor_options options = { sizeof(options),
						  .copy_threads = settings->threads };
	struct gpu_bench bench = { .bytes = settings->bytes, .rounds = settings->rounds };
	CUmodule module = NULL;
	enum ferry_code code =
		ferry_executor_open(settings->device, &options, &bench.executor, &bench.why);

	if (!code)
		code = ferry_executor_enter(bench.executor, &bench.why);
	if (!code) {
		code = prepare(&bench, &module);
		if (!code)
			code = measure_and_report(&bench, settings, measure);
		if (module)
			bench.bare.cuModuleUnload(module);
		ferry_executor_leave(bench.executor);
	}
	ferry_executor_close(bench.executor);
	return cli_finish(code, &bench.why);
}

#else

#define MAX_ROUNDS 1001
#define run(settings, measure) explain_no_cuda(settings)

static int explain_no_cuda(const struct settings *settings)
{
	struct ferry_status why;
	int32_t count;

	return cli_finish(ferry_device_count(settings->device.platform, &count, &why), &why);
}

#endif

enum {
	GPU = 256,
	SIZE,
	ROUNDS,
	THREADS,
	JSON,
	CHECK
};

static const struct argp_option options[] = {
	{ "size", SIZE, "BYTES", 0, "How much to copy or allocate" },
	{ "threads", THREADS, "N", 0, "Threads for a copy of pageable memory" },
	{ "gpu", GPU, "N", 0, "Which GPU (default 0)" },
	{ "rounds", ROUNDS, "N", 0, "How many rounds each median is taken over" },
	{ "check", CHECK, NULL, 0, "Fail if a target is missed" },
	{ "json", JSON, NULL, 0, "Print one JSON object" },
	{ 0 },
};

static int32_t parse_ordinal(struct argp_state *state, const char *text)
{
	uint64_t ordinal = 0;

	if (!parse_count(text, &ordinal) || ordinal > INT32_MAX)
		argp_error(state, "--gpu takes a GPU's number, from 0");
	return ordinal;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct settings *settings = state->input;

	if (key == GPU)
		settings->device.ordinal = parse_ordinal(state, text);
	else if (key == SIZE)
		settings->bytes = cli_size(state, "--size", text);
	else if (key == ROUNDS)
		settings->rounds = cli_count(state, "--rounds", text, MAX_ROUNDS);
	else if (key == THREADS)
		settings->threads = cli_count(state, "--threads", text, 64);
	else if (key == JSON)
		settings->json = true;
	else if (key == CHECK)
		settings->check = true;
	else
		return ARGP_ERR_UNKNOWN;
	if (key == SIZE && !settings->bytes)
		argp_error(state, "--size must be at least 1 byte");
	return 0;
}

/* A case with no use for a size has none for threads either. */
static struct settings parse(int argc, char **argv, const char *summary, uint64_t bytes,
			     uint64_t rounds)
{
	struct settings settings = { { FERRY_PLATFORM_CUDA }, bytes, rounds };
	char help[256];
	const struct argp argp = { options + (bytes ? 0 : 2), parse_option, NULL, help };

	snprintf(help, sizeof(help), "%s\vExamples:\n  %s\n  %s --rounds 101 --json", summary,
		 argv[0], argv[0]);
	cli_parse(&argp, argc, argv, &settings);
	return settings;
}

int bench_gpu_copy_main(int argc, char **argv)
{
	struct settings settings = parse(
		argc, argv, "Time copies to, from and within a GPU (default 256M).", 256 * MIB, 41);

	return run(&settings, measure_copies);
}

int bench_gpu_launch_main(int argc, char **argv)
{
	struct settings settings =
		parse(argc, argv, "Time the queuing of an empty kernel.", 0, 501);

	return run(&settings, measure_launches);
}

int bench_gpu_pool_main(int argc, char **argv)
{
	struct settings settings =
		parse(argc, argv, "Time an allocation and a free on a stream (default 4M).",
		      4 * MIB, 501);

	return run(&settings, measure_pool);
}

int bench_gpu_timer_main(int argc, char **argv)
{
	struct settings settings =
		parse(argc, argv, "Compare a timer and a bare pair of events with CUPTI.", 0, 501);

	return run(&settings, measure_timer);
}
