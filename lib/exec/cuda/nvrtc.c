// SPDX-License-Identifier: MIT
/*
 * Compiles CUDA C with NVRTC. The result is a cubin for the device, which a driver older than NVRTC
 * still loads; for a GPU newer than NVRTC it is PTX, which the driver finishes.
 */
#include <ferry/loader.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exec/cuda/driver.h"
#include "exec/program.h"

/* clang-format off */
#define NVRTC_CALLS(X) \
	X(GetErrorString) X(GetNumSupportedArchs) X(GetSupportedArchs) X(CreateProgram) \
	X(DestroyProgram) X(AddNameExpression) X(CompileProgram) X(GetProgramLogSize) \
	X(GetProgramLog) X(GetLoweredName) X(GetCUBINSize) X(GetCUBIN) X(GetPTXSize) X(GetPTX)
/* clang-format on */

struct compiler {
#define DECLARE(name) __typeof__(nvrtc##name) *(name);
	NVRTC_CALLS(DECLARE)
#undef DECLARE
	nvrtcProgram source;
};

static const struct ferry_symbol symbols[] = {
#define DESCRIBE(name) { "nvrtc" #name, offsetof(struct compiler, name) },
	NVRTC_CALLS(DESCRIBE)
#undef DESCRIBE
};

static enum ferry_code check(const struct compiler *nvrtc, nvrtcResult result, const char *call,
			     struct ferry_status *why)
{
	enum ferry_code code = FERRY_INVALID_ARGUMENT;

	if (!result)
		return FERRY_OK;
	if (result == NVRTC_ERROR_OUT_OF_MEMORY)
		code = FERRY_RESOURCE_EXHAUSTED;
	else if (result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
		code = FERRY_FAILED_PRECONDITION;
	else if (result == NVRTC_ERROR_INTERNAL_ERROR)
		code = FERRY_INTERNAL;
	return ferry_fail_from(why, code, FERRY_SOURCE_NVRTC, result, "%s: %s", call,
			       nvrtc->GetErrorString(result));
}

#define NVRTC(nvrtc, why, name, ...) check(nvrtc, (nvrtc)->name(__VA_ARGS__), "nvrtc" #name, why)

static enum ferry_code choose_target(const struct compiler *nvrtc, int capability, char *option,
				     size_t size, struct ferry_status *why)
{
	int count = 0, known[256], best = 0;

	if (nvrtc->GetNumSupportedArchs(&count) || count > (int)ARRAY_SIZE(known) ||
	    nvrtc->GetSupportedArchs(known))
		return ferry_fail(why, FERRY_INTERNAL, "NVRTC does not tell which GPUs it knows");
	for (int i = 0; i < count; i++)
		if (known[i] <= capability)
			best = MAX(best, known[i]);
	if (!best)
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"this NVRTC has dropped compute capability %d: name an older one in FERRY_LIBNVRTC",
			capability);
	snprintf(option, size, "-arch=%s_%d", best == capability ? "sm" : "compute", best);
	return FERRY_OK;
}

static enum ferry_code compile(struct compiler *nvrtc, const struct ferry_image *image,
			       int capability, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	bool has_target = false;
	const char **options;
	char target[32];
	int count = 0;

	for (; image->options && image->options[count]; count++)
		has_target |= !strncmp(image->options[count], "-arch", strlen("-arch")) ||
			      !strncmp(image->options[count], "--gpu-arch", strlen("--gpu-arch"));
	options = calloc(count + 1, sizeof(*options));
	if (!options)
		return ferry_fail_no_memory(why, "the compiler's options");
	for (int i = 0; i < count; i++)
		options[i] = image->options[i];
	if (!has_target) {
		code = choose_target(nvrtc, capability, target, sizeof(target), why);
		options[count++] = target;
	}
	if (!code)
		code = NVRTC(nvrtc, why, CompileProgram, nvrtc->source, count, options);
	free(options);
	return code;
}

static void keep_log(struct compiler *nvrtc, struct ferry_program *program)
{
	size_t bytes = 0;
	char *log = nvrtc->GetProgramLogSize(nvrtc->source, &bytes) ? NULL : calloc(bytes + 1, 1);

	if (log && !nvrtc->GetProgramLog(nvrtc->source, log))
		ferry_program_add_log(program, log);
	free(log);
}

static enum ferry_code keep_names(struct compiler *nvrtc, struct ferry_program *program,
				  const char *const *names, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	for (; !code && names && *names; names++) {
		const char *symbol;

		code = NVRTC(nvrtc, why, GetLoweredName, nvrtc->source, *names, &symbol);
		if (!code)
			code = ferry_program_add_alias(program, *names, symbol, why);
	}
	return code;
}

static enum ferry_code take_result(struct compiler *nvrtc, char **compiled,
				   struct ferry_status *why)
{
	size_t cubin_bytes = 0, ptx_bytes = 0;
	enum ferry_code code = NVRTC(nvrtc, why, GetCUBINSize, nvrtc->source, &cubin_bytes);

	if (!code && !cubin_bytes)
		code = NVRTC(nvrtc, why, GetPTXSize, nvrtc->source, &ptx_bytes);
	if (code)
		return code;
	*compiled = calloc(cubin_bytes + ptx_bytes + 1, 1);
	if (!*compiled)
		return ferry_fail_no_memory(why, "compiled code");
	return cubin_bytes ? NVRTC(nvrtc, why, GetCUBIN, nvrtc->source, *compiled) :
			     NVRTC(nvrtc, why, GetPTX, nvrtc->source, *compiled);
}

enum ferry_code ferry_nvrtc_compile(struct ferry_program *program, const struct ferry_image *image,
				    char **compiled, struct ferry_status *why)
{
	struct compiler nvrtc;
	enum ferry_code code =
		ferry_library_bind(FERRY_LIBRARY_NVRTC, symbols, ARRAY_SIZE(symbols), &nvrtc, why);

	if (!code)
		code = NVRTC(&nvrtc, why, CreateProgram, &nvrtc.source, image->data,
			     image->path ? image->path : "source.cu", 0, NULL, NULL);
	if (code)
		return code;
	for (const char *const *name = image->names; !code && name && *name; name++)
		code = NVRTC(&nvrtc, why, AddNameExpression, nvrtc.source, *name);
	if (!code) {
		code = compile(&nvrtc, image, program->object.executor->info.compute_capability,
			       why);
		keep_log(&nvrtc, program);
	}
	if (!code)
		code = keep_names(&nvrtc, program, image->names, why);
	if (!code)
		code = take_result(&nvrtc, compiled, why);
	nvrtc.DestroyProgram(&nvrtc.source);
	return code;
}
