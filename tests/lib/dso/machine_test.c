// SPDX-License-Identifier: GPL-2.0-only
/* The real catalog against this machine's libraries, and what is said of NVIDIA's driver. */
#include <dlfcn.h>
#include <fcntl.h>
#include <ferry/buffer.h>

#include "dso/candidate.h"
#include "dso/nvidia.h"
#include "scratch_directory.h"

#define VERSION_FILE "proc/driver/nvidia/version"
#define OPEN_BANNER \
	"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build\n"
#define CLOSED_BANNER \
	"NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.142  Tue Dec 3 10:01:02 2024\n"

FIXTURE(library){};

FIXTURE_VARIANT(library)
{
	enum ferry_library library;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(library, cuda) { FERRY_LIBRARY_CUDA };
FIXTURE_VARIANT_ADD(library, cublas) { FERRY_LIBRARY_CUBLAS };
FIXTURE_VARIANT_ADD(library, cudnn) { FERRY_LIBRARY_CUDNN };
FIXTURE_VARIANT_ADD(library, cufft) { FERRY_LIBRARY_CUFFT };
FIXTURE_VARIANT_ADD(library, curand) { FERRY_LIBRARY_CURAND };
FIXTURE_VARIANT_ADD(library, cupti) { FERRY_LIBRARY_CUPTI };
FIXTURE_VARIANT_ADD(library, nvrtc) { FERRY_LIBRARY_NVRTC };
FIXTURE_VARIANT_ADD(library, ibverbs) { FERRY_LIBRARY_IBVERBS };
FIXTURE_VARIANT_ADD(library, nl) { FERRY_LIBRARY_NL };
FIXTURE_VARIANT_ADD(library, nl_route) { FERRY_LIBRARY_NL_ROUTE };
/* clang-format on */

FIXTURE_SETUP(library)
{
}

FIXTURE_TEARDOWN(library)
{
}

TEST_F(library, is_accepted_if_it_is_installed)
{
	const struct ferry_catalog_entry *entry = ferry_catalog_entry(variant->library);
	struct ferry_library_info info = { sizeof(info) };
	enum ferry_code code = ferry_library_describe(variant->library, &info, &why);

	if (code && (why.native == FERRY_LOAD_ABSENT || why.native == FERRY_LOAD_STUB))
		SKIP(return, "needs library:%s.so.%u: not installed", entry->stem, entry->abis[0]);
	OK(code);
	CONTAINS(info.path, entry->stem);
	EXPECT_TRUE(info.abi == entry->abis[0] || info.abi == entry->abis[1]);
	EXPECT_EQ(entry->ask_version != NULL, info.version > 0);
}

TEST_F(tree, the_toolkits_stub_is_known_by_what_it_answers)
{
	static char stub[MIB];
	const char *path = "/usr/local/cuda/lib64/stubs/libcuda.so";
	size_t bytes = read_file(path, stub, sizeof(stub));

	if (!bytes)
		SKIP(return, "needs path:%s: the toolkit's stub", path);
	ASSERT_TRUE(write_file("libcuda.so.1", stub, bytes));
	OK(ferry_library_override(FERRY_LIBRARY_CUDA, in_tree("libcuda.so.1"), &why));
	FAILS(FERRY_FAILED_PRECONDITION, "stub",
	      ferry_library_open(FERRY_LIBRARY_CUDA, NULL, &why));
	EXPECT_EQ(FERRY_LOAD_STUB, why.native);
}

TEST_F(tree, the_module_version_is_read_from_either_banner)
{
	char version[32];

	EXPECT_FALSE(ferry_nvidia_module_version(root, version, sizeof(version)));
	ASSERT_TRUE(write_file(VERSION_FILE, OPEN_BANNER, strlen(OPEN_BANNER)));
	EXPECT_TRUE(ferry_nvidia_module_version(root, version, sizeof(version)));
	EXPECT_STREQ("580.65.06", version);
	ASSERT_TRUE(write_file(VERSION_FILE, CLOSED_BANNER, strlen(CLOSED_BANNER)));
	EXPECT_TRUE(ferry_nvidia_module_version(root, version, sizeof(version)));
	EXPECT_STREQ("550.142", version);
}

#define DIAGNOSED(failure, text, version, result)                                                  \
	do {                                                                                       \
		FAILS(FERRY_FAILED_PRECONDITION, text,                                             \
		      ferry_nvidia_diagnose(root, "/lib/libcuda.so." version, result, "E", &why)); \
		EXPECT_EQ(failure, why.native);                                                    \
	} while (0)

TEST_F(tree, each_reason_not_to_start_has_its_own_message)
{
	unsetenv("CUDA_VISIBLE_DEVICES");
	DIAGNOSED(FERRY_LOAD_NO_KERNEL_DRIVER, "not running", "580.65.06", 100);
	ASSERT_TRUE(write_file(VERSION_FILE, OPEN_BANNER, strlen(OPEN_BANNER)));
	DIAGNOSED(FERRY_LOAD_NO_DEVICE, "/dev/nvidiactl does not exist", "580.65.06", 100);
	ASSERT_TRUE(write_file("dev/nvidiactl", "", 0));
	DIAGNOSED(FERRY_LOAD_NO_DEVICE, "found no GPU", "580.65.06", 100);
	DIAGNOSED(FERRY_LOAD_DRIVER_MISMATCH, "(580.82.07) does not match", "580.82.07", 999);
	CONTAINS(why.message, "kernel module (580.65.06)");
	DIAGNOSED(FERRY_LOAD_DRIVER_MISMATCH, "(unknown)", "1", 803);
	FAILS(FERRY_UNAVAILABLE, "gave E",
	      ferry_nvidia_diagnose(root, "libcuda.so.1", 999, "E", &why));
	EXPECT_TRUE(why.source == FERRY_SOURCE_CUDA && why.native == 999);
	setenv("CUDA_VISIBLE_DEVICES", "", 1);
	DIAGNOSED(FERRY_LOAD_NO_DEVICE, "CUDA_VISIBLE_DEVICES is \"\"", "580.65.06", 100);
}

TEST_F(tree, a_program_with_no_gpu_hears_nothing)
{
	int output = open("output", O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
	    saved = dup(STDERR_FILENO);
	struct ferry_executor *executor;
	enum ferry_code on_host, on_gpu;
	char heard[256];

	setenv("FERRY_LIBCUDA", "/nowhere/libcuda.so.1", 1);
	dup2(output, STDERR_FILENO);
	on_host = ferry_executor_get((struct ferry_device){ 0 }, &executor, &why);
	on_gpu = ferry_executor_get((struct ferry_device){ FERRY_PLATFORM_CUDA }, &executor, &why);
	dup2(saved, STDERR_FILENO);
	EXPECT_EQ(0, read_file("output", heard, sizeof(heard)));
	EXPECT_EQ(FERRY_OK, on_host);
	EXPECT_EQ(FERRY_WITH_CUDA ? FERRY_NOT_FOUND : FERRY_UNIMPLEMENTED, on_gpu);
	EXPECT_EQ(FERRY_WITH_CUDA ? FERRY_LOAD_ABSENT : FERRY_LOAD_NOT_BUILT, why.native);
}

TEST_HARNESS_MAIN
