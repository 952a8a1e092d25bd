// SPDX-License-Identifier: GPL-2.0-only
/* Loading GPU code in each form. NVRTC is the real one, even above the stand-in. */
#define RIG_WITHOUT_HOST
#include <ferry/loader.h>

#include "exec/rig.h"

static struct ferry_image image_in_memory(const char *suffix)
{
	static char data[256 * KIB];
	FILE *file = fopen(kernels_path(suffix), "re");
	struct ferry_image image = { .size = sizeof(image), .data = data };

	if (file) {
		image.bytes = fread(data, 1, sizeof(data), file);
		fclose(file);
	}
	return image;
}

TEST_F(on, every_form_loads_from_memory_and_from_disk)
{
	static const char *const forms[] = { "ptx", "fatbin", "cubin" };
	struct ferry_device_info device = { .size = sizeof(device) };
	size_t count;

	OK(ferry_device_describe(self->device, &device, &why));
	/* The cubin is for one generation of GPUs. */
	count = device.compute_capability / 10 == 9 ? 6 : 4;
	for (size_t i = 0; i < count; i++) {
		struct ferry_image on_disk = { .size = sizeof(on_disk) };
		struct ferry_image in_memory = image_in_memory(forms[i / 2]);
		struct ferry_program *program;

		on_disk.path = kernels_path(forms[i / 2]);
		OK(ferry_program_load(self->executor, i % 2 ? &on_disk : &in_memory, 1, &program,
				      &why));
		memset((void *)in_memory.data, 0, in_memory.bytes);
		OK(add_to_all(program, self->stream, self->words, 1, &why));
		FINISH(self->stream);
		ferry_program_unload(program);
	}
	EXPECT_WORDS(count);
}

TEST_F(on, the_best_image_for_the_device_is_chosen)
{
	struct ferry_image images[] = {
		{ sizeof(*images), .compute_capability = 9990, .path = "/too-new" },
		{ sizeof(*images), .path = "/default" },
		{ sizeof(*images), .compute_capability = 50, .path = "/best" },
		{ sizeof(*images), .compute_capability = 35, .path = "/older" },
	};
	struct ferry_program *program;

	FAILS(FERRY_NOT_FOUND, "none of the 1 images",
	      ferry_program_load(self->executor, images, 1, &program, &why));
	FAILS(FERRY_NOT_FOUND, "/default",
	      ferry_program_load(self->executor, images, 2, &program, &why));
	FAILS(FERRY_NOT_FOUND, "/best",
	      ferry_program_load(self->executor, images, 4, &program, &why));
}

#define NOT_LOADED(text)                    \
	FAILS(FERRY_INVALID_ARGUMENT, text, \
	      ferry_program_load(self->executor, &image, 1, &program, &why))

TEST_F(on, damaged_images_are_refused_with_the_reason)
{
	struct ferry_program *program;
	struct ferry_image image;

	for (int form = 0; form < 2; form++) {
		image = image_in_memory(form ? "cubin" : "fatbin");
		for (image.bytes--; image.bytes >= 4; image.bytes /= 2)
			NOT_LOADED("cut short");
	}
	image = (struct ferry_image){ .size = sizeof(image), .data = "__global__ void f() {}" };
	NOT_LOADED("FERRY_IMAGE_CUDA_C");
	image.data = ".version 7.0\n.visible .entry f() { ret; }\n";
	NOT_LOADED("CUDA_ERROR_INVALID_PTX");
	CONTAINS(why.message, ".target");
	image = (struct ferry_image){ .size = sizeof(image), .path = "/" };
	NOT_LOADED("not a regular file");
	image.path = NULL;
	NOT_LOADED("data or a path");
}

TEST_F(on, a_symbol_is_a_bounded_buffer)
{
	uint32_t words[5];
	struct ferry_buffer primes;

	OK(ferry_program_symbol(self->kernels, "primes", &primes, &why));
	FAILS(FERRY_OUT_OF_RANGE, "the source has 16 bytes",
	      ferry_copy_to_host(self->executor, words, primes, sizeof(words), PATIENCE, &why));
	OK(add_to_all(self->kernels, self->stream, primes, 10, &why));
	OK(ferry_stream_copy_to_host(self->stream, words, primes, primes.bytes, &why));
	FINISH(self->stream);
	/* The stand-in knows nothing of initial values. */
	EXPECT_EQ(self->standin ? 10 : 17, words[3]);
	FAILS(FERRY_NOT_FOUND, "symbol absent",
	      ferry_program_symbol(self->kernels, "absent", &primes, &why));
}

TEST_F(on, cuda_c_is_compiled_and_its_errors_are_shown)
{
	struct ferry_image image = {
		.size = sizeof(image),
		.format = FERRY_IMAGE_CUDA_C,
		.path = "add.cu",
		.data = "template <class T> __global__ void add(T *all, unsigned count, T amount) {\n"
			"	unsigned unused, at = blockIdx.x * blockDim.x + threadIdx.x;\n"
			"	if (at < count) all[at] OPERATOR amount;\n"
			"}\n",
		.names = (const char *const[]){ "add<unsigned>", NULL },
	};
	uint32_t count = WORDS, amount = 12;
	struct ferry_argument arguments[] = { FERRY_ARGUMENT(self->words.data),
					      FERRY_ARGUMENT(count), FERRY_ARGUMENT(amount) };
	struct ferry_launch launch = {
		sizeof(launch), { 1 }, { WORDS }, .arguments = arguments, 3
	};
	struct ferry_kernel_info info = { .size = sizeof(info) };
	struct ferry_program *program;
	struct ferry_kernel *kernel;

	if (ferry_library_open(FERRY_LIBRARY_NVRTC, NULL, NULL))
		SKIP(return, "needs library:libnvrtc.so.13: to compile CUDA C");
	NOT_LOADED("add.cu(3): error");
	EXPECT_EQ(FERRY_SOURCE_NVRTC, why.source);

	image.options = (const char *const[]){ "-DOPERATOR=+=", NULL };
	OK(ferry_program_load(self->executor, &image, 1, &program, &why));
	CONTAINS(ferry_program_log(program), "\"unused\"");
	OK(ferry_program_kernel(program, "add<unsigned>", &kernel, &why));
	OK(ferry_kernel_describe(kernel, &info, &why));
	CONTAINS(info.name, "add<unsigned int>(");
	OK(ferry_kernel_launch(kernel, self->stream, &launch, &why));
	FINISH(self->stream);
	EXPECT_WORDS(12);
}

TEST_HARNESS_MAIN
